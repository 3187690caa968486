"""Pushes to a real repository, and the signed webhooks that alone tell the service of them."""

import json
import os
import random
import shutil
import subprocess
import threading
import uuid
from collections import deque
from contextlib import suppress

import httpx
import psycopg

from benchmarks.drill.outside import url_of
from tests.support import slowdown, webhooks
from tests.support.repositories import Repository

FAST_MS, SLOW_MS = 20, 100
# Of every so many commits, these are slow. The next one fixes it.
CYCLE, SLOW = 12, range(3, 8)
# No commit is pushed while more runs wait, so that none is skipped and the drill ends soon.
MAX_UNFINISHED = 4
_IDENTITY = ("-c", "user.name=Test Author", "-c", "user.email=author@example.org")
SUITE = slowdown.SUITE.replace("concurrency = 1", "concurrency = 2").replace(
    "output_tokens = 8", "output_tokens = 6"
)
# The same repository, followed by polling alone and never measured.
POLLED_SUITE = """
project = {{ name = "polled", repo = "{repo}", poll_s = 3 }}
targets.toy = {{ kind = "command", command = "true" }}
scenarios.chat = {{ subject = "toy", on = ["manual"] }}
"""


class Traffic:
    def __init__(self, rig, seed, most_commits):
        self._most_commits = most_commits
        self._rig, self._chance = rig, random.Random(f"{seed} traffic")
        self._repository = Repository(rig.outside.repositories / "toy")
        server = slowdown.__file__.replace("slowdown.py", "toy_server.py")
        shutil.copy(server, self._repository.path / "server.py")
        self.commits, self.culprits = [], []
        # By delivery ID, the commits of each push that was answered with 2xx.
        self.accepted = {}
        self.refusals = 0
        self._unsent = deque()
        self._pushing = threading.Lock()
        self._commit()
        outside = rig.outside
        toy = SUITE.replace('"repo"', f'"{url_of(outside.refusing_remote, "toy")}"')
        for suite in (toy, POLLED_SUITE.format(repo=url_of(outside.polled_remote, "toy"))):
            rig.post("projects", {"suite": suite})
        self.push(SLOW.start)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._go_on, daemon=True)
        self._thread.start()

    def close(self):
        self._over.set()
        self._thread.join()

    def send_unsent(self):
        """True once all are accepted. A refused one goes again, as a maintainer would send it."""
        while self._unsent:
            guid, payload, commits = self._unsent[0]
            try:
                webhooks.post_to(self._rig.service, "push", payload, guid=guid)
            except httpx.HTTPError:
                self.refusals += 1
                return False
            self.accepted[guid] = commits
            self._unsent.popleft()
        return True

    def _go_on(self):
        while not self._over.wait(self._chance.uniform(0.2, 1.8)):
            if not self.send_unsent():
                continue
            if len(self.commits) < self._most_commits and self._has_room():
                self.push(self._chance.choice([1, 1, 2]))
            else:
                # As a second webhook would bring it.
                self._unsent.append((str(uuid.uuid4()), *self._last_push))
            self.send_unsent()

    def _has_room(self):
        with suppress(psycopg.Error), self._rig.database() as database:
            query = (
                "SELECT count(*) FROM dashboard_run r JOIN dashboard_project p "
                "ON p.id = project_id WHERE name = 'toy' AND kind = 'track' AND ended_at NOTNULL"
            )
            return len(self.commits) - database.execute(query).fetchone()[0] <= MAX_UNFINISHED
        return False

    def push(self, count, date=None, as_pull_merge=False):
        with self._pushing:
            before = self.commits[-1]
            commits = [self._commit(date, as_pull_merge) for _ in range(count)]
            self._last_push = (webhooks.push(before, commits[-1]), commits)
            self._unsent.append((str(uuid.uuid4()), *self._last_push))

    def _commit(self, date=None, as_pull_merge=False):
        place = len(self.commits) % CYCLE
        speed = json.dumps({"tpot_ms": SLOW_MS if place in SLOW else FAST_MS})
        path = self._repository.path
        (path / "speed.json").write_text(speed)
        (path / "CHANGES").write_text(f"{len(self.commits)}\n")
        self._repository.git("add", "-A")
        dated = {"GIT_COMMITTER_DATE": f"@{date} +0000"} if date else {}
        commit = ["git", *_IDENTITY, "commit", "-qm", f"Change {len(self.commits)}"]
        if as_pull_merge:
            self._commit_a_pull_merge()
        else:
            subprocess.run(commit, cwd=path, env=os.environ | dated, check=True)
        self.commits.append(self._repository.git("rev-parse", "HEAD"))
        if place == SLOW.start:
            self.culprits.append(self.commits[-1])
        return self.commits[-1]

    def _commit_a_pull_merge(self):
        """The first parent branched off from the root, and the second is the branch's tip."""
        git, root, tip = self._repository.git, self.commits[0], self.commits[-1]
        own = git("commit-tree", f"{root}^{{tree}}", "-p", root, "-m", f"Work beside {tip}")
        merge = git("commit-tree", git("write-tree"), "-p", own, "-p", tip, "-m", "Merge")
        git("update-ref", "HEAD", merge)
