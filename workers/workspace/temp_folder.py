"""A run's folders outside PERFCI_HOME: its TMPDIR, and its sandboxes' shared memory."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The paths of engines' sockets have a limit on length, so TMPDIR is here.
ROOT = Path("/tmp")
# This file is locked while the run lasts. It also marks the folder as perfci's.
_MARK = ".perfci-run"


@contextmanager
def temp_folder(path: Path | None = None, root: Path | None = None) -> Iterator[Path]:
    root = root or ROOT
    _remove_abandoned(root)
    path = path or Path(tempfile.mkdtemp(prefix="perfci", dir=root))
    path.mkdir(mode=0o700, exist_ok=True)
    try:
        with tempfile.NamedTemporaryFile(dir=path, delete=False) as mark:
            fcntl.flock(mark, fcntl.LOCK_SH)
            # Only once it is locked may another run see it.
            Path(mark.name).replace(path / _MARK)
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(root: Path) -> None:
    """Remove the folders of killed workers, which may hold gigabytes of Ray's logs."""
    for folder in root.glob("perfci" + "?" * 8):
        with suppress(OSError):
            mark = os.open(folder / _MARK, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(mark)
