"""What a clone's own files say of how to install and start it."""

import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from perfci.errors import BadInput
from perfci.system.git import GitError, git
from perfci.system.text_files import read_text

MAX_PYPROJECT_BYTES = 2**20

_INSTALLS = {"pyproject.toml": ".", "setup.py": ".", "requirements.txt": "-r requirements.txt"}
# The first that a project allows is taken. The running one needs no download.
_PYTHONS = ("{}.{}".format(*sys.version_info), "3.12", "3.13", "3.11", "3.10", "3.14", "3.9")
_SERVING_WORDS = ("rout", "gateway", "proxy", "serve", "api")
_SERVER_FILES = ("server.py", "app.py", "main.py")
# The flag by which a router takes its engines, and the flags that go with it.
_UPSTREAM_FLAGS = {
    "--static-backends": " --service-discovery static --routing-logic roundrobin",
    **dict.fromkeys(("--worker-urls", "--backend-urls", "--backends", "--upstream-urls"), ""),
    **dict.fromkeys(("--upstreams", "--backend-url", "--backend", "--upstream"), ""),
}
# These two also name other things, such as a kind of kernel, so they prove nothing alone.
_AMBIGUOUS_FLAGS = ("--backend", "--backends")
_SOURCES = ("*.py", ":!*test*", ":!*bench*", ":!*example*", ":!*tutorial*")


@dataclass(frozen=True)
class Packaging:
    install: str | None
    python: str
    has_submodules: bool
    command: str
    is_router: bool
    # Whether the router wants a model's name for each of its engines.
    names_each_model: bool


def packaging_of(root: Path, pyproject_folder: str = ".") -> Packaging:
    document = _pyproject(root / pyproject_folder / "pyproject.toml")
    project = _table(document, "project")
    scripts = [*_table(project, "scripts"), *_table(document, "tool", "poetry", "scripts")]
    scripts = [name for name in scripts if re.fullmatch(r"\w[\w.-]*", name)]
    serving = (name for word in _SERVING_WORDS for name in scripts if word in name.lower())
    file = next((name for name in _SERVER_FILES if (root / name).is_file()), None)
    script = next(serving, None) or (scripts[0] if scripts and not file else None)
    program = script or f"{{python}} {file or _SERVER_FILES[0]}"
    sounds_like_one = re.search("rout|gateway|proxy", f"{program} {project.get('name')}", re.I)
    upstreams = _upstream_arguments(root, trusts_any_flag=bool(sounds_like_one))
    names_each_model = bool(upstreams and _declaration_of("--static-models", root))
    if names_each_model:
        upstreams += " --static-models {model}"
    return Packaging(
        install=next((each for name, each in _INSTALLS.items() if (root / name).is_file()), None),
        python=_python_for(project.get("requires-python")),
        has_submodules=(root / ".gitmodules").is_file(),
        command=f"{program} --host {{host}} --port {{port}}{upstreams}",
        is_router=bool(upstreams),
        names_each_model=names_each_model,
    )


def _pyproject(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return tomllib.loads(read_text(path, MAX_PYPROJECT_BYTES).removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid TOML: {error}. Correct it first.") from error


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document


def _python_for(requirement: object) -> str:
    try:
        allowed = SpecifierSet(requirement if isinstance(requirement, str) else "")
    except InvalidSpecifier:
        return _PYTHONS[0]
    # A late patch release satisfies ">=3.11.4", and the first one "<=3.11".
    fitting = (each for each in _PYTHONS if f"{each}.99" in allowed or each in allowed)
    return next(fitting, _PYTHONS[0])


def _upstream_arguments(root: Path, *, trusts_any_flag: bool) -> str:
    for flag, companions in _UPSTREAM_FLAGS.items():
        if flag in _AMBIGUOUS_FLAGS and not trusts_any_flag:
            continue
        if declaration := _declaration_of(flag, root):
            urls = "{upstreams}" if "nargs" in declaration else "{upstreams_csv}"
            return f"{companions} {flag} {urls}"
    return ""


def _declaration_of(flag: str, root: Path) -> str:
    """Return the source that declares a flag, up to the next flag; "" where there is none."""
    try:
        found = git("grep", "-hIE", "-A6", "-e", f"[\"']{flag}[\"']", "--", *_SOURCES, cwd=root)
    except GitError:
        return ""
    return flag + re.split(r"""["']--\w|^--$""", found.partition(flag)[2], flags=re.MULTILINE)[0]
