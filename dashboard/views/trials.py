"""One trial, and its files. What a worker uploaded is only ever text or a download."""

import io
import re
from datetime import timedelta
from pathlib import Path

from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.models import Run, Trial
from dashboard.views.guards import NotVisible, visible_projects
from perfci.metrics import METRICS
from perfci.wire.masking import Secrets
from perfci.wording.phrases import arm_label

LOG_NAME = "server.log"
# HTML escaping can turn one byte into six.
LOG_BYTES_SHOWN = 48 * 2**10
# Four times what a worker keeps.
MAX_LOG_BYTES_SERVED = 16 * 2**20
_SHORTEST_RETENTION = timedelta(days=1)
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@require_safe
def trial_page(request: HttpRequest, run: int, pk: int) -> HttpResponse:
    trial = _visible_trial(request, run, pk)
    result = trial.result
    context = {
        "project": trial.run.project,
        "run": trial.run,
        "sources": [trial.run],
        "trial": trial,
        "label": arm_label(trial.run.plan, result.arm),
        "metrics": {name: result.metrics[name] for name in METRICS if name in result.metrics},
        "files": {name: path.stat().st_size for name, path in trial.files().items()},
        "log": log_tail(trial, LOG_BYTES_SHOWN),
        "was_pruned": was_pruned(trial),
    }
    return render(request, "run/trial.html", context)


@require_safe
def trial_file(request: HttpRequest, run: int, pk: int, name: str) -> FileResponse:
    trial = _visible_trial(request, run, pk)
    path = trial.files().get(name)
    if path is None:
        raise Http404(f'This trial has no file "{name}".')
    if name.endswith(".log"):
        return log_response(trial.run, path)
    return FileResponse(
        path.open("rb"), content_type="application/octet-stream", as_attachment=True
    )


def log_response(run: Run, path: Path) -> FileResponse:
    with path.open("rb") as file:
        log = _masked(run, file.read(MAX_LOG_BYTES_SERVED))
    return FileResponse(io.BytesIO(log), content_type="text/plain; charset=utf-8")


def _masked(run: Run, log: bytes) -> bytes:
    """The log may be from a release whose workers masked only what had a secret's name."""
    secrets = Secrets()
    secrets.learn_plan(run.plan)
    return secrets.masked_bytes(log)


def log_tail(trial: Trial, most_bytes: int) -> str:
    try:
        with (trial.folder / LOG_NAME).open("rb") as file:
            skipped = max(0, file.seek(0, 2) - most_bytes)
            file.seek(skipped)
            text = _masked(trial.run, file.read()).decode(errors="replace")
    except FileNotFoundError:
        return ""
    return ("…" if skipped else "") + _TERMINAL_COLOURS.sub("", text)


def was_pruned(trial: Trial) -> bool:
    """Tell by its missing log. Its age cannot tell, since the retention period may change."""
    ended_at = trial.run.ended_at
    is_old = ended_at is not None and timezone.now() - ended_at > _SHORTEST_RETENTION
    return is_old and not (trial.folder / LOG_NAME).exists()


def _visible_trial(request: HttpRequest, run: int, pk: int) -> Trial:
    trials = Trial.objects.filter(pk=pk, run__pk=run, run__project__in=visible_projects(request))
    if trial := trials.select_related("run__project").first():
        return trial
    raise NotVisible(f"Run {run} has no trial {pk}.")
