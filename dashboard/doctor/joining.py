"""Whether a worker on this host could join its service. Nothing is claimed or registered."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import httpx
from pydantic import ValidationError

from dashboard.config.environment import is_loopback
from perfci.errors import BadInput, PerfciError
from perfci.system.api_client import Refused, Remote
from perfci.system.checks import CheckOutcome, HostCheck, run_checks
from perfci.system.git import without_credentials
from perfci.system.logs import log_config
from perfci.wire.base import WIRE_VERSION, Value

TIMEOUT_S = 10
# This route needs a worker's token, only reads, and names an attempt that nobody holds.
_HARMLESS_ROUTE = f"runs/1/attempts/{2**31 - 1}/locks/0"


class _Health(Value):
    problem: str | None
    version: str
    wire_version: int


def check_joining() -> Iterator[HostCheck]:
    try:
        log_config()
    except BadInput as error:
        yield HostCheck("settings", "failed", str(error))
    url = os.environ.get("PERFCI_SERVICE_URL", "").strip().rstrip("/")
    shown = without_credentials(url)
    try:
        health = _health_of(url, shown)
    except PerfciError as error:
        yield HostCheck("service", "failed", str(error))
        return
    if health.problem:
        yield HostCheck(
            "service", "failed", f"{shown}: {health.problem}. Look in the service's log."
        )
    else:
        yield HostCheck("service", "ok", f"{shown} is healthy.")
    yield from run_checks({"token": _token, "version": partial(_version, health)})


def _health_of(url: str, shown: str) -> _Health:
    try:
        address = httpx.URL(f"{url}/healthz")
        answer = httpx.get(address, timeout=TIMEOUT_S, trust_env=not is_loopback(address.host))
        return _Health.model_validate_json(answer.content)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        raise BadInput(
            "set PERFCI_SERVICE_URL to a URL such as https://perf.example.org."
        ) from None
    except httpx.RequestError as error:
        raise BadInput(
            f"cannot reach {shown}: {error}. Check PERFCI_SERVICE_URL, and that the service runs "
            "with a --host that this one can reach."
        ) from error
    except ValidationError:
        raise BadInput(
            f"{shown} answered {answer.status_code}, and not as perfci would. "
            "Check PERFCI_SERVICE_URL."
        ) from None


def _token() -> CheckOutcome:
    # The token is checked first, so a refusal of the call itself means the token is good.
    with contextlib.suppress(Refused):
        Remote.from_environment().call("GET", _HARMLESS_ROUTE, timeout=TIMEOUT_S)
    return "ok", "it may claim runs."


def _version(health: _Health) -> CheckOutcome:
    found = f"perfci {version('perfci')} here, and {health.version} on the service"
    if health.wire_version == WIRE_VERSION:
        return "ok", f"{found}."
    older = "this host" if health.wire_version > WIRE_VERSION else "the service"
    return "failed", f"{found}, which cannot work together. Upgrade {older}."
