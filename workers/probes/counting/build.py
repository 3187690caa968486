"""Build counter.c against this host's Valgrind, once."""

import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from perfci.errors import PerfciError
from perfci.system.home import home_dir
from workers.workspace.cache import key_of

SOURCE = Path(__file__).with_name("counter.c")
TOOL_NAME = "counter"
BUILD_TIMEOUT_S = 300
REMEDY = (
    "Install Valgrind and a C compiler: `apt install valgrind gcc`, or "
    "`dnf install valgrind-devel valgrind-tools-devel gcc`."
)

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class CannotCount(PerfciError):
    """This host lacks what counting needs."""


def built_counter() -> Path:
    """Return a folder with all that the counter needs, so that a sandbox or an image needs none."""
    architecture = _ARCHITECTURES.get(platform.machine())
    if platform.system() != "Linux" or not architecture:
        raise CannotCount("instructions can be counted only on Linux, on x86-64 or Arm64.")
    launcher, compiler = shutil.which("valgrind"), shutil.which("gcc") or shutil.which("cc")
    if not (launcher and compiler):
        lacking = "C compiler" if launcher else "Valgrind"
        raise CannotCount(f"instructions cannot be counted: this host has no {lacking}. {REMEDY}")
    prefix, target = Path(launcher).resolve().parents[1], f"{architecture}-linux"
    core = _installed(prefix, f"valgrind/libcoregrind-{target}.a")
    folder = home_dir("counter") / key_of(SOURCE.read_text(), core, core.stat().st_mtime)
    if folder.is_dir():
        return folder
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        shutil.copy(_installed(prefix, f"valgrind/vgpreload_core-{target}.so"), draft)
        _compile(compiler, prefix, core, architecture, draft / TOOL_NAME)
        # Another run may have built the same folder meanwhile.
        with suppress(OSError):
            draft.rename(folder)
    return folder


def _installed(prefix: Path, name: str) -> Path:
    for folder in ("lib*", "lib/*-linux-gnu"):
        if found := next(prefix.glob(f"{folder}/{name}"), None):
            return found
    raise CannotCount(f"instructions cannot be counted: {prefix} has no {name}. {REMEDY}")


def _compile(compiler: str, prefix: Path, core: Path, architecture: str, tool: Path) -> None:
    settings = _installed(prefix, "pkgconfig/valgrind.pc").read_text()
    address = re.findall(r"^valt_load_address=(\w+)", settings, re.MULTILINE)
    platforms = (f"VGA_{architecture}", "VGO_linux", f"VGP_{architecture}_linux")
    argv = [
        *(compiler, "-O2", "-fno-strict-aliasing", "-fno-builtin", "-fno-stack-protector"),
        *("-fno-pie", f"-I{prefix}/include/valgrind", *(f"-D{name}=1" for name in platforms)),
        *("-o", str(tool), str(SOURCE), "-s", "-static", "-nodefaultlibs", "-nostartfiles"),
        *("-u", "_start", "-Wl,--build-id=none", *(f"-Wl,-Ttext-segment={at}" for at in address)),
        "-Wl,--wrap=sanityCheckIRSB,--wrap=vgModuleLocal_read_callframe_info_dwarf3",
        *(str(core), str(core.with_name(f"libvex-{architecture}-linux.a")), "-lgcc"),
        *map(str, core.parent.glob(f"libgcc-sup-{architecture}-linux.a")),
    ]
    done = subprocess.run(
        argv, capture_output=True, text=True, errors="replace", timeout=BUILD_TIMEOUT_S, check=False
    )
    if done.returncode:
        raise CannotCount(
            f"the instruction counter did not build: {done.stderr.strip()[-500:]}\n"
            f"The command was: {shlex.join(argv)}\n{REMEDY}"
        )
