"""The faults, and their seeded order. They overlap, except where they would hit the same thing."""

import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import redis

from benchmarks.drill.data_faults import DATA_KINDS
from benchmarks.drill.outside_faults import OUTSIDE_KINDS
from benchmarks.drill.parts import command_line, kill
from benchmarks.drill.rig import LEASE_S, POSTGRES_UP, REDIS_UP, SERVICE_UP, WORKER_UP
from benchmarks.drill.side_projects import SideProject
from tests.support.processes import eventually

MEAN_GAP_S = 2.4
# Past this, a part that has not come back counts as never coming back.
PATIENCE_S = 120


class Faults:
    def __init__(self, rig, traffic, seed):
        self.rig, self.traffic, self._seed = rig, traffic, seed
        self._turns = defaultdict(threading.Lock)
        self._counting = threading.Lock()
        self.injected = Counter()
        # How many faults of a worker's host came in mid-run.
        self.mid_run = 0
        self.side_projects = []
        # Requests to stop that were not obeyed.
        self.unheeded = []
        # For each large push: how many runs it had, and how many of those differed.
        self.large_pushes = []
        # Addresses that must have had a mail by the end, and what went wrong with mail or backups.
        self.awaited_mail, self.losses = [], []

    def expect(self, stem, ended_well):
        """Name a new side project, and note how its run must end."""
        with self._counting:
            name = f"{stem}-{len(self.side_projects)}"
            self.side_projects.append(SideProject(name, ended_well))
        return name

    def inject(self, count, kinds):
        """Every kind comes once before any comes twice."""
        chance, names = random.Random(f"{self._seed} faults"), []
        while len(names) < count:
            names += chance.sample(kinds, len(kinds))
        with (
            ThreadPoolExecutor(count) as pool,
            (self.rig.logs / "faults.log").open("w", buffering=1) as self._log,
        ):
            under_way = []
            for number, name in enumerate(names[:count]):
                time.sleep(chance.uniform(0.1, 1.9) * MEAN_GAP_S)
                own_chance = random.Random(f"{self._seed} {number}")
                under_way.append(pool.submit(self._one, name, self._turns[name], own_chance))
            for fault in under_way:
                fault.result()

    def _one(self, name, turn, chance):
        with turn:
            detail = KINDS[name](self, chance)
        with self._counting:
            self.injected[name] += 1
            print(time.strftime("%T"), f"ended: {name}: {detail}", file=self._log)

    def kill_worker(self, chance):
        box, with_supervisors = self._busy_box(chance), chance.random() < 0.5
        worker, *others = self._family_of(box.worker, WORKER_UP)
        supervisors = [each for each in others if "supervisor.py" in command_line(each)]
        kill([worker, *(supervisors if with_supervisors else [])])
        return f"{box.worker.name}, {with_supervisors=}"

    def kill_web(self, chance):
        family = self._family_of(self.rig.web, SERVICE_UP)
        victims = {"perfci up": family[:1], "gunicorn's worker": family[-1:], "all": family}
        kill(victims[which := chance.choice(list(victims))])
        return which

    def kill_scheduler(self, chance):
        family, with_git = self._family_of(self.rig.scheduler, SERVICE_UP), chance.random() < 0.5
        kill(family if with_git else family[:1])
        return f"{with_git=}"

    def add_scheduler(self, chance):
        second = self.rig.part_of_the_service("second-scheduler", "scheduler")
        try:
            self._family_of(second, SERVICE_UP)
            return _wait(chance, 8, 16)
        finally:
            second.close(signal.SIGKILL)

    def flush_redis(self, chance):
        with self._turns[self.rig.redis]:
            self._family_of(self.rig.redis, REDIS_UP)
            with redis.Redis("127.0.0.1", self.rig.redis_port) as client:
                return client.flushall()

    def restart_redis(self, chance):
        with self._turns[self.rig.redis]:
            process = self.rig.redis.process
            kill(self._family_of(self.rig.redis, REDIS_UP))
            return process.wait()

    def restart_postgres(self, chance):
        """Either `pg_ctl -m fast`, or `-m immediate`, which is followed by crash recovery."""
        how = chance.choice([signal.SIGINT, signal.SIGQUIT])
        self._family_of(self.rig.postgres, POSTGRES_UP)[0].send_signal(how)
        return how.name

    def cut_network(self, chance):
        relays = [self._busy_box(chance).relay]
        if chance.random() < 0.5:
            relays = [box.relay for box in self.rig.boxes]
        for relay in relays:
            relay.carries_calls = False
        lasted = _wait(chance, 1, 2 * LEASE_S)
        for relay in relays:
            relay.carries_calls = True
        return f"{len(relays)} cut off for {lasted}"

    def lose_answers(self, chance):
        box = self._busy_box(chance)
        box.relay.carries_answers = False
        lasted = _wait(chance, 2, 6)
        box.relay.carries_answers = True
        return f"{box.worker.name} for {lasted}"

    def fill_worker_disk(self, chance):
        box = self._busy_box(chance)
        return f"{box.worker.name}, {_fill(box.disk, chance)}"

    def fill_service_disk(self, chance):
        return _fill(self.rig.disk, chance)

    def _busy_box(self, chance):
        """One that is in mid-run, unless none is for some seconds."""
        boxes, until = chance.sample(self.rig.boxes, 2), time.monotonic() + 5
        while time.monotonic() < until:
            if box := next((box for box in boxes if box.engines()), None):
                with self._counting:
                    self.mid_run += 1
                return box
            time.sleep(0.2)
        return boxes[0]

    def _family_of(self, part, is_up):
        return eventually(lambda: part.says(is_up) and part.family(), PATIENCE_S)


def _fill(disk, chance):
    seconds, of = chance.uniform(1, 1.5 * LEASE_S), chance.choice(["data", "inodes", "both"])
    disk.keep_full(seconds, of)
    return f"{of} for {seconds:.1f} s"


def _wait(chance, least_s, most_s):
    time.sleep(seconds := chance.uniform(least_s, most_s))
    return f"{seconds:.1f} s"


KINDS = {
    "worker killed": Faults.kill_worker,
    "web killed": Faults.kill_web,
    "scheduler killed": Faults.kill_scheduler,
    "two schedulers": Faults.add_scheduler,
    "Redis flushed": Faults.flush_redis,
    "Redis restarted": Faults.restart_redis,
    "PostgreSQL restarted": Faults.restart_postgres,
    "service unreachable": Faults.cut_network,
    "answers lost": Faults.lose_answers,
    "worker's disk full": Faults.fill_worker_disk,
    "service's disk full": Faults.fill_service_disk,
    **OUTSIDE_KINDS,
    **DATA_KINDS,
}
