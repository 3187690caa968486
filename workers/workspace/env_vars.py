"""The environment variables that builds and servers get. docs/installs.md lists them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from perfci.suite.secret_names import is_secret_name
from perfci.system.git import without_credentials

_PASSED_THROUGH = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"),
    *("LD_LIBRARY_PATH", "CC", "CXX", "MAX_JOBS", "PYENV_*"),
    *("HF_*", "HUGGING_FACE_HUB_TOKEN", "UV_*", "PIP_*", "CUDA_*", "NCCL_*", "NVIDIA_*"),
    *("*_PROXY", "*_proxy", "SSL_CERT_*", "*_CA_BUNDLE"),
)

NO_USAGE_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1"}


def host_variables(*, trusted: bool) -> dict[str, str]:
    """Return the variables to pass on: never perfci's own, and no secrets to untrusted code."""
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in _PASSED_THROUGH)
        and not name.startswith("PERFCI_")
        and (trusted or not (is_secret_name(name) or without_credentials(value) != value))
    }


def paths_in(variables: Mapping[str, str]) -> list[Path]:
    """Return the paths in the variables, except the XDG folders, which hold all programs' files."""
    values = (value for name, value in variables.items() if not name.startswith("XDG_"))
    return [Path(word) for value in values for word in value.split(":") if word.startswith("/")]


def python_path(first: Path, env: Mapping[str, str]) -> str:
    """Return a PYTHONPATH that starts with this folder, and goes on with that of `env`."""
    return os.pathsep.join(filter(None, [str(first), env.get("PYTHONPATH")]))


def hugging_face_paths() -> list[Path]:
    """Return where models are cached, and where `hf auth login` keeps its token."""
    home = os.environ.get("HF_HOME") or _xdg_folder("CACHE") / "huggingface"
    more = (os.environ.get(name) for name in ("HF_HUB_CACHE", "HF_TOKEN_PATH"))
    return [Path(path).expanduser().absolute() for path in (home, *more) if path]


def made_hugging_face_paths() -> list[Path]:
    """Make the cache's folder first, or a confined server's downloads would end with it."""
    with suppress(OSError):
        hugging_face_paths()[0].mkdir(parents=True, exist_ok=True)
    return hugging_face_paths()


def shared_folders() -> list[Path]:
    """Return the folders that this host lets confined code read, and trusted code write to."""
    folders = os.environ.get("PERFCI_SHARED_FOLDERS", "").split(os.pathsep)
    return [Path(folder).expanduser().absolute() for folder in folders if folder]


def index_settings() -> list[Path]:
    """Return where installers keep their settings, which may hold an index's password."""
    folders = [_xdg_folder("CONFIG") / name for name in ("uv", "pip", "go")]
    return [*folders, *(Path.home() / name for name in (".netrc", ".pip", ".cargo/config.toml"))]


def toolchains(*, trusted: bool) -> list[Path]:
    """Return where rustup and pyenv keep the programs that their stubs on PATH start."""
    # pyenv's folder also holds whatever packages the user has installed.
    names = (".cargo/bin", ".rustup", *([".pyenv"] if trusted else []))
    return [Path.home() / name for name in names]


def _xdg_folder(kind: str) -> Path:
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / f".{kind.lower()}").absolute()
