"""Bearer tokens. `request.auth` is the Token."""

from django.http import HttpRequest
from ninja.errors import HttpError
from ninja.security import HttpBearer

from dashboard.models import Token


class BearerToken(HttpBearer):
    def __init__(self, scope: str) -> None:
        super().__init__()
        self._scope = scope

    def authenticate(self, request: HttpRequest, token: str) -> Token | None:
        found = Token.matching(token)
        if found and not found.allows(self._scope):
            needed = f"perfci token create NAME --scope {self._scope}"
            raise HttpError(
                403, f'this token\'s scope is "{found.scope}"; use one from `{needed}`.'
            )
        return found


class TokenRequest(HttpRequest):
    auth: Token


may_read = BearerToken(Token.Scope.READ)
may_write = BearerToken(Token.Scope.FULL)
may_work = BearerToken(Token.Scope.WORKER)
