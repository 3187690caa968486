from ninja import Field, Router, Schema

from dashboard.api.auth import TokenRequest, may_write
from dashboard.models import Token

router = Router(tags=["tokens"])


class TokenIn(Schema, extra="forbid"):
    name: str
    scope: Token.Scope = Token.Scope.FULL


class TokenOut(Schema):
    token: str = Field(description="Shown this once.")


@router.post("/tokens", auth=may_write)
def create_token(request: TokenRequest, given: TokenIn) -> TokenOut:
    """The new token belongs to whoever owns the one that asks."""
    return TokenOut(token=Token.issue(given.name, given.scope, request.auth.user))
