"""Backups as names and bytes, packed and unpacked by Python's tarfile and not by perfci."""

import io
import tarfile
from pathlib import Path

SNAPSHOTS = sorted((Path(__file__).parents[2] / "fixtures" / "snapshots").glob("*/"))
MANIFEST = "perfci-backup.json"


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def packed(files, *headers):
    """`headers` are further members with no content, such as links."""
    with tarfile.open(None, "w:gz", file := io.BytesIO(), compresslevel=1) as archive:
        for name in sorted(files, key=lambda name: name != MANIFEST):
            header = tarfile.TarInfo(name)
            header.size = len(files[name])
            archive.addfile(header, io.BytesIO(files[name]))
        for header in headers:
            archive.addfile(header)
    return file.getvalue()


def unpacked(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}
