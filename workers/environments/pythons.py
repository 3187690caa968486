"""Find interpreters, and ask one what it has installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from perfci.system.home import home_dir
from workers.failures import StageFailed
from workers.workspace.env_vars import host_variables
from workers.workspace.workspace import Workspace

_RELEASE = re.compile(r"\d+\.\d+\.\d+")
_MARK = "perfci-inventory:"
# Runs in the target's interpreter, and imports neither engine.
_INVENTORY_SCRIPT = f"""
import json, pathlib, platform, re
from importlib import metadata, util
packages = [(each.metadata["Name"], each.version) for each in metadata.distributions()]
specs = filter(None, map(util.find_spec, ["vllm", "llumnix"]))
roots = {{s.name: pathlib.Path(*list(s.submodule_search_locations or [])[:1]) for s in specs}}
def found(engine, pattern):
    return list(roots[engine].glob(pattern)) if engine in roots else []
entries = [str(f.relative_to(roots["vllm"])) for f in found("vllm", "entrypoints/**/*.py")]
sources = "".join(f.read_text("utf-8") for f in found("llumnix", "arg_utils.py"))
flags = re.findall("--[a-z-]+", sources)
print("{_MARK}" + json.dumps([platform.python_version(), packages, list(roots), entries, flags]))
"""


@dataclass(frozen=True)
class Inventory:
    packages: dict[str, str]
    # Which of vllm and llumnix can be imported.
    engines: frozenset[str]
    # What differs between versions, read from their source: files of vLLM, and flags of Llumnix.
    vllm_entry_points: frozenset[str]
    llumnix_flags: frozenset[str]


def find_python(request: str | None) -> Path | None:
    """An interpreter that this host has already: on PATH, from uv, or from pyenv."""
    if request is None or request == "{}.{}".format(*sys.version_info):
        return Path(sys.executable).resolve()
    for search_path in (os.environ.get("PATH", ""), _path_with_pyenv_versions()):
        found = _uv_python("find", "--system", "--no-project", "--", request, PATH=search_path)
        if found.returncode == 0:
            return Path(found.stdout.strip()).resolve()
    return None


def base_python(request: str | None) -> Path:
    """The interpreter that environments are made from; uv downloads one that the host lacks."""
    if python := find_python(request):
        return python
    _uv_python("install", "--no-bin", "--", str(request))
    if python := find_python(request):
        return python
    raise StageFailed(
        "install",
        f"Python {request} is not on this host and could not be downloaded. "
        'Install it and put it on PATH, or set "python" to its full path.',
    )


def existing_python(interpreter: str | None) -> Path:
    """`interpreter` names an environment's folder, its python, or a command on PATH."""
    if interpreter is None:
        return Path(sys.executable)
    found = shutil.which(f"{interpreter}/bin/python") or shutil.which(interpreter)
    if found is None:
        raise StageFailed(
            "install",
            f'the interpreter {interpreter} is not on this host. Set "interpreter" to the python '
            "of an existing environment.",
        )
    return Path(found)


def inventory_of(
    python: Path, cwd: Path, env: Mapping[str, str], workspace: Workspace
) -> Inventory:
    argv = [str(python), "-c", _INVENTORY_SCRIPT]
    output = workspace.run("install", "listing the installed packages", argv, cwd, env)
    try:
        version, packages, *found = json.loads(output.rpartition(_MARK)[2].partition("\n")[0])
    except ValueError:
        raise StageFailed("install", f"{python} does not answer as Python does") from None
    # Of two copies of a package, the first on the path is the one that is imported.
    versions = {canonicalize_name(name): str(number) for name, number in packages[::-1] if name}
    return Inventory({"python": version, **dict(sorted(versions.items()))}, *map(frozenset, found))


def _path_with_pyenv_versions() -> str:
    """pyenv's shim for a version that is not selected fails, and uv looks no further."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    others = [each for each in os.get_exec_path() if Path(each) != root / "shims"]
    releases = (each for each in root.glob("versions/*") if _RELEASE.fullmatch(each.name))
    newest_first = sorted(releases, key=lambda each: Version(each.name), reverse=True)
    return os.pathsep.join([*others, *(str(each / "bin") for each in newest_first)])


def _uv_python(*args: str, **variables: str) -> subprocess.CompletedProcess[str]:
    folder = home_dir("pythons")
    env = {"UV_PYTHON_INSTALL_DIR": str(folder), **host_variables(trusted=True), **variables}
    argv = [find_uv_bin(), "python", *args]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
