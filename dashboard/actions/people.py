"""Accounts, their roles and their tokens."""

from secrets import token_urlsafe
from typing import Annotated

from axes.utils import reset as forget_failed_attempts
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac
from ninja import Field, Schema

from dashboard.models import Token, User
from dashboard.models.accounts import AccountRole
from dashboard.notify.alerts import announce_missed_assignments
from dashboard.notify.passwords import post_password_reset
from perfci.errors import BadInput

_Text = Annotated[str, Field(max_length=254, pattern=r"^[^\x00]*$")]

# Errors name a field as its form labels it.
_LABELS = {"username": "Name", "email": "Address"}


class NewUser(Schema, extra="forbid"):
    name: _Text
    email: _Text = Field("", title="Address")
    password: _Text
    role: AccountRole = "viewer"


class UserChange(Schema, extra="forbid"):
    role: AccountRole | None = None
    email: _Text | None = Field(None, title="Address")


def add_user(name: str, email: str, password: str, role: AccountRole) -> User:
    if User.objects.filter(username__iexact=name).exists():
        raise BadInput(f'there is already an account named "{name}".')
    user = User(username=name, email=email, is_active=role != "disabled")
    user.is_maintainer = role == "maintainer"
    _check_password(user, password)
    user.set_password(password)
    _check(user)
    user.save()
    end_lockout(user)
    return user


def set_password(user: User, password: str) -> None:
    _check_password(user, password)
    user.set_password(password)
    user.save(update_fields=["password"])
    end_lockout(user)


def end_lockout(user: User) -> None:
    forget_failed_attempts(username=user.username)


def mail_password_reset(user: User) -> None:
    if not (user.is_active and user.email):
        raise BadInput(f"{user.username} is disabled or has no address.")
    post_password_reset(user)


@transaction.atomic
def change_user(user: User, role: AccountRole | None, email: str | None) -> None:
    """A role or an address that is None is left as the database has it."""
    changed = []
    if role:
        if role != "maintainer":
            _end_maintainership(user)
        if role == "disabled":
            user.disabled_at = timezone.now()
            changed.append("disabled_at")
        user.is_maintainer, user.is_active = role == "maintainer", role != "disabled"
        changed += ["is_maintainer", "is_active"]
    if email is not None:
        user.email = email
        changed.append("email")
    _check(user)
    user.save(update_fields=changed)
    if email:
        announce_missed_assignments(user)


@transaction.atomic
def issue_named_token(user: User, name: str, scope: str, nonce: str = "") -> str:
    """A form that is sent twice makes one token, and both answers show its secret.

    The secret is derived from the service's key and the form's `nonce`, which is never stored.
    """
    User.objects.select_for_update().get(pk=user.pk)
    same_name = user.tokens.filter(name=name)
    # The count keeps a resent form from recreating a revoked secret.
    seed = (
        nonce or token_urlsafe(),
        user.pk,
        name,
        scope,
        same_name.exclude(revoked_at=None).count(),
    )
    secret = f"perfci_{salted_hmac('token', repr(seed), algorithm='sha256').hexdigest()}"
    earlier = same_name.filter(revoked_at=None).first()
    if earlier and not earlier.has_secret(secret):
        raise BadInput(
            f'you have a token named "{name}" already, whose secret cannot be shown again. '
            "Revoke it, or choose another name."
        )
    return secret if earlier else Token.issue(name, scope, user, secret)


def _end_maintainership(user: User) -> None:
    maintainers = User.objects.select_for_update().filter(is_maintainer=True, is_active=True)
    if list(maintainers.order_by("pk")) == [user]:
        raise BadInput(f"{user.username} is the only maintainer. Make another one first.")
    # Even a token that only reads shows addresses, which viewers may not see.
    user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())


def _check_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise BadInput(" ".join(error.messages)) from None


def _check(user: User) -> None:
    try:
        user.full_clean(exclude=["password"])
    except ValidationError as error:
        faults = (
            f"{_LABELS.get(field, field)}: {' '.join(messages)}"
            for field, messages in error.message_dict.items()
        )
        raise BadInput(" ".join(faults)) from None
