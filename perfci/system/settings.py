"""Every PERFCI_ variable that a user sets. The manual's table of settings is written from this."""

import math
import os
from typing import NamedTuple

from perfci.errors import BadInput


class Setting(NamedTuple):
    name: str
    default: str
    meaning: str


# A worker runs other people's code, so a service passes no other settings on to it.
_FOR_WORKERS = (
    Setting("HOME", "", "Holds [everything](data.md); else the user's data directory."),
    Setting("BROKER_URL", "", "`redis://host:6379/0`; else files."),
    Setting("LOG_LEVEL", "info", "Or `debug`, `warning`, `error`."),
    Setting("LOG_FORMAT", "text", "Or `json`."),
    # Workers get this path only so that the sandbox can hide the file.
    Setting("GITHUB_APP_KEY_FILE", "", "The App's key."),
    Setting(
        "SERVICE_URL",
        "",
        "With it, `project`, `track`, `token`, `import` and `export` use the API.",
    ),
    Setting("CACHE_GIB", "60", "A worker's environments."),
    Setting("REMOTE_TIMEOUT_S", "60", "How long a git remote or model hub may be silent."),
    Setting("SANDBOX", "", "[Whose code is confined](security.md#settings)."),
    Setting("PORTS", "closed", "[Who reaches a server](security.md#settings)."),
    Setting(
        "SHARED_FOLDERS",
        "",
        "Folders, as in `PATH`, that confined code reads and a branch's writes.",
    ),
    Setting("CONTAINER_RUNTIME", "", "With global options; else `docker`, then `podman`."),
    Setting("CONTAINER_OPTIONS", "", "More options for its `run`."),
    Setting("IMAGES_KEPT", "8", "How many pulled images stay; at least 4."),
)
_OTHERS = (
    Setting("DATABASE_URL", "", "`postgresql://user:password@host/database`; else SQLite."),
    Setting("PUBLIC_URL", "", "Where links point; else where `perfci up` last listened."),
    Setting("SECRET_KEY", "", "Signs sessions and unsubscribe links; else one is made."),
    Setting("LEASE_S", "60", "How long a silent worker keeps its run."),
    Setting("WEB_PROCESSES", "1", ""),
    Setting("RETENTION_DAYS", "90", "How long [logs and profiles](data.md#retention) stay."),
    Setting("EMAIL_URL", "", "[The mail server](alerts.md); else files in `PERFCI_HOME/mail`."),
    Setting("EMAIL_FROM", "", "`perfci <perfci@example.org>`; else from the public URL's host."),
    Setting("SLACK_URL", "", 'A webhook that takes `{"text": ...}`, for all projects.'),
    Setting("GITHUB_TOKEN", "", "For [GitHub](github.md)."),
    Setting("GITHUB_APP_ID", "", "In the token's place."),
    Setting("GITHUB_API_URL", "https://api.github.com", "Or `https://HOST/api/v3`."),
    Setting("GITHUB_WEBHOOK_SECRET", "", ""),
    Setting("TOKEN", "", "Workers need it, and `SERVICE_URL`."),
)
SETTINGS = {f"PERFCI_{each.name}": each for each in (*_OTHERS, *_FOR_WORKERS)}
WORKER_SETTINGS = {f"PERFCI_{each.name}" for each in _FOR_WORKERS}


def setting(name: str) -> str:
    return os.environ.get(name, "").strip() or SETTINGS[name].default


def choice(name: str, *allowed: str) -> str:
    """Return the first allowed word if the setting has no value and no default."""
    given = setting(name).lower() or allowed[0]
    if given not in allowed:
        raise BadInput(f'{name}: choose from {", ".join(allowed)}, not "{given}".')
    return given


def whole_number(name: str, *, least: int = 1, most: int) -> int:
    given = setting(name)
    if not (given.isdecimal() and len(given) < 10 and least <= int(given) <= most):
        raise BadInput(f"{name}: write a whole number from {least} to {most}.")
    return int(given)


def amount(name: str, *, least: float = 0) -> float:
    try:
        given = float(setting(name))
    except ValueError:
        given = math.nan
    if not least <= given < math.inf:
        raise BadInput(f'{name}: write a number of {least:g} or more, not "{setting(name)}".')
    return given
