"""Walk the trials' files a group at a time, while others add and remove them."""

from collections.abc import Iterator
from pathlib import Path

from perfci.system.home import home_dir


def numbered(folder: Path) -> dict[int, Path]:
    """The groups in `trials/`, or the runs in a group, in order."""
    found = (each for each in folder.glob("[0-9]*") if each.name.isdecimal())
    return dict(sorted((int(each.name), each) for each in found))


def run_folders() -> Iterator[tuple[int, Path]]:
    for group in numbered(home_dir("trials")).values():
        yield from numbered(group).items()
