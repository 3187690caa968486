"""Who may see and change what."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.http.request import split_domain_port
from django.http.response import HttpResponseBase

from dashboard.config.environment import is_loopback
from dashboard.models import Project, Token, User

View = Callable[..., HttpResponseBase]
Row = TypeVar("Row", bound=Model)


class NotVisible(Http404):
    """The page is private or does not exist, and a visitor is not told which."""


class UserRequest(HttpRequest):
    user: User


def is_insider(request: HttpRequest) -> bool:
    """Insiders see every project, and the fleet. Visitors see public projects alone."""
    return request.user.is_authenticated or readable_without_signing_in(request)


def visible_project(request: HttpRequest, name: str) -> Project:
    if project := visible_projects(request).filter(name=name).first():
        return project
    raise NotVisible(f'There is no project named "{name}".')


def visible_row(request: HttpRequest, rows: QuerySet[Row], pk: int) -> Row:
    """Return one of `rows`, if the reader may see its project."""
    if row := rows.filter(pk=pk, project__in=visible_projects(request)).first():
        return row
    raise NotVisible(f"There is no {rows.model._meta.verbose_name} {pk}.")


def require_maintainer(request: HttpRequest) -> User:
    """A suite runs commands on workers, so nobody changes anything without signing in."""
    if isinstance(request.user, User) and request.user.is_maintainer:
        return request.user
    raise PermissionDenied("Only a maintainer can do this.")


def for_maintainers(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_authenticated and request.method in ("GET", "HEAD"):
            return redirect_to_login(request.get_full_path())
        require_maintainer(request)
        return view(request, *args, **kwargs)

    return guarded


def for_operators(view: View) -> View:
    """Hide a page from visitors and viewers, since it shows addresses or other repositories."""

    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponseBase:
        if readable_without_signing_in(request) or has_read_token(request):
            return view(request)
        return for_maintainers(view)(request)

    return guarded


def is_from_this_machine(request: HttpRequest) -> bool:
    # Requests through a proxy, a tunnel or DNS rebinding also arrive on loopback.
    relayed = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
    asked_for_loopback = is_loopback(split_domain_port(request.get_host())[0])
    return settings.LOOPBACK_ONLY and asked_for_loopback and not relayed


def readable_without_signing_in(request: HttpRequest) -> bool:
    """One person's own machine needs no account until the first is created."""
    return is_from_this_machine(request) and not User.objects.exists()


def program_for(request: HttpRequest) -> str:
    """On the service's own machine, give perfci's path: `make demo` puts nothing on the PATH."""
    path = Path(sys.executable).with_name("perfci")
    return str(path) if is_from_this_machine(request) and path.exists() else "perfci"


def token_of(request: HttpRequest) -> Token | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return Token.matching(secret.strip()) if scheme.lower() == "bearer" else None


def has_read_token(request: HttpRequest) -> bool:
    token = token_of(request)
    return token is not None and token.allows(Token.Scope.READ)


def visible_projects(request: HttpRequest) -> QuerySet[Project]:
    reads_all = is_insider(request) or has_read_token(request)
    return Project.objects.all() if reads_all else Project.objects.filter(public=True)
