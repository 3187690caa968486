"""The promises. Each check lists its breaches, from the record and the service's tables."""

import subprocess
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import psycopg

from benchmarks.drill.parts import command_line
from benchmarks.drill.record import Record
from benchmarks.drill.rig import Rig

TRIAL_FILES = ("server.log", "samples.npz")


@dataclass(frozen=True)
class Audit:
    rig: Rig
    record: Record
    database: psycopg.Connection

    def rows(self, query):
        return self.database.execute(query).fetchall()

    def stored_trials(self):
        query = (
            "SELECT run_id, attempt, round, arm, result_json->>'started_at' FROM dashboard_trial"
        )
        return [(tuple(row[:4]), datetime.fromisoformat(row[4])) for row in self.rows(query)]

    def folder_of(self, run, attempt, round_, arm):
        return self.rig.disk.path / f"trials/{run // 1000:04d}/{run}/{attempt}-{round_}-{arm}"

    def track_runs(self):
        """How many each commit has."""
        query = (
            "SELECT sha FROM dashboard_run JOIN dashboard_commit c ON c.id = commit_id "
            "WHERE kind = 'track'"
        )
        return Counter(row.sha for row in self.rows(query))


def deliveries_lost(audit):
    query = "SELECT guid FROM dashboard_delivery WHERE state IN ('handled', 'ignored')"
    handled, tracked = {row.guid for row in audit.rows(query)}, audit.track_runs()
    for guid, commits in audit.record.deliveries.items():
        if guid not in handled or not all(tracked[sha] for sha in commits):
            yield f"delivery {guid}"


def trials_lost(audit):
    stored = set(audit.stored_trials())
    for key, started_at in audit.record.trials.items():
        files = [audit.folder_of(*key) / name for name in TRIAL_FILES]
        is_whole = (key, started_at) in stored and all(file.exists() for file in files)
        if not is_whole and key not in audit.record.cut_short:
            yield f"trial {key}"


def alerts_lost(audit):
    query = "SELECT sha FROM dashboard_alert JOIN dashboard_commit c ON c.id = culprit_id"
    blamed = {row.sha for row in audit.rows(query)}
    for sha in audit.record.culprits:
        if sha not in blamed or not _mail_ids(audit, sha):
            yield f"the alert for {sha[:7]}"


def counted_twice(audit):
    stored = Counter(started_at for _, started_at in audit.stored_trials())
    yield from (f"the trial of {at} is stored twice" for at, n in stored.items() if n > 1)
    yield from (f"{sha[:7]} is tracked twice" for sha, n in audit.track_runs().items() if n > 1)
    culprits = audit.record.culprits
    yield from (f"{sha[:7]} alerted twice" for sha in culprits if len(_mail_ids(audit, sha)) > 1)
    rounds = defaultdict(set)
    for run, attempt, round_, _ in audit.record.trials:
        rounds[run, attempt].add(round_)
    query = """
        SELECT r.id, attempt, greatest(
            r.rounds, (verdict_json->>'rounds')::int, max(jsonb_array_length(p.rounds))
        ) AS counted
        FROM dashboard_run r LEFT JOIN dashboard_point p ON p.run_id = r.id GROUP BY r.id
    """
    for run in audit.rows(query):
        if run.counted > len(rounds[run.id, run.attempt]):
            yield f"run {run.id} counts {run.counted} rounds, more than its last attempt made"


def engines_left(audit):
    return [command_line(each) for box in audit.rig.boxes for each in box.engines()]


def runs_unended(audit):
    query = "SELECT id, state FROM dashboard_run WHERE state NOT IN ('done', 'failed', 'cancelled')"
    return [f"run {run.id} is {run.state}" for run in audit.rows(query)]


def commits_blamed(audit):
    """Every commit here builds and serves, so only a worker may be a run's reason to fail."""
    query = "SELECT id, failure_json FROM dashboard_run WHERE failure_json->>'stage' <> 'worker'"
    return [f"run {run.id}: {run.failure_json['reason']}" for run in audit.rows(query)]


def _mail_ids(audit, sha):
    return {id_ for subject, id_ in audit.record.mails if f"since {sha[:7]}" in subject}


def _with_sql(statement):
    @contextmanager
    def plant(audit):
        with audit.database.transaction(force_rollback=True):
            audit.database.execute(statement)
            yield

    return plant


@contextmanager
def _with_an_engine(audit):
    folder = audit.rig.boxes[0].disk.path / "environments"
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=folder):
        yield


_FIRST = "WHERE id = (SELECT min(id) FROM dashboard_run)"
_COPY_TRIALS = (
    "INSERT INTO dashboard_trial (run_id, attempt, round, arm, result_json) "
    "SELECT run_id, attempt, round + 1000, arm, result_json FROM dashboard_trial LIMIT 1"
)

# Each check, and a breach to plant afterwards that it must notice.
CHECKS = {
    "accepted deliveries lost": (deliveries_lost, _with_sql("DELETE FROM dashboard_delivery")),
    "finished trials lost": (
        trials_lost,
        _with_sql("DELETE FROM dashboard_trial"),
    ),
    "alerts lost": (alerts_lost, _with_sql("DELETE FROM dashboard_alert")),
    "counted twice": (counted_twice, _with_sql(_COPY_TRIALS)),
    "engine processes left": (engines_left, _with_an_engine),
    "runs that never ended": (
        runs_unended,
        _with_sql(f"UPDATE dashboard_run SET state = 'running' {_FIRST}"),
    ),
    "sound commits blamed": (
        commits_blamed,
        _with_sql(
            """UPDATE dashboard_run SET failure_json = '{"stage": "build", "reason": ""}' """
            + _FIRST
        ),
    ),
}


def breaches(audit):
    return {name: list(check(audit)) for name, (check, _) in CHECKS.items()}


def blind_checks(audit):
    """Those that find nothing new once their breach is planted."""
    for name, (check, plant) in CHECKS.items():
        before = set(check(audit))
        with plant(audit):
            is_blind = set(check(audit)) <= before
        if is_blind:
            yield name
