"""Prometheus metrics. Each scrape reads them from the database, so all web processes agree."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from django.db import Error
from django.db.models import Count, Min, QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from dashboard.models import Alert, Delivery, Notice, Outbox, Project, Run, Worker
from dashboard.summaries.fleet import WorkerStatus
from dashboard.summaries.problems import why_unhealthy
from dashboard.views.guards import has_read_token, is_insider, token_of, visible_projects
from perfci.system.home import home_dir

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_WORKER_STATES = ("running", "idle", "draining", "drained", "absent")


@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """A visitor gets health and the public projects, as on the pages."""
    try:
        may_read = has_read_token(request)
        if "Authorization" in request.headers and not may_read:
            # Silently serving a visitor's few metrics would make the service look healthy.
            remedy = "Use a token from `perfci token create NAME --scope read`.\n"
            challenge = {"WWW-Authenticate": "Bearer"}
            status = 403 if token_of(request) else 401
            return HttpResponse(remedy, _TEXT, status=status, headers=challenge)
        scrape = _Scrape(visible_projects(request), may_read or is_insider(request))
        return HttpResponse(generate_latest(scrape), _TEXT)
    except Error:
        return HttpResponse("The database does not answer.\n", _TEXT, status=503)


class _Scrape(Collector):
    def __init__(self, projects: QuerySet[Project], is_insider: bool) -> None:
        self._projects, self._is_insider = projects, is_insider

    def collect(self) -> Iterator[Metric]:
        is_healthy = why_unhealthy() is None
        yield _family("healthy", "1 while /healthz answers 200.", "", {(): is_healthy})
        yield from _of_projects(self._projects)
        if self._is_insider:
            yield from _of_the_service()


def _of_projects(projects: QuerySet[Project]) -> Iterator[Metric]:
    names = list(projects.values_list("name", flat=True))
    runs = Run.objects.filter(project__in=projects)
    for name, rows, states in (
        ("runs", runs, Run.State.values),
        ("alerts", Alert.objects.filter(project__in=projects), Alert.State.values),
    ):
        counted = _by(rows, Count("pk"), "project__name", "state")
        zeros = dict.fromkeys(product(names, states), 0)
        yield _family(name, f"Stored {name}, by state.", "project state", zeros | counted)

    none = dict.fromkeys(product(names), 0.0)
    oldest = _by(runs.filter(state=Run.State.QUEUED), Min("queued_at"), "project__name")
    waits = {key: (timezone.now() - since).total_seconds() for key, since in oldest.items()}
    yield _family("queue_wait_seconds", "Age of the oldest queued run.", "project", none | waits)
    for name, about, field in (
        ("gpu_seconds_total", "Time held, times GPUs held, by attempts that ended.", "gpu_s"),
        ("lost_leases_total", "Attempts whose worker went silent.", "lost_leases"),
    ):
        yield _family(name, about, "project", none | _by(runs, Sum(field), "project__name"))


def _of_the_service() -> Iterator[Metric]:
    held = Run.objects.filter(state=Run.State.RUNNING).only("worker")
    run_of = {run.worker_id: run for run in held}
    workers = Worker.expected()
    states = Counter(WorkerStatus(worker, run_of.get(worker.pk)).state for worker in workers)
    yield _family(
        "workers", "Workers, by state.", "state", {(s,): states[s] for s in _WORKER_STATES}
    )

    unsent = _by(Outbox.objects.filter(sent_at=None), Count("pk"), "channel")
    zeros = dict.fromkeys(product(Outbox.Channel.values), 0)
    yield _family("outbox_unsent", "Messages that have yet to leave.", "channel", zeros | unsent)
    waiting = Delivery.objects.filter(state=Delivery.State.WAITING).count()
    notices = Notice.unresolved().count()
    for name, about, value in (
        ("deliveries_waiting", "GitHub events that have yet to be handled.", waiting),
        ("notices", "Problems that were announced and have not cleared.", notices),
        ("disk_free_bytes", "Room under PERFCI_HOME.", shutil.disk_usage(home_dir()).free),
    ):
        yield _family(name, about, "", {(): value})


def _by(rows: QuerySet[Any], aggregate: Any, *fields: str) -> dict[tuple[str, ...], Any]:
    grouped = rows.order_by().values(*fields).annotate(figure=aggregate)
    return {tuple(row[field] for field in fields): row["figure"] for row in grouped}


def _family(name: str, about: str, labels: str, values: Mapping[Any, float]) -> Metric:
    stem = name.removesuffix("_total")
    family = Metric(f"perfci_{stem}", about, "gauge" if stem == name else "counter")
    for key, value in values.items():
        family.add_sample(f"perfci_{name}", dict(zip(labels.split(), key, strict=True)), value)
    return family
