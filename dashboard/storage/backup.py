"""Write one archive of all that cannot be made again, without holding the service up."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import IO

from django.db import connection
from django.db.models import Max
from django.utils import timezone

from dashboard.storage import archive, rows, schema
from dashboard.storage.mirrors import add_mirrors
from dashboard.storage.staging import FILE_NAMES
from dashboard.storage.trial_folders import run_folders
from perfci.errors import BadInput
from perfci.system.atomic_write import sync_folder
from perfci.system.home import home_dir

# Django's transactions would take SQLite's write lock, and see PostgreSQL's later commits.
_BEGIN_SNAPSHOT = {
    "sqlite": "BEGIN DEFERRED",
    "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
}


def back_up(path: Path) -> None:
    """The database is taken as it is: a backup before an upgrade must not be the upgrade."""
    home, migration = home_dir(), schema.migration_reached()
    if migration is None:
        raise BadInput(
            f"there is nothing to back up in {connection.settings_dict['NAME']}. Run this on the "
            "service's host, with its PERFCI_HOME and PERFCI_DATABASE_URL."
        )
    manifest = archive.Manifest(
        format=archive.FORMAT,
        release=version("perfci"),
        migration=migration,
        made_at=timezone.now(),
    )
    with _replacing(path) as file, archive.Writer(file, manifest) as writer:
        # The order keeps it consistent. A delivery leaves the spool only once it is a row, and a
        # row is written only after the files and commits that it names.
        _add_files(writer, home, [home / "secret-key", *sorted(home.glob("deliveries/*.json"))])
        last_run = _add_rows(writer, migration)
        for run, folder in run_folders():
            if run <= last_run:
                _add_files(writer, home, sorted(folder.glob("*/*")))
        add_mirrors(writer)


def _add_rows(writer: archive.Writer, migration: str) -> int:
    """Return the id of the last run among them."""
    tables = schema.tables_at(migration)
    with connection.cursor() as cursor:
        cursor.execute(_BEGIN_SNAPSHOT[connection.vendor])
        try:
            if schema.migration_reached() != migration:
                raise BadInput("the database was upgraded just now. Back up again.")
            for table, model in tables.items():
                for number, part in enumerate(rows.parts_of(model)):
                    writer.add(f"rows/{table}.{number}.jsonl", io.BytesIO(part))
            return tables["dashboard_run"]._base_manager.aggregate(last=Max("pk"))["last"] or 0
        finally:
            cursor.execute("ROLLBACK")


def _add_files(writer: archive.Writer, home: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        name = path.relative_to(home).as_posix()
        if FILE_NAMES.fullmatch(name):
            # It may have been pruned, or taken from the spool, since it was listed.
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                writer.add(name, file)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and only its owner can read it."""
    if path.exists() and not _may_replace(path):
        raise BadInput(f"{path}: exists, and is not a perfci backup. Choose another name.")
    path = path.resolve()
    try:
        handle, draft = tempfile.mkstemp(prefix=".perfci-backup-", dir=path.parent)
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}. Check its folder.") from error
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            archive.read_archive(file)
        except archive.Unreadable:
            # As mktemp leaves it.
            return not path.stat().st_size
    return True
