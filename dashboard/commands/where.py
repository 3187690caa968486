"""A command acts on the service that PERFCI_SERVICE_URL names, or else on this host's database."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

# The service may have to clone a repository before it can answer.
REMOTE_TIMEOUT_S = 1800


def is_remote() -> bool:
    return bool(os.environ.get("PERFCI_SERVICE_URL"))


def call_service(method: str, path: str, **options: Any) -> Any:
    from perfci.system.api_client import Remote

    return Remote.from_environment().call(method, path, timeout=REMOTE_TIMEOUT_S, **options)


def call_or_run(
    method: str, path: str, locally: Callable[[], Any], body: dict[str, Any] | None = None
) -> Any:
    if is_remote():
        return call_service(method, path, json=body)
    from dashboard.bootstrap import start_django

    start_django()
    return locally()


def project_path(name: str) -> str:
    return f"projects/{quote(name, safe='')}"
