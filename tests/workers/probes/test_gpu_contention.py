import pytest

from workers.probes.gpu_contention import contention, throttling
from workers.probes.gpu_sampler import GpuReading

SERVER, DESKTOP, NEWCOMER = 100, 200, 300
POWER_CAP, HARDWARE, SOFTWARE_THERMAL, HARDWARE_THERMAL = 0x04, 0x08, 0x20, 0x40


def readings(*spans):
    """Each span: how many readings, their clock events and their clock."""
    flat = [(events, mhz) for count, events, mhz in spans for _ in range(count)]
    return [GpuReading(at, 0, 90, 1, 1, mhz, events) for at, (events, mhz) in enumerate(flat)]


@pytest.mark.parametrize(
    "spans",
    [
        [(50, POWER_CAP, 1400)],
        [(4, 0, 1900), (1, HARDWARE, 900)],
        [(300, 0, 1900), (5, HARDWARE_THERMAL, 900)],
        [(25, SOFTWARE_THERMAL, 1900), (25, SOFTWARE_THERMAL, 1850)],
    ],
    ids=["power cap", "one reading", "a second in a minute", "a warm card's steady state"],
)
def test_what_is_no_throttling(spans):
    assert throttling(readings(*spans)) is None


@pytest.mark.parametrize("events", [SOFTWARE_THERMAL, HARDWARE_THERMAL])
def test_lasting_throttling_spoils_a_trial(events):
    found = throttling(readings((30, 0, 1900), (20, events, 1200)))
    assert found == "GPU 0 was throttled by heat"


def usages(util_pct_by_pid, count=20, *, tells=True):
    pids, told = frozenset(util_pct_by_pid), util_pct_by_pid if tells else {}
    return [GpuReading(0, 0, None, None, None, pids=pids, util_pct_by_pid=told)] * count


@pytest.mark.parametrize("own_pids", [{SERVER}, {7}], ids=["ids match", "worker in a container"])
def test_only_a_process_that_computes_competes(own_pids):
    quiet = usages({SERVER: 95, DESKTOP: 1})
    idle_newcomer = usages({SERVER: 95, DESKTOP: 0, NEWCOMER: 0})
    one_frame = usages({SERVER: 70, DESKTOP: 25}, count=1)
    assert contention(quiet + idle_newcomer + one_frame, own_pids, {DESKTOP}) is None
    woken = usages({SERVER: 50, DESKTOP: 45})
    assert "(200)" in contention(quiet + woken, own_pids, {DESKTOP})


def test_where_the_driver_does_not_tell_who_computed_only_a_newcomer_competes():
    quiet = usages({SERVER: 0, DESKTOP: 0}, tells=False)
    assert contention(quiet, {SERVER}, {DESKTOP}) is None
    joined = usages({SERVER: 0, DESKTOP: 0, NEWCOMER: 0}, tells=False)
    assert "(300)" in contention(quiet + joined, {SERVER}, {DESKTOP})
