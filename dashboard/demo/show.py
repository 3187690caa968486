"""Add the demo's project as a user would, and watch the queue work through it.

Import this only once the service runs, since it imports models.
"""

import os
import sys
import threading
import webbrowser

import click
from django.db.models import Q

from dashboard.actions.projects import save_project
from dashboard.api.shapes import AlertOut
from dashboard.demo.repository import COUNTED, TIMED, build_demo
from dashboard.models import Project, Run
from dashboard.scheduling.tracking import track
from dashboard.server.up import Service
from perfci.errors import PerfciError
from perfci.system.home import home_dir
from perfci.system.valgrind import can_count


def fill_dashboard(service: Service, *, open_browser: bool) -> list[AlertOut]:
    suite = build_demo(home_dir("demo"), _metrics_for_this_host())
    project, _ = save_project(suite.read_text(), str(suite), suite.parent)
    track(project, "..", retry=True)
    page = service.url + project.get_absolute_url()
    click.echo(f"Measuring the demo's commits. Watch at {page}", err=True)
    # With no screen, Python would start a text browser in this very terminal.
    has_screen = any(name in os.environ for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    if open_browser and (has_screen or sys.platform == "darwin"):
        threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()
    _watch(service, project)
    return [AlertOut.from_orm(alert) for alert in project.alerts.order_by("-id")]


def _metrics_for_this_host() -> tuple[str, ...]:
    """On a busy host, timed rounds would be void and repeated for as long as it stays busy."""
    if not can_count():
        return TIMED
    is_busy = os.getloadavg()[0] >= (os.cpu_count() or 1)
    return COUNTED if is_busy else (*TIMED, *COUNTED)


def _watch(service: Service, project: Project) -> None:
    printed: set[int] = set()
    unsettled = project.runs.filter(Q(ended_at=None) | Q(needs_follow_up=True))
    while True:
        is_settled = not unsettled.all().exists()
        for run in project.runs.exclude(ended_at=None).exclude(pk__in=printed).order_by("ended_at"):
            printed.add(run.pk)
            click.echo(_line(run), err=True)
        if is_settled:
            break
        if not service.wait(0.5):
            raise KeyboardInterrupt
    if not project.runs.filter(state="done").exists():
        raise PerfciError("no run of the demo could measure anything; their reasons are above.")


def _line(run: Run) -> str:
    against = f" against {run.base.short_sha}" if run.base else ""
    ending = run.outcome if run.kind == "compare" and run.outcome else run.state
    reason = f": {run.failure.reason}" if run.failure else ""
    return f"  {run.kind:7} {run.commit.short_sha}{against}  {run.commit.subject}: {ending}{reason}"
