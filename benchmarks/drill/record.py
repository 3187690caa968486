"""What happened according to everyone but the service: the sender, the workers and the mailbox."""

import re
import signal
from dataclasses import dataclass
from datetime import datetime

from benchmarks.drill.side_projects import SideProject

_TRIAL = re.compile(r"run (\d+): trial (\d+)/(\d+)/(\S+) (?:of (\S+) finished|kept)$", re.M)


@dataclass
class Record:
    # By delivery ID, the commits that it brought.
    deliveries: dict[str, list[str]]
    # When each finished trial started, by run, attempt, round and arm.
    trials: dict[tuple[int, int, int, str], datetime]
    # Of those, the ones whose worker was killed as it was writing them down.
    cut_short: set[tuple[int, int, int, str]]
    culprits: list[str]
    # The subject and Message-ID of each mail that opens a thread.
    mails: list[tuple[str, str]]
    # The last commit that was pushed.
    tip: str
    side_projects: list[SideProject]
    unheeded: list[str]
    losses: list[str]
    large_pushes: list[tuple[int, int]]
    # For each look at a badge while a run was stuck: that run, and whether all seemed well.
    looks: list[tuple[int, bool]]


def record_of(rig, traffic, faults, badges):
    trials, cut_short = {}, set()
    for box in rig.boxes:
        for log, process in box.worker.lives:
            being_written = None
            for run, attempt, round_, arm, started_at in _TRIAL.findall(log.read_text()):
                key = (int(run), int(attempt), int(round_), arm)
                being_written = key if started_at else None
                if started_at:
                    trials[key] = datetime.fromisoformat(started_at)
            if being_written and process.returncode == -signal.SIGKILL:
                cut_short.add(being_written)
    openers = [mail for mail in rig.inbox.mails if not mail["In-Reply-To"]]
    mails = [(str(mail["Subject"]), str(mail["Message-ID"])) for mail in openers]
    unmailed = set(faults.awaited_mail) - set(rig.inbox.recipients)
    return Record(
        deliveries=traffic.accepted,
        trials=trials,
        cut_short=cut_short,
        culprits=traffic.culprits,
        mails=mails,
        tip=traffic.commits[-1],
        side_projects=faults.side_projects,
        unheeded=faults.unheeded,
        losses=[*faults.losses, *(f"{address} got no mail" for address in unmailed)],
        large_pushes=faults.large_pushes,
        looks=badges.looks,
    )
