"""Build counter.c against this host's Valgrind, once."""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from perfci.system.checks import CheckOutcome
from perfci.system.home import home_dir
from perfci.system.valgrind import REMEDY, CannotCount, Valgrind, find_valgrind
from workers.workspace.cache import key_of

SOURCE = Path(__file__).with_name("counter.c")
TOOL_NAME = "counter"
BUILD_TIMEOUT_S = 300


def built_counter() -> Path:
    """Return a folder with all that the counter needs, so that a sandbox or an image needs none."""
    valgrind = find_valgrind()
    core = valgrind.core_library
    folder = home_dir("counter") / key_of(SOURCE.read_text(), core, core.stat().st_mtime)
    if folder.is_dir():
        return folder
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        shutil.copy(valgrind.preloaded_library, draft)
        _compile(valgrind, draft / TOOL_NAME)
        # Another run may have built the same folder meanwhile.
        with suppress(OSError):
            draft.rename(folder)
    return folder


def check_counting(*, is_needed: bool) -> CheckOutcome:
    """Tell `perfci doctor` whether this host can count."""
    try:
        built_counter()
    except CannotCount as error:
        return "failed" if is_needed else "off", str(error)
    return "ok", "a server's instructions can be counted, under Valgrind."


def _compile(valgrind: Valgrind, tool: Path) -> None:
    """Link as Valgrind links its own tools: statically, at its address, with no C library."""
    core, architecture = valgrind.core_library, valgrind.architecture
    address = re.findall(r"(?m)^valt_load_address=(\w+)", valgrind.pkg_config.read_text())
    platforms = (f"VGA_{architecture}", "VGO_linux", f"VGP_{architecture}_linux")
    argv = [
        *(valgrind.compiler, "-O2", "-fno-strict-aliasing", "-fno-builtin", "-fno-stack-protector"),
        *("-fno-pie", f"-I{valgrind.headers}", *(f"-D{name}=1" for name in platforms)),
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
            f"the instruction counter did not build: {done.stderr.strip()[-500:]}\n{REMEDY}"
        )
