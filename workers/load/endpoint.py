"""Where a server is, and how to address it."""

import http.client
import json
import re
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from perfci.errors import BadInput
from perfci.suite.secret_names import is_secret_header
from perfci.suite.workload import Protocol, Workload
from perfci.wire.masking import Secrets

_PROBE_TIMEOUT_S = 2.0
_LISTING_TIMEOUT_S = 10.0
_MAX_LISTING_BYTES = 2**20
_USUAL_ROUTE = re.compile(
    r"(/v1(/completions|/chat/completions|/responses|/messages)?|/generate)?/*$"
)
_OPENAI_ROUTE = re.compile(r"((/chat)?/completions|/responses|/messages)/*$")
_ROUTE_ENDINGS: dict[str, Protocol] = {
    "/chat/completions": "openai-chat",
    "/completions": "openai-completions",
    "/responses": "openai-responses",
    "/messages": "anthropic-messages",
    "/generate": "generate",
}
_USUAL_HEADERS = {"User-Agent": "perfci", "Accept": "*/*", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    tls: bool
    # The path that requests are posted to, and those at which models may be listed.
    route: str
    listing_routes: tuple[str, ...]
    family: socket.AddressFamily
    address: tuple[Any, ...]
    api_key: str | None = field(repr=False)
    own_headers: tuple[tuple[str, str], ...] = field(repr=False)
    model: str | None = None

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"

    @cached_property
    def headers(self) -> dict[str, str]:
        """The workload's headers replace the client's own, whatever their letter case."""
        usual = {"Host": self.authority, **_USUAL_HEADERS, "Accept-Encoding": "identity"}
        if self.api_key:
            usual["Authorization"] = f"Bearer {self.api_key}"
        replaced = {name.lower() for name, _ in self.own_headers}
        kept = {name: value for name, value in usual.items() if name.lower() not in replaced}
        return kept | dict(self.own_headers)

    def post(self, body: bytes) -> bytes:
        lines = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST {self.route} HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n"
        return head.encode() + body

    def masked(self, error: str) -> str:
        """A server may quote the credentials that it refuses."""
        if self.api_key and len(self.api_key) >= 8:
            error = error.replace(self.api_key, "[API key]")
        secrets = Secrets()
        secrets.learn_headers(
            text for name, text in self.own_headers if is_secret_header(name, text)
        )
        return secrets.masked(error)


def protocol_named_by(address: str) -> Protocol | None:
    """Return the protocol whose route a URL or a path ends in."""
    path = address.strip().partition("?")[0].rstrip("/")
    return next((name for ending, name in _ROUTE_ENDINGS.items() if path.endswith(ending)), None)


def locate(url: str, protocol_route: str, workload: Workload, api_key: str | None) -> Endpoint:
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise BadInput("the API key holds a space or a character that HTTP cannot carry. Check it.")
    remedy = "Give the server's root, such as http://127.0.0.1:8000."
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        tls = parts.scheme == "https"
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port if parts.port is not None else 443 if tls else 80
    except ValueError as error:
        raise BadInput(f'"{url}" is not a URL ({error}). {remedy}') from error
    if parts.username is not None:
        raise BadInput("the URL holds a user name, which is not sent. Give an API key instead.")
    if parts.scheme not in ("http", "https") or parts.query or not re.fullmatch(r"[!-~]+", host):
        raise BadInput(f'"{url}" is not the root of an HTTP server. {remedy}')
    routes = _routes(quote(parts.path, safe="/%:@"), protocol_route, workload.path)
    headers = tuple(workload.headers.items())
    return Endpoint(host, port, tls, *routes, *_resolve(host, port), api_key, headers)


def _routes(url_path: str, protocol_route: str, path: str | None) -> tuple[str, tuple[str, ...]]:
    root = _USUAL_ROUTE.sub("", url_path, count=1)
    if path:
        route = url_path.rstrip("/") + path
    elif _OPENAI_ROUTE.search(root):
        # The URL holds a whole route, under another prefix than /v1.
        route = _OPENAI_ROUTE.sub("", root) + protocol_route.removeprefix("/v1")
    else:
        route = root + protocol_route
    beside, found = _OPENAI_ROUTE.subn("/models", route.partition("?")[0])
    listings = [beside, f"{root}/v1/models"] if found else [f"{root}/v1/models"]
    return route, tuple(dict.fromkeys(listings))


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    """Take the first address that listens, since `localhost` has several."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise BadInput(f'cannot find the host "{host}": {error.strerror}. Check it.') from error
    for family, *_, address in found[:-1][:3]:
        with suppress(OSError), socket.socket(family) as probe:
            probe.settimeout(_PROBE_TIMEOUT_S)
            probe.connect(address)
            return family, address
    return found[-1][0], found[-1][4]


def listed_model(endpoint: Endpoint, stall_timeout_s: float) -> str | None:
    """Return the first model that the server lists, or None if it gives no usable list."""
    timeout_s = max(_PROBE_TIMEOUT_S, min(_LISTING_TIMEOUT_S, stall_timeout_s))
    found = (_model_at(endpoint, route, timeout_s) for route in endpoint.listing_routes)
    return next(filter(None, found), None)


def _model_at(endpoint: Endpoint, route: str, timeout_s: float) -> str | None:
    kind = http.client.HTTPSConnection if endpoint.tls else http.client.HTTPConnection
    deadline_s = time.monotonic() + timeout_s
    faults = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)
    with (
        suppress(*faults, RecursionError),
        closing(kind(endpoint.host, endpoint.port, timeout=timeout_s)) as connection,
    ):
        connection.request("GET", route, headers=endpoint.headers)
        with connection.getresponse() as response:
            body = b""
            while len(body) < _MAX_LISTING_BYTES and time.monotonic() < deadline_s:
                if not (part := response.read1()):
                    break
                body += part
        name = json.loads(body)["data"][0]["id"]
        return name if isinstance(name, str) and name.isprintable() else None
    return None
