"""Find the interpreters that environments are made from."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from perfci.system.home import home_dir
from workers.environments.uv import is_outage
from workers.failures import StageFailed
from workers.workspace.env_vars import host_variables

_RELEASE = re.compile(r"\d+\.\d+\.\d+")


def find_python(request: str | None) -> Path | None:
    """Find an interpreter that this host already has: on PATH, from uv, or from pyenv."""
    if request is None or request == "{}.{}".format(*sys.version_info):
        return Path(sys.executable).resolve()
    for search_path in (os.environ.get("PATH", ""), _path_with_pyenv_versions()):
        found = _uv_python("find", "--system", "--no-project", "--", request, PATH=search_path)
        if found.returncode == 0:
            return Path(found.stdout.strip()).resolve()
    return None


def base_python(request: str | None) -> Path:
    """Return the interpreter to make environments from. uv downloads it if the host lacks it."""
    if python := find_python(request):
        return python
    download = _uv_python("install", "--no-bin", "--", str(request), UV_COMPILE_BYTECODE="1")
    if python := find_python(request):
        return python
    raise StageFailed(
        "install",
        f"Python {request} is not on this host and could not be downloaded. "
        'Install it and put it on PATH, or set "python" to its full path.',
        cause="index" if is_outage(download.stderr) else None,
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
