"""Read perfci's GitHub account from the environment. Django's settings import this module."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from dashboard.config.environment import http_url
from perfci.errors import BadInput
from perfci.system.settings import setting
from perfci.system.text_files import read_text

_GITHUB_COM = "https://github.com"


@dataclass(frozen=True)
class Account:
    api_url: str
    token: str = field(default="", repr=False)
    # An App can write check runs, so it is preferred to a token.
    app_id: str = ""
    app_key: str = field(default="", repr=False)


def account_from_environment() -> Account | None:
    token, app_id = setting("PERFCI_GITHUB_TOKEN"), setting("PERFCI_GITHUB_APP_ID")
    key_file = setting("PERFCI_GITHUB_APP_KEY_FILE")
    if bool(app_id) != bool(key_file):
        raise BadInput("set both PERFCI_GITHUB_APP_ID and PERFCI_GITHUB_APP_KEY_FILE, or neither.")
    if not (token.isascii() and token.isprintable()):
        raise BadInput("PERFCI_GITHUB_TOKEN: holds characters that no token has. Copy it again.")
    if not token and not app_id:
        return None
    api_url = http_url("PERFCI_GITHUB_API_URL")
    return Account(api_url.rstrip("/"), token, app_id, _key(key_file) if key_file else "")


def web_url_of(account: Account | None, repo: str) -> str:
    """Return the address of GitHub's pages: an Enterprise host's if the API or repo is on one."""
    if account is None:
        url = urlsplit(repo)
        is_on_the_web = url.scheme == "https" and url.hostname
        return f"https://{url.netloc.rpartition('@')[2]}" if is_on_the_web else _GITHUB_COM
    api = urlsplit(account.api_url)
    host = api.netloc.rpartition("@")[2]
    if api.path.endswith("/api/v3"):
        return f"{api.scheme}://{host}{api.path.removesuffix('/api/v3')}"
    return f"{api.scheme}://{host.removeprefix('api.')}" if host.startswith("api.") else _GITHUB_COM


def _key(path: str) -> str:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    remedy = "PERFCI_GITHUB_APP_KEY_FILE must name the .pem file from the App's settings page."
    if "PRIVATE KEY" in path:
        raise BadInput(f"{remedy} It holds the key itself.")
    text = read_text(Path(path).expanduser(), max_bytes=2**20)
    try:
        is_rsa = isinstance(load_pem_private_key(text.encode(), None), RSAPrivateKey)
    except (ValueError, TypeError):
        is_rsa = False
    if not is_rsa:
        raise BadInput(f"{path}: not an RSA private key. {remedy}")
    return text
