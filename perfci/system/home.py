"""Where all state lives."""

import os
from pathlib import Path

import platformdirs

from perfci.errors import BadInput
from perfci.system.atomic_write import NO_ROOM


def home_path() -> Path:
    """PERFCI_HOME, which need not exist."""
    root = Path(os.environ.get("PERFCI_HOME") or platformdirs.user_data_dir("perfci"))
    return root.expanduser().absolute()


def home_dir(*parts: str) -> Path:
    """Return a folder under PERFCI_HOME, creating it if need be."""
    folder = home_path().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in NO_ROOM:
            # No fault of the caller's, and the same call may succeed later.
            raise
        raise BadInput(
            f"cannot create {folder}: {error.strerror}. Set PERFCI_HOME to a writable folder."
        ) from error
    return folder
