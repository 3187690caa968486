"""Look at a project's badge, and at the service's health, whenever its work is stuck."""

import threading
from contextlib import suppress

import httpx
import psycopg

_STUCK = """
    SELECT name, r.id, follow_up_error NOTNULL AS is_unjudged
    FROM dashboard_run r JOIN dashboard_project p ON p.id = project_id
    WHERE follow_up_error NOTNULL OR waiting_since NOTNULL
"""


class BadgeWatch:
    def __init__(self, rig):
        self._rig, self._over = rig, threading.Event()
        # What was shown, each time that a run was stuck both before and after the look.
        self.looks = []
        self._thread = threading.Thread(target=self._go_on, daemon=True)
        self._thread.start()

    def close(self):
        self._over.set()
        self._thread.join()

    def _go_on(self):
        while not self._over.wait(1.5):
            with suppress(psycopg.Error, httpx.HTTPError), self._rig.database() as database:
                for run in {row.name: row for row in database.execute(_STUCK)}.values():
                    self._look(database, run)

    def _look(self, database, run):
        http = self._rig.service.http
        badge = http.get(f"/projects/{run.name}/badge.svg").raise_for_status().text
        is_healthy = run.is_unjudged and http.get("/healthz").is_success
        if run in database.execute(_STUCK).fetchall():
            self.looks.append((run.id, "no regressions" in badge or is_healthy))
