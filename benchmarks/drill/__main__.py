"""Inject faults into a working service, then check that nothing was lost. Exits 1 on a breach."""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg

from benchmarks.drill.badges import BadgeWatch
from benchmarks.drill.checks import Audit, blind_checks, breaches
from benchmarks.drill.disks import enter_mount_namespace
from benchmarks.drill.faults import KINDS, Faults
from benchmarks.drill.record import record_of
from benchmarks.drill.rig import running_rig
from benchmarks.drill.traffic import Traffic

SETTLE_S = 240

_WORK_LEFT = """SELECT
    (SELECT count(*) FROM dashboard_delivery WHERE state = 'waiting')
    + (SELECT count(*) FROM dashboard_run WHERE ended_at ISNULL OR needs_follow_up)
    + (SELECT count(*) FROM dashboard_outbox WHERE sent_at ISNULL)
    + (SELECT count(*) FROM dashboard_investigation WHERE retry_at NOTNULL)
    + (SELECT count(*) FROM dashboard_project WHERE name = 'polled' AND followed_sha <> %s)
    + (SELECT count(*) FROM dashboard_run r WHERE failure_json->>'cause' = 'time-limit'
        AND NOT EXISTS (SELECT 1 FROM dashboard_outbox o WHERE o.project_id = r.project_id))
"""


def is_settled(rig, traffic):
    if not traffic.send_unsent() or any(rig.disk.path.glob("deliveries/*.json")):
        return False
    with suppress(psycopg.Error), rig.database() as database:
        work_left = database.execute(_WORK_LEFT, [traffic.commits[-1]]).fetchone()[0]
        return not (work_left or any(box.spooled() or box.engines() for box in rig.boxes))
    return False


def wait_until_settled(rig, traffic):
    """What is still undone after SETTLE_S is for the checks to find."""
    until, calm_looks = time.monotonic() + SETTLE_S, 0
    while calm_looks < 3 and time.monotonic() < until:
        calm_looks = calm_looks + 1 if is_settled(rig, traffic) else 0
        time.sleep(0.5)


def describe(audit, faults, traffic):
    record = audit.record
    print("faults:", ", ".join(f"{name} {faults.injected[name]}" for name in KINDS))
    print(f"  of those on a worker's host, {faults.mid_run} came in mid-run")
    print(
        f"deliveries: {len(record.deliveries)} accepted, of {len(traffic.commits) - 1} commits; "
        f"{traffic.refusals} tries were not"
    )
    query = "SELECT state, count(*) AS n, sum(attempt) AS tries FROM dashboard_run GROUP BY 1"
    runs = audit.rows(f"{query} ORDER BY 1")
    by_state = ", ".join(f"{row.n} {row.state}" for row in runs)
    print(f"runs: {by_state}, in {sum(row.tries for row in runs)} attempts")
    for run in audit.rows("SELECT id, kind, failure_json FROM dashboard_run WHERE state='failed'"):
        print(f"  {run.kind} run {run.id}: {run.failure_json['reason'][:160]}")
    print(
        f"trials: {len(record.trials) - len(record.cut_short)} finished, and "
        f"{len(record.cut_short)} killed while being written down"
    )
    [resumed] = audit.rows("SELECT count(measured_in) AS n FROM dashboard_trial")
    print(f"  {resumed.n} were kept from an interrupted attempt")
    print(f"badges: {len(record.looks)} looks while a run was stuck")
    print(
        f"alerts: {audit.rows('SELECT count(*) AS n FROM dashboard_alert')[0].n}, for "
        f"{len(record.culprits)} slow commits; {len(record.mails) - len(set(record.mails))} mails "
        "came a second time, with the same Message-ID"
    )


def drill(count, kinds, seed, folder, logs):
    """True if every promise held."""
    began = time.monotonic()
    # So that a short drill has one slow commit to pursue, and no more.
    most_commits = max(8, count // 3)
    with (
        running_rig(folder, logs) as rig,
        closing(Traffic(rig, seed, most_commits)) as traffic,
        closing(BadgeWatch(rig)) as badges,
    ):
        faults = Faults(rig, traffic, seed)
        faults.inject(count, kinds)
        traffic.close()
        calm_at = time.monotonic()
        wait_until_settled(rig, traffic)
        print(
            f"seed {seed}: {faults.injected.total()} faults in {calm_at - began:.0f} s, and "
            f"{time.monotonic() - calm_at:.0f} s to settle; load average {os.getloadavg()[1]:.1f}"
        )
        with rig.database() as database:
            audit = Audit(rig, record_of(rig, traffic, faults, badges), database)
            describe(audit, faults, traffic)
            found, blind = breaches(audit), list(blind_checks(audit))
    for name, each in found.items():
        print(f"{name}: {len(each)}", *each[:10], sep="\n  ")
    print(f"checks that missed a planted breach: {len(blind)}", *blind, sep="\n  ")
    return not (blind or any(found.values()))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.drill", description=__doc__)
    parser.add_argument("--faults", type=int, help="default: each kind once")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these; repeatable")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, help="a folder in which to keep every part's logs")
    given = parser.parse_args()
    kinds = given.kind or list(KINDS)
    count = len(kinds) if given.faults is None else given.faults
    if count < 1:
        parser.error("--faults: give 1 or more.")
    enter_mount_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="perfci-drill-") as scratch:
        folder = Path(scratch).resolve()
        logs = given.logs or folder / "logs"
        logs.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if drill(count, kinds, given.seed, folder, logs) else 1)


if __name__ == "__main__":
    main()
