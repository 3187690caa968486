"""How much workers may store for one run, however many uploads and attempts they spread it over.

Leases and results have no limit, so that a run can always end.
"""

import os
from contextlib import suppress

from django.db.models import Sum, TextField
from django.db.models.functions import Cast, Length
from django.http import HttpRequest
from ninja.errors import HttpError

from dashboard.models import Run

# The longest run has 2,400 trials, each with a log of up to 4 MiB and two small arrays.
MAX_FILES = 20_000
MAX_FILES_BYTES = 16 * 2**30
MAX_TRIALS_BYTES = 256 * 2**20
MAX_LOCKS = 1000


def require_room_for_file(run: Run, request: HttpRequest) -> None:
    sizes = [_declared_bytes(request)]
    for folder, _, names in os.walk(run.folder):
        for name in names:
            # Another upload may just have renamed its temporary file.
            with suppress(FileNotFoundError):
                sizes.append(os.lstat(f"{folder}/{name}").st_size)
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_FILES_BYTES:
        raise _over(f"{MAX_FILES:,} files of {MAX_FILES_BYTES // 2**30} GiB together")


def require_room_for_trial(run: Run, request: HttpRequest) -> None:
    stored = run.trials.aggregate(size=Sum(Length(Cast("result_json", TextField())), default=0))
    if stored["size"] + _declared_bytes(request) > MAX_TRIALS_BYTES:
        raise _over(f"{MAX_TRIALS_BYTES // 2**20} MiB of trials")


def require_room_for_lock(run: Run) -> None:
    locks = run.project.locks
    if run.started_at and locks.filter(created_at__gte=run.started_at).count() >= MAX_LOCKS:
        raise _over(f"{MAX_LOCKS:,} locks")


def _declared_bytes(request: HttpRequest) -> int:
    length = request.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else 0


def _over(limit: str) -> HttpError:
    return HttpError(413, f"a run may store {limit} at most")
