"""Faults that once cost a mail, a backup or an alert's culprit."""

import subprocess
import time
from contextlib import suppress

import httpx

from benchmarks.drill.rig import patiently
from tests.support.service import PERFCI

_REFUSAL = "553 5.7.1 Sender address rejected"


def refuse_the_sender(faults, chance):
    """The mail is a password reset, since that is sent at once and waits for no run."""
    rig, name = faults.rig, f"refused{chance.getrandbits(32)}"
    address = f"{name}@example.org"
    user = patiently(lambda: _add_user(rig, name, address))
    rig.inbox.refusing_senders = _REFUSAL
    try:
        patiently(lambda: _ask_for_a_reset(rig, user.id))
        tried = "SELECT 1 FROM dashboard_outbox WHERE recipient = %s AND last_error LIKE %s"
        patiently(lambda: rig.execute(tried, address, f"%{_REFUSAL}%"))
        with suppress(httpx.HTTPError):
            if rig.service.http.get("/healthz").is_success:
                faults.losses.append("/healthz was fine while the sender was refused")
        time.sleep(chance.uniform(0, 3))
    finally:
        rig.inbox.refusing_senders = ""
    faults.awaited_mail.append(address)
    return name


def back_up_on_a_full_disk(faults, chance):
    """It may fail because another fault took the database or a mirror, but never for room."""
    rig = faults.rig
    argv = [PERFCI, "backup", rig.folder / "backup.tar.gz"]
    with subprocess.Popen(argv, env=rig.service.env, stderr=subprocess.PIPE, text=True) as backup:
        rig.disk.keep_full(9, "data")
        said = backup.communicate()[1].strip()
    if backup.returncode and ("space" in said or "another service" in said):
        faults.losses.append(f"the backup failed: {said}")
    return said


def push_a_pull_merge(faults, chance):
    faults.traffic.push(1, as_pull_merge=True)


def _add_user(rig, name, address):
    with suppress(httpx.HTTPError):
        account = {"name": name, "email": address, "password": "a drill's own password"}
        rig.service.http.post("/api/v1/users", json=account)
    # Read from the table, since the answer may have been lost.
    return next(iter(rig.execute("SELECT id FROM dashboard_user WHERE username = %s", name)), None)


def _ask_for_a_reset(rig, user):
    with suppress(httpx.HTTPError):
        return rig.service.http.post(f"/api/v1/users/{user}/password-reset").is_success


DATA_KINDS = {
    "sender refused": refuse_the_sender,
    "backup on a full disk": back_up_on_a_full_disk,
    "pull merge": push_a_pull_merge,
}
