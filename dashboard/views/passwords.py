"""Change a password, or reset it by mail. The views are Django's own."""

from typing import Any

from django.conf import settings
from django.contrib.auth import views as auth
from django.contrib.auth.forms import PasswordResetForm
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpResponse

from dashboard.actions.people import end_lockout, mail_password_reset
from dashboard.notify.passwords import reset_tokens


class ChangePassword(SuccessMessageMixin, auth.PasswordChangeView):  # type: ignore[type-arg]
    template_name = "accounts/password.html"
    success_url = "/account/"
    success_message = "Your password is changed."


class _ResetThroughOutbox(PasswordResetForm):
    """The outbox keeps the mail through an outage, and builds its link without the Host header."""

    def save(self, *args: Any, **kwargs: Any) -> None:
        for user in self.get_users(self.cleaned_data["email"]):
            mail_password_reset(user)


class RequestReset(auth.PasswordResetView):
    form_class = _ResetThroughOutbox
    template_name = "accounts/reset_request.html"
    success_url = "/password-reset/sent/"


class ResetSent(auth.PasswordResetDoneView):
    template_name = "accounts/reset_sent.html"

    def get_context_data(self, **given: Any) -> dict[str, Any]:
        return super().get_context_data(**given, has_mail_server=bool(settings.MAIL_SERVER))


class ConfirmReset(SuccessMessageMixin, auth.PasswordResetConfirmView):  # type: ignore[type-arg]
    template_name = "accounts/reset_password.html"
    token_generator = reset_tokens
    success_url = "/sign-in/"
    success_message = "Your password is set. Sign in with it."

    def form_valid(self, form: Any) -> HttpResponse:
        end_lockout(form.user)
        return super().form_valid(form)
