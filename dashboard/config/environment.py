"""What the settings read from the environment and from PERFCI_HOME."""

import ipaddress
import os
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from filelock import FileLock

from perfci.errors import BadInput
from perfci.system.home import SQLITE_NAME, home_dir, home_path
from perfci.system.settings import setting

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000

_ADDRESS_FILE = Path("services/address")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def database() -> dict[str, Any]:
    url = os.environ.get("PERFCI_DATABASE_URL")
    if not url:
        return _sqlite(str(home_dir() / SQLITE_NAME))
    scheme = url.partition("://")[0]
    if scheme not in ("postgres", "postgresql", "sqlite"):
        raise BadInput("PERFCI_DATABASE_URL: write it as postgresql://user:password@host/database.")
    try:
        given = environ.Env.db_url_config(url)
    except ValueError as error:
        raise BadInput(
            "PERFCI_DATABASE_URL: not a valid URL. Check its port, and %-encode its password."
        ) from error
    if scheme == "sqlite":
        return _sqlite(given["NAME"])
    options = {"connect_timeout": 5, **given.get("OPTIONS", {})}
    return {**given, "OPTIONS": options, "CONN_MAX_AGE": 300, "CONN_HEALTH_CHECKS": True}


def _sqlite(path: str) -> dict[str, Any]:
    # Without all three, concurrent writers fail with "database is locked".
    options = {
        "init_command": "PRAGMA journal_mode=WAL",
        "timeout": 30,
        "transaction_mode": "IMMEDIATE",
    }
    engine = "django.db.backends.sqlite3"
    return {"ENGINE": engine, "NAME": path, "OPTIONS": options, "CONN_MAX_AGE": 300}


def secret_key() -> str:
    """The key is made on first use, and only this user can read it."""
    if given := os.environ.get("PERFCI_SECRET_KEY"):
        return given
    path = secret_key_path()
    # Reading it takes no lock, so that a backup can run while the disk is full.
    if path.exists() and (key := path.read_text()):
        return key
    with FileLock(path.with_suffix(".lock")):
        path.touch(mode=0o600)
        if not path.read_text():
            path.write_text(secrets.token_hex(32))
        return path.read_text()


def secret_key_path() -> Path:
    return home_dir() / "secret-key"


def http_url(name: str) -> str:
    """Return "" if the variable is not set. The error does not quote it, since it may be secret."""
    url = setting(name)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if url and not is_valid:
        raise BadInput(f"{name}: write it as a URL that starts with https://.")
    return url


def last_address_file() -> Path:
    """`perfci up` leaves its address here, so that other commands' links reach it."""
    return home_dir(_ADDRESS_FILE.parent.name) / _ADDRESS_FILE.name


def public_url(listen: str) -> str:
    if not listen and (home_path() / _ADDRESS_FILE).is_file():
        listen = (home_path() / _ADDRESS_FILE).read_text()
    listen = listen or f"{DEFAULT_HOST}:{DEFAULT_PORT}"
    url = (os.environ.get("PERFCI_PUBLIC_URL") or f"http://{listen}").rstrip("/")
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise BadInput(f'PERFCI_PUBLIC_URL: "{url}" is not a URL such as https://perf.example.org.')
    return url
