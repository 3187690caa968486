import os
import sys
import time

import pytest

from perfci.suite.model import Scenario
from perfci.system.processes import ProcessTree
from perfci.wire.results import Trial
from tests.support.processes import eventually
from workers.probes.host import CpuUse, HostReading, HostSampler, contention_of, memory_over_time
from workers.runner.busy_host import Observed, uneven_load

SCENARIO = Scenario.model_construct(watch=("tpot_p50_ms",), min_effect_pct=5)
ARMS = ("head", "base", "head-reference")


def observed(arm, tpot_ms, *, server_s, wait_s, others_s, other_threads):
    """Ten seconds on two cores, of which the load client used one second."""
    busy_s = server_s + 1 + others_s
    used = CpuUse(wall_s=10, server_s=server_s, perfci_s=1, busy_s=busy_s, stolen_s=0)
    contention = contention_of(used, wait_s, (server_s + wait_s + 1) / 10 + other_threads)
    trial = Trial.model_construct(arm=arm, arms=ARMS, metrics={"tpot_p50_ms": tpot_ms})
    return Observed(trial, [contention])


QUIET = {"server_s": 9, "wait_s": 0.1, "others_s": 0.2, "other_threads": 0}
CROWDED = {"server_s": 4, "wait_s": 6, "others_s": 15, "other_threads": 4}


@pytest.mark.parametrize(("crowded", "quiet"), [("head", "base"), ("base", "head")])
def test_load_on_one_arm_alone_voids_the_round_whichever_arm_and_order(crowded, quiet):
    pair = [observed(crowded, 21, **CROWDED), observed(quiet, 10, **QUIET)]
    for first, second in (pair, pair[::-1]):
        assert f"kept {crowded}'s server waiting" in uneven_load(SCENARIO, second, [first])


def test_a_shared_reference_voids_a_round_only_where_a_budget_rests_on_it():
    head, reference = observed("head", 21, **CROWDED), observed("head-reference", 10, **QUIET)
    assert uneven_load(SCENARIO, head, [reference]) is None
    assert uneven_load(SCENARIO.model_copy(update={"max_overhead_pct": 5}), head, [reference])


def test_more_load_on_cores_that_were_full_already_voids_the_round():
    base = observed("base", 10, server_s=2, wait_s=1, others_s=17, other_threads=2)
    head = observed("head", 21, server_s=2, wait_s=7, others_s=17, other_threads=10)
    assert uneven_load(SCENARIO, head, [base])


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (QUIET, {"server_s": 18.8, "wait_s": 40, "others_s": 0.2, "other_threads": 0}),
        (CROWDED, CROWDED),
        ({**CROWDED, "server_s": 1, "wait_s": 1, "others_s": 18}, CROWDED),
        (QUIET, {**QUIET, "others_s": 9, "other_threads": 1}),
    ],
    ids=["head fills the cores", "even load", "even load, head needs more CPU", "a spare core"],
)
def test_a_slower_head_counts_unless_other_processes_can_explain_it(base, head):
    earlier = [observed("base", 10, **base)]
    assert uneven_load(SCENARIO, observed("head", 21, **head), earlier) is None


def test_load_that_changed_no_watched_figure_voids_nothing():
    earlier = [observed("base", 10, **QUIET)]
    assert uneven_load(SCENARIO, observed("head", 10.2, **CROWDED), earlier) is None


def test_a_real_server_is_seen_to_hold_memory_and_to_wait_behind_others_on_its_cpu(tmp_path):
    log = tmp_path / "log"
    server = [sys.executable, "-c", "x = b'x' * 2**26; print(flush=True)\nwhile True: pass"]
    other = ["sh", "-c", "while :; do :; done"]
    cpu = [min(os.sched_getaffinity(0))]
    with ProcessTree(server, log_path=log, cores=cpu) as tree, ProcessTree(other, cores=cpu):
        eventually(log.read_text)
        with HostSampler([tree.pid], cpu) as sampler:
            time.sleep(1)
    contention = sampler.contention()
    # They share one CPU, so the server waits about half the time, or more on a busy host.
    assert contention.wait_s > 0.25 * contention.window_s
    assert 0 < sampler.used.server_s < 0.75 * contention.window_s
    assert 64 < sampler.readings[-1].memory_mib < 128


def test_memory_is_summed_over_hosts_once_each_has_been_read():
    first = [HostReading(1, 100), HostReading(3, 150)]
    assert memory_over_time([first, [HostReading(2, 20)]]) == [(2, 120), (3, 170)]
