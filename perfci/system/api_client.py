"""Calls to a service's API, for workers and for commands run from another host."""

import os
import re
from typing import Any

import httpx

from perfci.errors import BadInput, Conflict, PerfciError
from perfci.system.git import without_credentials

_TRY_AGAIN = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
_BAD_REQUEST_STATUSES = (httpx.codes.BAD_REQUEST, httpx.codes.REQUEST_ENTITY_TOO_LARGE)


class ServiceUnavailable(PerfciError):
    """The service cannot answer now. The same call may succeed later."""


class Unauthorized(BadInput):
    """No call with this token to this address can succeed."""


class Refused(BadInput):
    """The service understood this call, and will never accept it."""


class _Conflicting(Refused, Conflict):
    """The service answered 409."""


class Remote:
    def __init__(self, url: str, token: str) -> None:
        self.shown = without_credentials(url)
        if not re.fullmatch(r"https?://[^/\s:]\S*", url):
            raise BadInput(
                "set PERFCI_SERVICE_URL to the service's address, such as http://127.0.0.1:8000."
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput(
                "set PERFCI_TOKEN to a token that `perfci token create NAME` printed on the "
                "service's host."
            )
        try:
            base_url = httpx.URL(f"{url.rstrip('/')}/api/v1/")
        except httpx.InvalidURL as error:
            raise BadInput(f"PERFCI_SERVICE_URL: {error}. Correct the address.") from error
        self._http = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(60, connect=5),
            # A proxy named in the environment cannot reach this host's loopback.
            trust_env=base_url.host not in ("127.0.0.1", "localhost", "::1"),
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self._has_answered = False

    @classmethod
    def from_environment(cls) -> "Remote":
        url, token = (os.environ.get(f"PERFCI_{name}", "") for name in ("SERVICE_URL", "TOKEN"))
        return cls(url.strip(), token.strip())

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Return the answer's JSON, or None if it has no body. `options` go to httpx."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.RequestError as error:
            raise ServiceUnavailable(
                f"cannot reach the service at {self.shown}: {error}. Is `perfci up` running there?"
            ) from error
        if response.is_server_error or response.status_code in _TRY_AGAIN:
            said = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
            raise ServiceUnavailable(
                f"the service at {self.shown} answered {said.strip()}; see its log."
            )
        try:
            answer = response.json() if response.content else None
        except ValueError:
            answer = None
        if response.status_code == httpx.codes.NO_CONTENT or (
            response.is_success and answer is not None
        ):
            self._has_answered = True
            return answer
        if answer is None and response.status_code in _BAD_REQUEST_STATUSES:
            raise Refused(f"{self.shown}, or a proxy before it, answered {response.status_code}.")
        if answer is None:
            # Some proxies answer 404, or with a page of their own, while the service restarts.
            raise (ServiceUnavailable if self._has_answered else Unauthorized)(
                f"{self.shown} answered {response.status_code}, and not as perfci would. "
                "Check PERFCI_SERVICE_URL."
            )
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise Unauthorized(f"{self.shown} does not accept PERFCI_TOKEN. Create a new token.")
        detail = str(answer.get("detail", answer) if isinstance(answer, dict) else answer)
        if response.status_code == httpx.codes.CONFLICT:
            raise _Conflicting(detail)
        raise (Unauthorized if response.status_code == httpx.codes.FORBIDDEN else Refused)(detail)
