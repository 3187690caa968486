"""Run code under bubblewrap: the system read-only, and users' and perfci's files out of sight."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from perfci.errors import BadInput
from perfci.system.home import home_dir

_ISOLATED = (
    *("--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
# Nothing in these is ever shown. /run holds the sockets of Docker and databases.
SEALED = (Path("/run"), Path("/etc/perfci"))
_HIDDEN = ("/home", "/root", "/tmp", "/var/tmp", "/var/lib/perfci")
_GPU_DEVICES = ("nvidia*", "kfd", "dri")
_HIDE = "--tmpfs"


@functools.cache
def sandbox_available() -> bool:
    """Installed is not enough: many containers forbid the namespaces that it needs."""
    return bool(_bwrap()) and (
        subprocess.run([_bwrap(), *_ISOLATED, "true"], capture_output=True).returncode == 0
    )


def sandboxes_all_code() -> bool:
    setting = os.environ.get("PERFCI_SANDBOX", "").strip().lower() or "untrusted"
    if setting not in ("all", "untrusted"):
        raise BadInput(f'PERFCI_SANDBOX must be "all" or "untrusted", not "{setting}".')
    if setting == "all" and not sandbox_available():
        raise BadInput(
            "PERFCI_SANDBOX is all, but bubblewrap cannot run here. Install it, and let this user "
            "make user namespaces."
        )
    return setting == "all"


def may_be_read(path: Path) -> bool:
    """Of PERFCI_HOME, only caches. One that starts with a dot is there if it is also HOME."""
    real, home = _real(path), _real(home_dir())
    if real.is_relative_to(home):
        top = "".join(real.relative_to(home).parts[:1])
        return top in ("environments", "mirrors", "pythons", "uv", ".cache", ".config", ".local")
    is_plain = os.path.isdir(real) or os.path.isfile(real)  # noqa: PTH112, PTH113
    return is_plain and not any(real.is_relative_to(_real(folder)) for folder in SEALED)


def sandboxed(
    argv: Sequence[str],
    *,
    cwd: Path,
    readable: Iterable[Path],
    writable: Iterable[Path],
    hidden: Iterable[Path],
    variables: Mapping[str, str],
) -> list[str]:
    """`variables` are set inside alone. They are in the command line, so give it no secret."""
    key = os.environ.get("PERFCI_GITHUB_APP_KEY_FILE", "").strip()
    hidden = [*hidden, *SEALED, *map(Path, _HIDDEN), Path.home(), home_dir()]
    hidden += [Path(key).expanduser()] if key else []
    options = _mounts([*readable, Path("/etc/resolv.conf")], writable, hidden)
    for device in (each for pattern in _GPU_DEVICES for each in Path("/dev").glob(pattern)):
        options += ["--dev-bind", str(device), str(device)]
    options += [word for name, value in variables.items() for word in ("--setenv", name, value)]
    return [_bwrap(), *_ISOLATED, *options, "--chdir", str(cwd), "--", *argv]


def _mounts(
    readable: Iterable[Path], writable: Iterable[Path], hidden: Iterable[Path]
) -> list[str]:
    """From the root down, so that what is hidden stays so inside a folder that is shown."""
    wanted: dict[Path, str] = {}
    for option, paths in (("--ro-bind", readable), ("--bind", writable), (_HIDE, hidden)):
        for path in filter(os.path.exists, paths):
            wanted[_real(path)] = option
            if option != _HIDE and (written := Path(os.path.normpath(path))) != _real(path):
                wanted[written] = "--symlink"
    wanted.pop(Path("/"), None)
    made = {Path("/"): "--ro-bind"}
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
    """By its full path: a run's own PATH starts with a folder that its packages install into."""
    return shutil.which("bwrap") or ""
