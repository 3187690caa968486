"""Write one archive of all that cannot be made again, without holding the service up."""

import contextlib
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO

from django.db import OperationalError, connection
from django.db.models import Max
from django.utils import timezone

from dashboard.bootstrap import refuse_stale_database
from dashboard.storage import archive, rows
from dashboard.storage.mirrors import add_mirrors
from dashboard.storage.staging import FILE_NAMES
from perfci.errors import BadInput, PerfciError
from perfci.system.atomic_write import NO_ROOM, sync_folder
from perfci.system.git import Mirror
from perfci.system.home import home_dir, run_folders

# Django's transactions would take SQLite's write lock, and see PostgreSQL's later commits.
_BEGIN_SNAPSHOT = {
    "sqlite": "BEGIN DEFERRED",
    "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
}
# A service is identified by the exact times at which these rows were made. The times survive a
# restore, and every release's backups hold them.
_MADE_AT = {
    "dashboard_project": "created_at",
    "dashboard_token": "created_at",
    "dashboard_user": "date_joined",
}


def back_up(path: Path) -> None:
    """Back the database up without migrating it, since the backup may precede an upgrade."""
    _connect_even_on_a_full_disk()
    home, migration = home_dir(), rows.migration_reached()
    if migration is None:
        raise BadInput(
            f"there is nothing to back up in {connection.settings_dict['NAME']}. Run this on the "
            "service's host, with its PERFCI_HOME and PERFCI_DATABASE_URL."
        )
    refuse_stale_database()
    if path.exists():
        _refuse_to_replace_another(path, migration)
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
        add_mirrors(writer, path.resolve().parent)


def _connect_even_on_a_full_disk() -> None:
    """With the service stopped, SQLite must create its WAL index, unless in exclusive mode."""
    try:
        connection.ensure_connection()
        connection.introspection.table_names()
    except OperationalError:
        if connection.vendor != "sqlite":
            raise
        connection.close()
        connection.settings_dict["OPTIONS"]["init_command"] = "PRAGMA locking_mode=EXCLUSIVE"


def _add_rows(writer: archive.Writer, migration: str) -> int:
    """Add every table from one snapshot, and return the id of the last run in it."""
    tables = rows.tables_at(migration)
    with connection.cursor() as cursor:
        cursor.execute(_BEGIN_SNAPSHOT[connection.vendor])
        try:
            if rows.migration_reached() != migration:
                raise BadInput("the database was upgraded just now. Back up again.")
            # The tables that identify the service go first, so the next backup finds them quickly.
            for table, model in sorted(tables.items(), key=lambda each: each[0] not in _MADE_AT):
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
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise PerfciError(
            f"cannot write in {path.parent}: {error.strerror}. Make room, or back up elsewhere."
        ) from error
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def _refuse_to_replace_another(path: Path, migration: str) -> None:
    """Only an earlier backup of this service is replaced, or an empty file such as mktemp's."""
    foreign = BadInput(f"{path}: exists, and is not a perfci backup. Choose another name.")
    if not path.is_file():
        raise foreign
    if not path.stat().st_size:
        return
    tables = rows.tables_at(migration)
    ours = {
        made_at
        for table, column in _MADE_AT.items()
        for made_at in tables[table]._base_manager.values_list(column, flat=True)
    }
    with path.open("rb") as file:
        try:
            is_same_database = _shares_rows(archive.read_archive(file)[1], ours)
        except (archive.Unreadable, ValueError, TypeError, LookupError):
            raise foreign from None
    suites = tables["dashboard_project"]._base_manager.values_list("suite_json", flat=True)
    has_mirror = [Mirror(suite["project"]["repo"]).path.exists() for suite in suites]
    if not is_same_database or (has_mirror and not any(has_mirror)):
        raise BadInput(
            f"{path}: is the backup of another service than the one in {home_dir()}, so it is not "
            "replaced. Check PERFCI_HOME and PERFCI_DATABASE_URL, or choose another name."
        )


def _shares_rows(members: Iterable[archive.Member], ours: set[datetime]) -> bool:
    """Tell whether a backup holds a project, token or account of ours, or none at all."""
    is_empty = True
    for member in members:
        if column := _MADE_AT.get(member.name.removeprefix("rows/").partition(".")[0]):
            heading, *lines = map(json.loads, member.read(rows.MAX_PART_BYTES).splitlines())
            at, is_empty = heading.index(column), False
            if any(datetime.fromisoformat(line[at]) in ours for line in lines):
                return True
    return is_empty
