"""Find the parts of this host's Valgrind from which the instruction counter is built."""

import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from perfci.errors import PerfciError

REMEDY = (
    "Install Valgrind and a C compiler: `apt install valgrind gcc`, or "
    "`dnf install valgrind-devel valgrind-tools-devel gcc`."
)

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class CannotCount(PerfciError):
    """This host lacks what counting needs."""


@dataclass(frozen=True)
class Valgrind:
    architecture: str
    compiler: str
    headers: Path
    core_library: Path
    preloaded_library: Path
    pkg_config: Path


def find_valgrind() -> Valgrind:
    architecture = _ARCHITECTURES.get(platform.machine())
    if platform.system() != "Linux" or not architecture:
        raise CannotCount("instructions can be counted only on Linux, on x86-64 or Arm64.")
    launcher, compiler = shutil.which("valgrind"), shutil.which("gcc") or shutil.which("cc")
    if not (launcher and compiler):
        lacking = "C compiler" if launcher else "Valgrind"
        raise CannotCount(f"instructions cannot be counted: this host has no {lacking}. {REMEDY}")
    prefix = Path(launcher).resolve().parents[1]
    return Valgrind(
        architecture=architecture,
        compiler=compiler,
        headers=prefix / "include" / "valgrind",
        core_library=_installed(prefix, f"valgrind/libcoregrind-{architecture}-linux.a"),
        preloaded_library=_installed(prefix, f"valgrind/vgpreload_core-{architecture}-linux.so"),
        pkg_config=_installed(prefix, "pkgconfig/valgrind.pc"),
    )


def can_count() -> bool:
    try:
        find_valgrind()
    except CannotCount:
        return False
    return True


def _installed(prefix: Path, name: str) -> Path:
    for folder in ("lib*", "lib*/*-linux-gnu"):
        if found := next(prefix.glob(f"{folder}/{name}"), None):
            return found
    raise CannotCount(f"instructions cannot be counted: {prefix} has no {name}. {REMEDY}")
