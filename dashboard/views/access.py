"""Who may see and change what."""

import sys
from pathlib import Path

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from django.http.request import split_domain_port

from dashboard.config.environment import is_loopback
from dashboard.models import Project, Token, User


def is_from_this_machine(request: HttpRequest) -> bool:
    # A proxy or a tunnel reaches loopback too, as does a web page that rebinds its own name.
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


def visible_projects(request: HttpRequest) -> QuerySet[Project]:
    token = token_of(request)
    reads_all = (
        request.user.is_authenticated
        or (token is not None and token.allows(Token.Scope.READ))
        or readable_without_signing_in(request)
    )
    return Project.objects.all() if reads_all else Project.objects.filter(public=True)
