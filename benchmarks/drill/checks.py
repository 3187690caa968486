"""The promises. Each check lists its breaches, from the record and the service's tables."""

import subprocess
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import psycopg

from benchmarks.drill import large_push
from benchmarks.drill.parts import command_line
from benchmarks.drill.record import Record
from benchmarks.drill.rig import Rig
from benchmarks.drill.side_projects import SideProject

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
            "SELECT run_id, coalesce(measured_in, attempt), round, arm, "
            "result_json->>'started_at' AS started_at FROM dashboard_trial"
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


def rounds_counted_twice(audit):
    """A run may count a round of any attempt, once. A point also counts comparisons."""
    made = {(run, attempt, round_) for run, attempt, round_, _ in audit.record.trials}
    query = """
        SELECT id, kind, commit_id, base_id, rounds, (verdict_json->>'rounds')::int AS judged,
        (SELECT max(jsonb_array_length(rounds)) FROM dashboard_point WHERE run_id = r.id) AS drawn,
        (
            SELECT array_agg(DISTINCT ARRAY[r.id, coalesce(measured_in, t.attempt), round])
            FROM dashboard_trial t WHERE run_id = r.id AND t.attempt = r.attempt
        ) AS places
        FROM dashboard_run r
    """
    runs = list(audit.rows(query))
    distinct = {run.id: len(made.intersection(map(tuple, run.places or []))) for run in runs}
    for run in runs:
        compared = sum(
            distinct[other.id]
            for other in runs
            if other.kind == "compare" and run.commit_id in (other.commit_id, other.base_id)
        )
        counted = max(run.rounds, run.judged or 0, (run.drawn or 0) - compared)
        if counted > distinct[run.id]:
            yield f"run {run.id} counts {counted} rounds, and a worker made {distinct[run.id]}"


def engines_left(audit):
    return [command_line(each) for box in audit.rig.boxes for each in box.engines()]


def runs_unended(audit):
    query = "SELECT id, state FROM dashboard_run WHERE state NOT IN ('done', 'failed', 'cancelled')"
    return [f"run {run.id} is {run.state}" for run in audit.rows(query)]


def commits_blamed(audit):
    """Every commit of toy builds and serves, so only a worker may be a run's reason to fail."""
    query = """
        SELECT r.id, failure_json FROM dashboard_run r JOIN dashboard_project p ON p.id = project_id
        WHERE name = 'toy' AND failure_json->>'stage' <> 'worker'
    """
    return [f"run {run.id}: {run.failure_json['reason']}" for run in audit.rows(query)]


def side_projects_amiss(audit):
    query = """
        SELECT name, state, failure_json, (
            SELECT json_agg(result_json) FROM dashboard_trial t
            WHERE run_id = r.id AND t.attempt = r.attempt
        ) AS trials
        FROM dashboard_run r JOIN dashboard_project p ON p.id = project_id
    """
    runs = {run.name: run for run in audit.rows(query)}
    for project in audit.record.side_projects:
        run = runs[project.name]
        mails = [subject for subject, _ in audit.record.mails if f"[{project.name}]" in subject]
        if not project.ended_well(run, mails):
            yield f"{project.name} is {run.state}: {(run.failure_json or {}).get('reason')}"


def polling_stopped(audit):
    query = "SELECT followed_sha, poll_error FROM dashboard_project WHERE name = 'polled'"
    [polled] = audit.rows(query)
    if polled.followed_sha != audit.record.tip:
        yield f"polling stands at {polled.followed_sha[:7]}: {polled.poll_error}"


def large_pushes_miscounted(audit):
    for runs, unlike in audit.record.large_pushes:
        if not runs == unlike == large_push.RUNS:
            yield f"{runs} runs, of which {unlike} differ, where {large_push.RUNS} are due"


def stops_unheeded(audit):
    return audit.record.unheeded


def mail_or_backups_lost(audit):
    return audit.record.losses


def green_while_stuck(audit):
    return [f"while run {run} was stuck" for run, seemed_well in audit.record.looks if seemed_well]


def _mail_ids(audit, sha):
    return {id_ for subject, id_ in audit.record.mails if f"since {sha[:7]}" in subject}


def _with_sql(statement):
    @contextmanager
    def plant(audit):
        with audit.database.transaction(force_rollback=True):
            audit.database.execute(statement)
            yield

    return plant


def _with_recorded(field, entry):
    @contextmanager
    def plant(audit):
        entries = getattr(audit.record, field)
        entries.append(entry)
        yield
        entries.pop()

    return plant


@contextmanager
def _with_an_engine(audit):
    folder = audit.rig.boxes[0].disk.path / "environments"
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=folder):
        yield


_FIRST = "WHERE id = (SELECT min(id) FROM dashboard_run WHERE project_id = 1)"
_COPY_TRIALS = (
    "INSERT INTO dashboard_trial (run_id, attempt, round, arm, result_json) "
    "SELECT run_id, attempt, round + 1000, arm, result_json FROM dashboard_trial LIMIT 1"
)

# Each check, and a breach to plant afterwards that it must notice.
CHECKS = {
    "accepted deliveries lost": (deliveries_lost, _with_sql("DELETE FROM dashboard_delivery")),
    "finished trials lost": (trials_lost, _with_sql("DELETE FROM dashboard_trial")),
    "alerts lost": (alerts_lost, _with_sql("DELETE FROM dashboard_alert")),
    "counted twice": (counted_twice, _with_sql(_COPY_TRIALS)),
    "rounds counted twice": (
        rounds_counted_twice,
        _with_sql(f"UPDATE dashboard_run SET rounds = rounds + 99 {_FIRST}"),
    ),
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
    "side projects that ended otherwise than promised": (
        side_projects_amiss,
        _with_recorded("side_projects", SideProject("toy", lambda run, mails: False)),
    ),
    "polling that stopped": (
        polling_stopped,
        _with_sql("UPDATE dashboard_project SET followed_sha = 'earlier'"),
    ),
    "large pushes miscounted": (large_pushes_miscounted, _with_recorded("large_pushes", (2, 1))),
    "stops that were not heeded": (stops_unheeded, _with_recorded("unheeded", "planted")),
    "mail or backups lost": (mail_or_backups_lost, _with_recorded("losses", "planted")),
    "green while work was stuck": (green_while_stuck, _with_recorded("looks", (0, True))),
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
