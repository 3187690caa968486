"""Where a server is, and how to address it."""

import http.client
import json
import re
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from perfci.errors import BadInput

_PROBE_TIMEOUT_S = 2.0
_MAX_LISTING_BYTES = 2**20
_ROUTE_AT_THE_END = re.compile(r"(/v1(/completions|/chat/completions)?|/generate)?/*$")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    tls: bool
    root: str
    family: socket.AddressFamily
    address: tuple[Any, ...]
    api_key: str | None = field(repr=False)
    model: str | None = None

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def post(self, route: str, body: bytes) -> bytes:
        authorization = f"Authorization: Bearer {self.api_key}\r\n" if self.api_key else ""
        head = (
            f"POST {self.root}{route} HTTP/1.1\r\nHost: {self.authority}\r\n{authorization}"
            "User-Agent: perfci\r\nAccept: */*\r\nAccept-Encoding: identity\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body


def locate(url: str, api_key: str | None) -> Endpoint:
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
    root = quote(_ROUTE_AT_THE_END.sub("", parts.path, count=1), safe="/%:@")
    return Endpoint(host, port, tls, root, *_resolve(host, port), api_key)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    """Of several addresses, as `localhost` has, take the first that listens."""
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


def listed_model(endpoint: Endpoint) -> str | None:
    """The first model at /v1/models; None where that route is missing, slow or odd."""
    kind = http.client.HTTPSConnection if endpoint.tls else http.client.HTTPConnection
    headers = {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
    deadline_s = time.monotonic() + _PROBE_TIMEOUT_S
    faults = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)
    with (
        suppress(*faults, RecursionError),
        closing(kind(endpoint.host, endpoint.port, timeout=_PROBE_TIMEOUT_S)) as connection,
    ):
        connection.request("GET", f"{endpoint.root}/v1/models", headers=headers)
        with connection.getresponse() as response:
            body = b""
            while len(body) < _MAX_LISTING_BYTES and time.monotonic() < deadline_s:
                if not (part := response.read1()):
                    break
                body += part
        name = json.loads(body)["data"][0]["id"]
        return name if isinstance(name, str) and name.isprintable() else None
    return None
