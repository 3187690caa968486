"""Accounts, and their roles."""

from typing import Annotated, Literal

from axes.utils import reset as forget_failed_attempts
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from ninja import Field, Schema

from dashboard.models import Token, User
from perfci.errors import BadInput

Role = Literal["viewer", "maintainer", "disabled"]
_Text = Annotated[str, Field(max_length=254, pattern=r"^[^\x00]*$")]


class NewUser(Schema):
    name: _Text
    email: _Text = ""
    password: _Text
    role: Role = "viewer"


class UserChange(Schema):
    role: Role | None = None
    email: _Text | None = None


def role_of(user: User) -> Role:
    return "disabled" if not user.is_active else "maintainer" if user.is_maintainer else "viewer"


def add_user(name: str, email: str, password: str, role: Role) -> User:
    if User.objects.filter(username__iexact=name).exists():
        raise BadInput(f'there is already an account named "{name}".')
    user = User(username=name, email=email, is_active=role != "disabled")
    user.is_maintainer = role == "maintainer"
    set_password(user, password)
    return user


def set_password(user: User, password: str) -> None:
    """This also ends a lockout."""
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise BadInput(f"password: {' '.join(error.messages)}") from None
    user.set_password(password)
    _save(user)
    forget_failed_attempts(username=user.username)


@transaction.atomic
def change_user(user: User, role: Role | None, email: str | None) -> None:
    maintainers = User.objects.select_for_update().filter(is_maintainer=True, is_active=True)
    if role and role != "maintainer":
        if list(maintainers.order_by("pk")) == [user]:
            raise BadInput(f"{user.username} is the only maintainer. Make another one first.")
        powerful = user.tokens.filter(revoked_at=None).exclude(scope=Token.Scope.READ)
        powerful.update(revoked_at=timezone.now())
    if role:
        user.is_maintainer, user.is_active = role == "maintainer", role != "disabled"
    if email is not None:
        user.email = email
    _save(user)


def _save(user: User) -> None:
    try:
        user.full_clean()
    except ValidationError as error:
        faults = (f"{field}: {' '.join(said)}" for field, said in error.message_dict.items())
        raise BadInput(" ".join(faults)) from None
    user.save()
