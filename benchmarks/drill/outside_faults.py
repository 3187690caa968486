"""Faults in what perfci depends on. Each takes the drill's Faults and a chance of its own."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress

import httpx
import psycopg

from benchmarks.drill import side_projects
from benchmarks.drill.large_push import push_many_commits
from benchmarks.drill.rig import CAN_DROP_SIGNALS, SERVICE_REMOTE_TIMEOUT_S, WORKER_UP, patiently
from benchmarks.drill.side_projects import SERVE
from tests.support.packages import write_wheel
from workers.workspace.sandbox import sandbox_available

# Under the minute after which a worker gives a silent remote up by itself. It allows for other
# faults that keep a cancellation from the worker meanwhile.
LET_GO_WITHIN_S = 40

_TWO_INDEXES = """install = ["{package}"]
env = {{ UV_DEFAULT_INDEX = "http://{index}/1.0", UV_HTTP_RETRIES = "0" }}

[targets.other]
extends = "toy"
env = {{ UV_DEFAULT_INDEX = "http://{index}/2.0", UV_HTTP_RETRIES = "0" }}
"""
_OWN_HUB = """
[targets.toy.env]
HF_ENDPOINT = "http://{hub}"
HF_HOME = "{cache}"
HF_HUB_CACHE = "{cache}/hub"
HF_HUB_OFFLINE = "0"
PYTHONPATH = "{engine}"
"""
# A backup knows its service by when rows were made, which no change of the clock rewrites. So the
# tokens keep that time, on which nothing is scheduled.
_MOMENTS = """
    SELECT table_name, array_agg(column_name::text) AS columns FROM information_schema.columns
    WHERE table_name LIKE 'dashboard%' AND data_type = 'timestamp with time zone'
    AND column_name <> 'committed_at'
    AND (table_name, column_name) <> ('dashboard_token', 'created_at')
    GROUP BY 1 ORDER BY table_name = 'dashboard_heartbeat'
"""


def silence_polled_remote(faults, chance):
    """Until the service has reported it."""
    remote, began = faults.rig.outside.polled_remote, time.monotonic()
    reported = "SELECT 1 FROM dashboard_project WHERE name = 'polled' AND poll_error ~ %s"
    remote.is_silent = True
    patiently(lambda: remote.held)
    patiently(lambda: faults.rig.execute(reported, "does not answer"))
    time.sleep(chance.uniform(0, SERVICE_REMOTE_TIMEOUT_S))
    remote.is_silent = False
    return f"{time.monotonic() - began:.1f} s"


def refuse_workers_fetches(faults, chance):
    remote = faults.rig.outside.refusing_remote
    name = faults.expect("refused", lambda run, mails: run.state == "done")
    _refuse_until_met(remote, lambda: side_projects.start(faults.rig, name, remote), chance)
    return name


def refuse_index(faults, chance):
    """Its two targets also differ only in their index, and each must run its own version."""
    outside = faults.rig.outside

    def ended_well(run, mails):
        versions = {trial["arm"]: trial["packages"].get(package) for trial in run.trials or []}
        return run.state == "done" and versions == {"head": "1.0", "head-reference": "2.0"}

    name = faults.expect("index", ended_well)
    package = name.replace("-", "")
    for version in ("1.0", "2.0"):
        folder = outside.packages / version / package
        folder.mkdir(parents=True)
        write_wheel(folder, package, version, {f"{package}.py": ""})
    targets = _TWO_INDEXES.format(package=package, index=outside.index.address)

    def start():
        side_projects.start(faults.rig, name, targets=targets, scenario='reference = "other"')

    _refuse_until_met(outside.index, start, chance)
    return name


def refuse_hub(faults, chance):
    rig = faults.rig
    name = faults.expect("hub", lambda run, mails: run.state == "done")
    env = _OWN_HUB.format(
        hub=rig.outside.hub.address,
        cache=rig.folder / name,
        engine=rig.outside.repositories / name,
    )

    def start():
        side_projects.start(rig, name, command=None, targets=env, scenario='model = "org/model"')

    _refuse_until_met(rig.outside.hub, start, chance)
    return name


def hang_a_workers_fetch(faults, chance):
    rig, remote = faults.rig, faults.rig.outside.hanging_remote
    is_cancelled = chance.random() < 0.5
    ending = "cancelled" if is_cancelled else "done"
    name = faults.expect("hanging", lambda run, mails: run.state == ending)
    remote.is_silent = True
    run = side_projects.start(rig, name, remote)
    # An earlier project's run may be fetching here too. Git names the repository in its request.
    path = f"/{name}\0".encode()
    fetches = patiently(lambda: remote.held_after_sending(path))
    if is_cancelled:
        patiently(lambda: _cancel(rig, run))
    else:
        query = "SELECT name FROM dashboard_worker w JOIN dashboard_run r ON w.id = worker_id"
        holder = rig.execute(f"{query} WHERE r.id = %s", run)[0].name
        next(box.worker for box in rig.boxes if box.worker.name == holder).process.terminate()
    deadline = time.monotonic() + LET_GO_WITHIN_S
    while fetches & remote.held_after_sending(path) and time.monotonic() < deadline:
        time.sleep(0.2)
    how = "a cancellation" if is_cancelled else "SIGTERM"
    if fetches & remote.held_after_sending(path):
        faults.unheeded.append(f"the fetch of {name} went on after {how}")
    remote.is_silent = False
    return f"{name}, ended by {how}"


def hang_a_build(faults, chance):
    def ended_well(run, mails):
        is_told = any("time limit" in subject for subject in mails)
        return is_told and run.state == "failed" and run.failure_json["cause"] == "time-limit"

    name = faults.expect("build", ended_well)
    side_projects.start(faults.rig, name, targets='build = "sleep 600"\nbuild_timeout_s = 1')
    return name


def start_a_process_of_another_user(faults, chance):
    def ended_well(run, mails):
        if sandbox_available():
            # Confined code cannot become another user, so there is nothing to leave behind.
            return run.state == "done"
        return run.state == "failed" and "sleep" in run.failure_json["reason"]

    name = faults.expect("sudo", ended_well)
    # It ends by itself, once the worker has given it up.
    command = f"sh -c '(cd /; exec setpriv --reuid 65534 sleep 60) & exec {SERVE}'"
    side_projects.start(faults.rig, name, command=command)
    return name


def break_follow_up(faults, chance):
    """Every follow-up reads the history of alerts."""
    rig = faults.rig
    last_done = "SELECT max(id) FROM dashboard_run WHERE state = 'done' AND kind = 'track'"
    patiently(lambda: rig.execute(last_done)[0].max)
    rig.execute("ALTER TABLE IF EXISTS dashboard_alertevent RENAME TO hidden")
    try:
        rig.execute(f"UPDATE dashboard_run SET needs_follow_up = true WHERE id = ({last_done})")
        patiently(lambda: rig.execute("SELECT 1 FROM dashboard_run WHERE follow_up_error NOTNULL"))
        time.sleep(seconds := chance.uniform(2, 5))
    finally:
        rig.execute("ALTER TABLE IF EXISTS hidden RENAME TO dashboard_alertevent")
    return f"{seconds:.1f} s"


def date_a_commit_in_ms(faults, chance):
    faults.traffic.push(1, date=int(time.time() * 1000))


def set_the_clock_back(faults, chance):
    """The host's clock is left alone. To the service it is the same if all its times move on."""
    for table, columns in faults.rig.execute(_MOMENTS):
        moves = ", ".join(f'"{column}" = "{column}" + interval \'1 hour\'' for column in columns)
        # Another fault may have hidden it just now.
        with suppress(psycopg.errors.UndefinedTable):
            faults.rig.execute(f"UPDATE {table} SET {moves}")


def empty_the_services_mirrors(faults, chance):
    _empty_mirrors(faults.rig.disk.path)


def damage_a_workers_caches(faults, chance):
    """Between two of its lives, as a crash of its host would."""
    box = chance.choice(faults.rig.boxes)
    process = patiently(lambda: box.worker.says(WORKER_UP) and box.worker.process)
    process.send_signal(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(30)
    _empty_mirrors(box.disk.path)
    for server in box.disk.path.glob("environments/*/checkout/server.py"):
        server.write_bytes(b"")
    return box.worker.name


def _refuse_until_met(relay, start_a_run, chance):
    relay.carries_calls, before = False, relay.refusals
    try:
        start_a_run()
        patiently(lambda: relay.refusals > before)
        time.sleep(chance.uniform(2, 10))
    finally:
        relay.carries_calls = True


def _cancel(rig, run):
    with suppress(httpx.HTTPError):
        # 400 if an earlier call did it, whose answer was lost.
        return rig.service.http.post(f"/api/v1/runs/{run}/cancel").status_code < 500


def _empty_mirrors(home):
    for part in home.glob("mirrors/*.git/*"):
        if part.is_dir():
            shutil.rmtree(part, ignore_errors=True)
        else:
            part.unlink(missing_ok=True)


OUTSIDE_KINDS = {
    "remote silent": silence_polled_remote,
    "remote refuses workers": refuse_workers_fetches,
    "index refuses workers": refuse_index,
    "hub refuses workers": refuse_hub,
    "worker's fetch hangs": hang_a_workers_fetch,
    "build hangs": hang_a_build,
    **({"server cannot be signalled": start_a_process_of_another_user} if CAN_DROP_SIGNALS else {}),
    "follow-up fails": break_follow_up,
    "large push": push_many_commits,
    "date in milliseconds": date_a_commit_in_ms,
    "clock set back": set_the_clock_back,
    "service's mirrors emptied": empty_the_services_mirrors,
    "worker's caches damaged": damage_a_workers_caches,
}
