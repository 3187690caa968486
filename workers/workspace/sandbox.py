"""Run code under bubblewrap: the system read-only, and all else out of sight unless it is named."""

import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from perfci.errors import BadInput
from perfci.system.home import home_dir
from perfci.system.settings import choice, setting

_ISOLATED = (
    *("--die-with-parent", "--new-session", "--unshare-pid"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_UNTRUSTED_NAMESPACES = ("--unshare-ipc", "--unshare-net")
# Nothing in these is ever shown. /run holds the sockets of Docker and databases.
SEALED = (Path("/run"), Path("/etc/perfci"))
# The folders at the root that are shown. Any other may hold a backup, or another home of perfci's.
_SYSTEM = re.compile(r"bin|sbin|lib\w*|usr|etc|opt|sys|dev|proc|nix|gnu|snap")
# The name servers, and where some systems keep certificates and look up accounts.
_SYSTEM_ELSEWHERE = ("/etc/resolv.conf", "/var/lib/ca-certificates", "/var/lib/sss")
SHARED_MEMORY = Path("/dev/shm")
_GPU_DEVICES = ("nvidia*", "kfd", "dri", "dxg", "gdrdrv")
# These reach the network past the firewall, so untrusted code does not get them.
_FABRIC_DEVICES = ("infiniband",)
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "pyvenv.cfg")
_HIDE = "--tmpfs"


@functools.cache
def sandbox_available() -> bool:
    """Try bubblewrap out, since many containers forbid the namespaces that it needs."""
    return bool(_bwrap()) and _runs_with(*_UNTRUSTED_NAMESPACES)


def how_to_enable_sandbox() -> str:
    if not _bwrap():
        return "Install the package bubblewrap."
    return (
        "bubblewrap may not make namespaces: allow this user to, in AppArmor, the container's "
        "options or `sysctl user.max_user_namespaces`."
    )


def sandbox_all_code_by_default() -> None:
    """Call when a worker starts. The commands with no service run what their user gives them."""
    if not setting("PERFCI_SANDBOX"):
        os.environ["PERFCI_SANDBOX"] = "all"


def sandboxes_all_code() -> bool:
    chosen = choice("PERFCI_SANDBOX", "untrusted", "all", "auto")
    if chosen == "all" and not sandbox_available():
        raise BadInput(
            f"code cannot be confined, since bubblewrap cannot run here. {how_to_enable_sandbox()} "
            "Or set PERFCI_SANDBOX=untrusted, to accept that the code of every branch can read "
            "all that this user can, perfci's secrets included."
        )
    return chosen != "untrusted" and sandbox_available()


def with_libraries(path: Path) -> list[Path]:
    """Return the path and, for a program or a `bin` folder, the rest of its installation."""
    programs = path if path.name == "bin" else path.parent
    if programs.name != "bin":
        return [path]
    # A virtual environment's Python links to the one that it was made from.
    prefixes = {programs.parent, _real(programs / "python").parent.parent}
    return [path, *(prefix / name for prefix in prefixes for name in ("bin", *_BESIDE_PROGRAMS))]


def editable_sources(interpreter: Path) -> Iterator[Path]:
    """Yield the folders that `pip install -e` has linked into an environment, or a Python's."""
    prefix = interpreter.parent.parent if interpreter.parent.name == "bin" else interpreter
    for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError):
            origin = json.loads(record.read_bytes())
            if origin["dir_info"]["editable"]:
                yield Path(unquote(origin["url"].removeprefix("file://")))


def may_be_read(path: Path) -> bool:
    """Inside PERFCI_HOME only caches are readable, and the dot folders in case it is HOME."""
    real, home = _real(path), _real(home_dir())
    if real.is_relative_to(home):
        top = "".join(real.relative_to(home).parts[:1])
        return top in ("environments", "mirrors", "pythons", "uv", ".cache", ".config", ".local")
    is_plain = os.path.isdir(real) or os.path.isfile(real)  # noqa: PTH112, PTH113
    return is_plain and not any(real.is_relative_to(_real(folder)) for folder in SEALED)


def sandbox_argv(
    *,
    cwd: Path,
    readable: Iterable[Path],
    writable: Iterable[Path],
    hidden: Iterable[Path],
    overlaid: Iterable[Path],
    variables: Mapping[str, str],
    shared_memory: Path,
    trusted: bool,
    own_network: bool,
) -> list[str]:
    """Return the words that go before a command to confine it.

    Writes to the readable folders in `overlaid` end with the command, where the host allows
    them. `variables` are set inside alone. They are in the command line, so give it no secret.
    """
    key = setting("PERFCI_GITHUB_APP_KEY_FILE")
    hidden = [*hidden, *SEALED, *_other_folders(), Path.home(), home_dir()]
    hidden += [Path(key).expanduser()] if key else []
    # The processes of a launch have a sandbox each, and may pass tensors through this memory.
    options = ["--bind", str(shared_memory), str(SHARED_MEMORY)]
    options += _mounts([*readable, *map(Path, _SYSTEM_ELSEWHERE)], writable, hidden)
    for folder in (_real(each) for each in overlaid if _can_overlay(each.parent)):
        options += ["--overlay-src", str(folder), "--tmp-overlay", str(folder)]
    options += [] if trusted else ["--unshare-ipc"]
    options += ["--unshare-net"] if own_network else []
    _make_gpu_devices()
    patterns = (*_GPU_DEVICES, *(_FABRIC_DEVICES if trusted else ()))
    for device in (each for pattern in patterns for each in Path("/dev").glob(pattern)):
        options += ["--dev-bind", str(device), str(device)]
    options += [word for name, value in variables.items() for word in ("--setenv", name, value)]
    return [_bwrap(), *_ISOLATED, *options, "--chdir", str(cwd), "--"]


@functools.cache
def _can_overlay(folder: Path) -> bool:
    """Overlays need bubblewrap 0.11, and a file system that the kernel lets this user overlay."""
    return _runs_with("--overlay-src", str(_real(folder)), "--tmp-overlay", str(_real(folder)))


def _runs_with(*options: str) -> bool:
    argv = [_bwrap(), *_ISOLATED, *options, "true"]
    return subprocess.run(argv, capture_output=True).returncode == 0


def _other_folders() -> list[Path]:
    with os.scandir("/") as entries:
        folders = (each for each in entries if each.is_dir(follow_symlinks=False))
        return [Path(each) for each in folders if not _SYSTEM.fullmatch(each.name)]


@functools.cache
def _make_gpu_devices() -> None:
    """CUDA makes /dev/nvidia-uvm on first use, by a setuid program that no sandbox may run."""
    if (program := shutil.which("nvidia-modprobe")) and not Path("/dev/nvidia-uvm").exists():
        subprocess.run([program, "--unified-memory", "-c", "0"], capture_output=True)


def _mounts(
    readable: Iterable[Path], writable: Iterable[Path], hidden: Iterable[Path]
) -> list[str]:
    """Mount from the root down, so that what is hidden stays so inside a folder that is shown."""
    wanted: dict[Path, str] = {}
    for option, paths in (("--ro-bind", readable), ("--bind", writable), (_HIDE, hidden)):
        for path in filter(os.path.exists, paths):
            wanted[_real(path)] = option
            if option != _HIDE and (written := Path(os.path.normpath(path))) != _real(path):
                wanted[written] = "--symlink"
    made = {Path("/"): "--ro-bind", SHARED_MEMORY: _HIDE}
    for path in made:
        wanted.pop(path, None)
    options: list[str] = []
    for path, option in sorted(wanted.items()):
        above = next(made[parent] for parent in path.parents if parent in made)
        if option == _HIDE and above != _HIDE and not path.is_dir():
            options += ["--ro-bind", os.devnull, str(path)]
        elif option == _HIDE and path.is_dir():
            options += [_HIDE, str(path)]
        elif option == "--bind" or (option != _HIDE and above == _HIDE):
            options += [option, str(_real(path)), str(path)]
        else:
            continue
        made[path] = option
    return options


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _bwrap() -> str:
    """Return bubblewrap's full path, since a run's packages could put another first on PATH."""
    return shutil.which("bwrap") or ""
