"""A command acts on the service that PERFCI_SERVICE_URL names, or else on this host's database."""

import os
from collections.abc import Callable
from typing import Any

# The service may have to clone a repository before it can answer.
REMOTE_TIMEOUT_S = 1800


def post_or_run(path: str, body: dict[str, Any], locally: Callable[[], dict[str, Any]]) -> Any:
    return call_or_run("POST", path, locally, body)


def call_or_run(
    method: str, path: str, locally: Callable[[], Any], body: dict[str, Any] | None = None
) -> Any:
    if os.environ.get("PERFCI_SERVICE_URL"):
        from perfci.system.api_client import Remote

        return Remote.from_environment().call(method, path, json=body, timeout=REMOTE_TIMEOUT_S)
    from dashboard.bootstrap import start_django

    start_django()
    return locally()
