"""Who may open a page."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase

from dashboard.models import Project, User
from dashboard.views.access import readable_without_signing_in, visible_projects

View = Callable[..., HttpResponseBase]
Row = TypeVar("Row", bound=Model)


class NotVisible(Http404):
    """It is private or it does not exist; which, a visitor is not told."""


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
    """One of `rows`, which each belong to a project."""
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
