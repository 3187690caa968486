"""Read files that arrive over HTTP."""

from collections.abc import Sequence

from django.core.files.uploadedfile import UploadedFile

from perfci.errors import BadInput
from perfci.formats.placing import Place, placed
from perfci.formats.reader import MAX_BYTES, read_results
from perfci.formats.result import Result, within_limits
from perfci.system.text_files import decode_text


def read_uploads(files: Sequence[UploadedFile], place: Place, columns: str) -> list[Result]:
    if not files:
        raise BadInput("Choose at least one file.")
    if sum(file.size or 0 for file in files) > MAX_BYTES:
        raise BadInput(f"One upload takes {MAX_BYTES // 2**20} MiB. Send these files in parts.")
    return placed(within_limits(each for file in files for each in _read(file, columns)), place)


def _read(file: UploadedFile, columns: str) -> list[Result]:
    name = file.name or "upload"
    return read_results(decode_text(file.read(), name), name, columns, blank_rows=True)
