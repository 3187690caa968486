"""Signing in, and one's own subscriptions and tokens."""

from secrets import token_urlsafe
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth import views as auth
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import AuthenticationForm
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from ninja import Schema

from dashboard.actions.people import issue_named_token
from dashboard.models import Project, Subscription, Token, User
from dashboard.notify.recipients import mail_reaching
from dashboard.views.forms import confirmation
from dashboard.views.guards import UserRequest, for_maintainers, visible_project
from dashboard.views.refusals import asked, reported
from perfci.errors import BadInput


class NewToken(Schema):
    name: str
    scope: Token.Scope
    nonce: str = ""


class _SignInForm(AuthenticationForm):
    def clean_username(self) -> str:
        """Use the stored spelling, since phones capitalize names. Lockouts count under it too."""
        typed: str = self.cleaned_data["username"]
        alike = list(User.objects.filter(username__iexact=typed).values_list("username", flat=True))
        return alike[0] if len(alike) == 1 else typed


class SignIn(auth.LoginView):
    template_name = "accounts/sign_in.html"
    form_class = _SignInForm

    def get_redirect_url(self) -> str:
        url = super().get_redirect_url()
        is_for_the_signed_out = urlsplit(url).path.startswith(("/sign-in/", "/password-reset/"))
        return "" if is_for_the_signed_out else url

    def get_context_data(self, **given: Any) -> dict[str, Any]:
        return super().get_context_data(**given, has_accounts=User.objects.exists())


@require_safe
@login_required
def account(request: UserRequest) -> HttpResponse:
    return _account_page(request)


@require_POST
def subscribe(request: UserRequest, name: str) -> HttpResponse:
    # `login_required` would come back here with a GET after the sign-in.
    if not request.user.is_authenticated:
        raise PermissionDenied("Sign in to choose which mail you get.")
    project = visible_project(request, name)
    with reported(request):
        if request.POST.get("subscribed") != "yes":
            Subscription.stop(request.user, project)
        elif request.user.email:
            Subscription.start(request.user, project)
        else:
            raise BadInput("your account has no address. A maintainer sets it under People.")
    return redirect("/account/")


@require_POST
@never_cache
@for_maintainers
def create_token(request: UserRequest) -> HttpResponse:
    with reported(request):
        given = asked(NewToken, request.POST)
        # A redirect would have to keep the secret in a cookie or the database.
        return _account_page(request, issue_named_token(request.user, **given.model_dump()))
    return redirect("/account/")


@require_http_methods(["GET", "HEAD", "POST"])
@for_maintainers
def revoke_token(request: UserRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    if request.method != "POST":
        workers = ", ".join(token.workers.order_by("name").values_list("name", flat=True))
        consequences = ["Every script or worker that uses it is refused from now on."]
        if workers:
            consequences.append(f"These workers use it, and will stop: {workers}.")
        question = f'Revoke the token "{token.name}"?'
        return confirmation(request, question, consequences, "Revoke the token", "/account/")
    token.revoke()
    messages.success(request, f'The token "{token.name}" is revoked.')
    return redirect("/account/")


def _account_page(request: UserRequest, secret: str = "") -> HttpResponse:
    projects, reached = Project.objects.order_by("name"), mail_reaching(request.user)
    context = {
        "projects": [(each, reached.get(each.pk)) for each in projects],
        "tokens": Token.valid(),
        "secret": secret,
        "nonce": token_urlsafe(),
    }
    return render(request, "accounts/account.html", context)
