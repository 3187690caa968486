"""How much workers may store for one run, however many uploads and attempts they spread it over."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django.db.models import Sum, TextField
from django.db.models.functions import Cast, Length
from django.http import HttpRequest
from ninja.errors import HttpError

from dashboard.models import Run, Trial

# The longest run has 2,400 trials, each with a log of up to 4 MiB and two small arrays.
MAX_FILES = 20_000
MAX_FILES_BYTES = 16 * 2**30
MAX_TRIALS_BYTES = 256 * 2**20
MAX_LOCKS = 1000


def within_allowance(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse an upload past its limit. Leases and results have none, so a run can always end."""
    exceeded_limit = _LIMIT_CHECKS.get(operation.__name__)
    if exceeded_limit is None:
        return operation

    @wraps(operation)
    def limited(request: HttpRequest, **given: Any) -> Any:
        run = Run.objects.only("project", "started_at").filter(pk=given["at"].run).first()
        length = request.headers.get("Content-Length", "")
        if run and (limit := exceeded_limit(run, int(length) if length.isdecimal() else 0)):
            raise HttpError(413, f"a run may store {limit} at most")
        return operation(request, **given)

    return limited


def _files(run: Run, more_bytes: int) -> str | None:
    sizes = [more_bytes]
    for folder, _, names in os.walk(Trial(run=run).folder.parent):
        for name in names:
            # Another upload may just have renamed its temporary file.
            with suppress(FileNotFoundError):
                sizes.append(os.lstat(f"{folder}/{name}").st_size)
    is_over = len(sizes) > MAX_FILES or sum(sizes) > MAX_FILES_BYTES
    return f"{MAX_FILES:,} files of {MAX_FILES_BYTES // 2**30} GiB together" if is_over else None


def _trials(run: Run, more_bytes: int) -> str | None:
    stored = run.trials.aggregate(size=Sum(Length(Cast("result_json", TextField())), default=0))
    is_over = stored["size"] + more_bytes > MAX_TRIALS_BYTES
    return f"{MAX_TRIALS_BYTES // 2**20} MiB of trials" if is_over else None


def _locks(run: Run, more_bytes: int) -> str | None:
    count = run.started_at and run.project.locks.filter(created_at__gte=run.started_at).count()
    return f"{MAX_LOCKS:,} locks" if (count or 0) >= MAX_LOCKS else None


_LIMIT_CHECKS = {"put_file": _files, "put_trial": _trials, "put_lock": _locks}
