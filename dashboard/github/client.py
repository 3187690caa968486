"""GitHub's REST API: signing in, paging and rate limits."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import httpx
from django.conf import settings

from dashboard.config.github import Account
from dashboard.outbox.retries import Unavailable, Undeliverable
from perfci.errors import PerfciError

TIMEOUT_S = 15
MAX_PAGES = 100
# GitHub asks for a minute's wait if it names no time, and its longest limit lasts an hour.
DEFAULT_LIMIT_S = 60
LONGEST_LIMIT_S = 3700
# An installation's token lasts an hour.
TOKEN_USE_S = 50 * 60

_REMEDIES = {
    301: 'The repository has moved; update "github" in the suite.',
    307: 'The repository has moved; update "github" in the suite.',
    401: "Check the token, or the App's ID and key.",
    403: "Check the permissions of the token or the App.",
    404: "Check that the token or the App has access to this repository.",
}


class NotFound(Unavailable):
    """GitHub answered 404, which it also does for what the token may not see."""


_ERRORS: dict[int, type[PerfciError]] = {404: NotFound, 410: Undeliverable}


class Client:
    def __init__(self, account: Account) -> None:
        self.is_app = bool(account.app_id)
        self._account = account
        self._http = httpx.Client(
            timeout=TIMEOUT_S,
            headers={
                "Accept": "application/vnd.github+json",
                "User-Agent": "perfci",
                "X-GitHub-Api-Version": "2022-11-28",
            },
        )
        self._installation_tokens: dict[str, tuple[str, float]] = {}
        # The keys come from `_quota_of`, and the times from the monotonic clock.
        self._limited_until: dict[str, float] = {}

    def call(self, method: str, repository: str, path: str = "", body: object = None) -> Any:
        """`path` is under /repos/OWNER/NAME."""
        url = f"{self._account.api_url}/repos/{repository}{path}"
        return _json_of(self._request(method, url, repository, self._token(repository), body))

    def each(self, repository: str, path: str, **query: str) -> Iterator[Any]:
        """Yield the items of a paged list."""
        root = f"{self._account.api_url}/"
        url = str(httpx.URL(f"{root}repos/{repository}{path}", params={**query, "per_page": 100}))
        for _ in range(MAX_PAGES):
            answer = self._request("GET", url, repository, self._token(repository))
            items = _json_of(answer)
            if not isinstance(items, list):
                raise NotFound(f"GitHub gave no list for {path}. Check PERFCI_GITHUB_API_URL.")
            yield from items
            following = answer.links.get("next", {}).get("url")
            if not following:
                return
            # Take only the link's query, so that the token goes to no other host.
            url = str(httpx.URL(url).copy_with(query=httpx.URL(following).query))

    def installation(self, repository: str) -> Any:
        url = f"{self._account.api_url}/repos/{repository}/installation"
        return _json_of(self._request("GET", url, repository, self._app_token()))

    def _token(self, repository: str) -> str:
        if not self.is_app:
            return self._account.token
        token, good_until = self._installation_tokens.get(repository, ("", 0))
        if time.time() >= good_until:
            installation = self.installation(repository)["id"]
            url = f"{self._account.api_url}/app/installations/{installation}/access_tokens"
            token = _json_of(self._request("POST", url, repository, self._app_token()))["token"]
            self._installation_tokens[repository] = (token, time.time() + TOKEN_USE_S)
        return token

    def _app_token(self) -> str:
        # It loads `cryptography`, which takes megabytes in each process. Only an App needs it.
        import jwt

        # GitHub allows ten minutes; a minute at each end is left for clocks that differ.
        now = int(time.time())
        claims = {"iss": self._account.app_id, "iat": now - 60, "exp": now + 9 * 60}
        return jwt.encode(claims, self._account.app_key, algorithm="RS256")

    def _request(
        self, method: str, url: str, repository: str, token: str, body: object = None
    ) -> httpx.Response:
        quota = self._quota_of(repository)
        self._obey_rate_limit(quota)
        try:
            answer = self._http.request(
                method, url, json=body, headers={"Authorization": f"Bearer {token}"}
            )
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach {self._account.api_url}: {error}") from error
        if answer.is_success:
            return answer
        limit_s = _rate_limit_s(answer)
        if limit_s is not None:
            self._limited_until[quota] = time.monotonic() + min(max(limit_s, 1), LONGEST_LIMIT_S)
            self._obey_rate_limit(quota)
        if answer.status_code == 401:
            self._installation_tokens.clear()
        said = _json_of(answer)
        words = said.get("message") if isinstance(said, dict) else None
        raise _ERRORS.get(answer.status_code, Unavailable)(
            f"GitHub answered {answer.status_code} to {method} {answer.url.path}: "
            f"{words or answer.reason_phrase}. {_REMEDIES.get(answer.status_code, '')}".strip()
        )

    def _quota_of(self, repository: str) -> str:
        """A token has one rate limit. An App has one for each owner who installed it."""
        return repository.partition("/")[0].lower() if self.is_app else ""

    def _obey_rate_limit(self, quota: str) -> None:
        # Calling on while limited can get an integration banned.
        now_s = time.monotonic()
        left_s = self._limited_until.get(quota, now_s) - now_s
        if left_s > 0:
            until = time.strftime("%H:%M:%S UTC", time.gmtime(time.time() + left_s))
            raise Unavailable(f"GitHub's rate limit holds until {until}.", retry_after_s=left_s)


def github() -> Client:
    if settings.GITHUB is None:
        raise Unavailable("neither PERFCI_GITHUB_TOKEN nor a GitHub App is set.")
    return client_for(settings.GITHUB)


@cache
def client_for(account: Account) -> Client:
    return Client(account)


def _rate_limit_s(answer: httpx.Response) -> float | None:
    if answer.status_code not in (403, 429):
        return None
    after, reset = (answer.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return int(after)
    # Every answer names the next reset, whether or not anything is left.
    if reset.isdecimal() and answer.headers.get("x-ratelimit-remaining", "0") == "0":
        return int(reset) + 1 - time.time()
    is_limit = answer.status_code == 429 or "rate limit" in answer.text.lower()
    return DEFAULT_LIMIT_S if is_limit else None


def _json_of(answer: httpx.Response) -> Any:
    try:
        return answer.json()
    except ValueError:
        return {}
