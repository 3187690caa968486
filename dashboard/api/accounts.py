"""People, subscriptions and tokens."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from dashboard.actions import people
from dashboard.actions.projects import project_named
from dashboard.api.auth import TokenRequest, may_write
from dashboard.api.paging import paged
from dashboard.models import Subscription, Token, User
from dashboard.models.accounts import AccountRole
from perfci.errors import BadInput

router = Router(tags=["accounts"])


class TokenIn(Schema, extra="forbid"):
    name: str
    scope: Token.Scope = Token.Scope.FULL


class TokenOut(Schema):
    token: str = Field(description="Shown this once.")


@router.post("/tokens", auth=may_write)
def create_token(request: TokenRequest, given: TokenIn) -> TokenOut:
    """The new token belongs to whoever owns the one that asks."""
    return TokenOut(token=Token.issue(given.name, given.scope, request.auth.user))


class TokenListed(Schema):
    id: int
    name: str
    scope: Token.Scope
    user: str | None = Field(None, validation_alias="user.username")
    last_used_at: datetime | None


class UserOut(Schema):
    id: int
    name: str = Field(validation_alias="username")
    email: str
    role: AccountRole


@router.get("/tokens", response=list[TokenListed], auth=may_write)
@paged
def list_tokens(request: HttpRequest) -> QuerySet[Token]:
    return Token.valid()


@router.delete("/tokens/{int:id}", response={204: None}, auth=may_write)
def revoke_token(request: HttpRequest, id: int) -> None:
    get_object_or_404(Token, pk=id).revoke()


@router.get("/users", response=list[UserOut], auth=may_write)
@paged
def list_users(request: HttpRequest) -> QuerySet[User]:
    return User.objects.order_by("username")


@router.post("/users", response=UserOut, auth=may_write)
def add_user(request: HttpRequest, given: people.NewUser) -> User:
    return people.add_user(**given.model_dump())


@router.patch("/users/{int:id}", response=UserOut, auth=may_write)
def change_user(request: HttpRequest, id: int, given: people.UserChange) -> User:
    user = get_object_or_404(User, pk=id)
    people.change_user(user, given.role, given.email)
    return user


@router.post("/users/{int:id}/password-reset", response={204: None}, auth=may_write)
def mail_password_reset(request: HttpRequest, id: int) -> None:
    """Mail them a link with which to choose a new password."""
    people.mail_password_reset(get_object_or_404(User, pk=id))


@router.put("/projects/{name}/subscription", response={204: None}, auth=may_write)
def subscribe(request: TokenRequest, name: str) -> None:
    """Mail the project's alerts to the token's owner."""
    Subscription.start(_owner(request), project_named(name))


@router.delete("/projects/{name}/subscription", response={204: None}, auth=may_write)
def unsubscribe(request: TokenRequest, name: str) -> None:
    Subscription.stop(_owner(request), project_named(name))


def _owner(request: TokenRequest) -> User:
    if not (request.auth.user and request.auth.user.email):
        raise BadInput("this token has no owner with an address. Create one at /account/.")
    return request.auth.user
