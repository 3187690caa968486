"""The mail with which someone resets their password."""

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import urlsafe_base64_encode

from dashboard.models import Outbox, User
from dashboard.notify.email import send
from dashboard.outbox.posting import post
from dashboard.outbox.retries import Undeliverable

# Anyone may ask for a link, so an account gets at most one unused link in this time.
MIN_INTERVAL_S = 300


class _ResetTokens(PasswordResetTokenGenerator):
    """Disabling an account voids its links, and enabling it does not bring them back."""

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        return f"{super()._make_hash_value(user, timestamp)}{user.disabled_at or ''}"


reset_tokens = _ResetTokens()


def post_password_reset(user: User) -> None:
    """The link is made as the mail leaves, so that the database never holds one."""
    period = int(timezone.now().timestamp()) // MIN_INTERVAL_S
    # A change in any of these voids the last link.
    state = f"{user.password} {user.last_login} {user.email} {user.disabled_at}"
    digest = salted_hmac("password-reset", state, algorithm="sha256").hexdigest()[:16]
    post(
        f"password-reset/{user.pk}/{period}/{digest}",
        Outbox.Channel.MAIL,
        "password-reset",
        recipient=user.email,
        subject="[perfci] Reset your password",
        payload={"user": user.pk},
    )


def send_password_reset(message: Outbox) -> None:
    accounts = User.objects.filter(is_active=True, email=message.recipient)
    user = accounts.filter(pk=message.payload["user"]).first()
    if user is None:
        raise Undeliverable("The account was disabled, or its address has changed.")
    uid = urlsafe_base64_encode(str(user.pk).encode())
    token = reset_tokens.make_token(user)
    context = {
        "headline": "Reset your password",
        "name": user.username,
        "valid_hours": settings.PASSWORD_RESET_TIMEOUT // 3600,
        "url": f"{settings.PUBLIC_URL}/password-reset/{uid}/{token}/",
    }
    send(message, "password_reset", context)
