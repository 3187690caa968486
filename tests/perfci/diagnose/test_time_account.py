from xml.etree import ElementTree

import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import EngineMetrics, Evidence
from perfci.diagnose.html import render_diagnosis
from perfci.diagnose.text import diagnosis_lines
from tests.support.streams import alike

ENGINE = EngineMetrics(queue_ms=30, ttft_ms=90, e2e_ms=990)
HEALTHY = {"requests": alike(100, 1000), "engine": ENGINE}
STACKS = {"step > execute_model": 700, "step > schedule": 60, "step > prepare": 40}


def parts(diagnosis):
    return {part.name: (part.base_ms, part.head_ms) for part in diagnosis.time_parts}


def test_the_parts_add_up_to_the_clients_latency():
    base = Evidence(**HEALTHY, device_busy_pct=90)
    slower = EngineMetrics(queue_ms=30, ttft_ms=90, e2e_ms=1170)
    head = Evidence(requests=alike(100, 1180), engine=slower, device_busy_pct=75)
    diagnosis = diagnose(base, head)
    assert parts(diagnosis) == {
        "outside-engine": (10, 10),
        "queueing": (30, 30),
        "prefill": (60, 60),
        "device": (810, 810),
        "host": (90, 270),
    }
    assert "the device waiting for the host: look at the stacks" in diagnosis_lines(diagnosis)[0]


def test_what_one_side_did_not_measure_is_left_out():
    diagnosis = diagnose(Evidence(**HEALTHY, device_busy_pct=90), Evidence(requests=alike(50, 900)))
    assert parts(diagnosis) == {"first-token": (100, 50), "decode": (900, 850)}


def test_the_chart_comes_first_with_bars_as_long_as_their_time():
    diagnosis = diagnose(Evidence(requests=alike(100, 500)), Evidence(requests=alike(600, 1000)))
    account = ElementTree.fromstring(render_diagnosis(diagnosis))[0]
    bars = [[(box.get("x"), box.get("width")) for box in bar] for bar in account.iter("svg")]
    assert bars == [
        [("0.0%", "10.0%"), ("10.0%", "40.0%")],
        [("0.0%", "60.0%"), ("60.0%", "40.0%")],
    ]


@pytest.mark.parametrize(("ttft_ms", "e2e_ms"), [(180, 1080), (180, 1000), (100, 1080)])
def test_time_that_the_engine_did_not_see_is_outside_it(ttft_ms, e2e_ms):
    head = Evidence(requests=alike(ttft_ms, e2e_ms), engine=ENGINE)
    (cause,) = diagnose(Evidence(**HEALTHY), head).causes
    assert cause.kind == "outside-engine"
    assert "80 ms longer" in cause.summary


def test_the_api_servers_time_is_not_called_prefill():
    def side(ttft_ms):
        engine = EngineMetrics(queue_ms=30, prefill_ms=40, ttft_ms=ttft_ms)
        return Evidence(requests=alike(ttft_ms + 10, ttft_ms + 910), engine=engine)

    diagnosis = diagnose(side(90), side(190))
    assert (parts(diagnosis)["api-server"], parts(diagnosis)["prefill"]) == ((20, 120), (40, 40))
    assert [cause.kind for cause in diagnosis.causes] == ["outside-engine"]


def test_a_slower_engine_is_not_outside_it():
    slower = EngineMetrics(queue_ms=330, ttft_ms=390, e2e_ms=1290)
    head = Evidence(requests=alike(425, 1325), engine=slower)
    assert diagnose(Evidence(**HEALTHY), head).causes == ()


@pytest.mark.parametrize(
    ("added", "kinds"),
    [
        ("router: relay > encode > dumps@json/__init__.py", ["rpc-overhead", "outside-engine"]),
        ("router: relay > encode", ["outside-engine", "slower-function"]),
    ],
)
def test_a_known_mechanism_outside_the_engine_comes_first(profiled, added, kinds):
    stacks = STACKS | {"router: relay > route": 50}
    base = profiled(stacks, **HEALTHY)
    head = profiled(stacks | {added: 200}, requests=alike(180, 1080), engine=ENGINE)
    causes = diagnose(base, head).causes
    assert [(cause.kind, cause.function) for cause in causes] == [(k, "encode") for k in kinds]


def test_a_cause_that_cannot_have_added_the_time_comes_last(profiled):
    def side(backend, stacks, e2e_ms, busy_pct):
        log = f"Using {backend} attention backend out of potential backends: []."
        return profiled(stacks, log=log, requests=alike(100, e2e_ms), device_busy_pct=busy_pct)

    base, slower = side("FLASH_ATTN", STACKS, 1000, 90), STACKS | {"step > audit": 200}
    on_host = diagnose(base, side("TRITON_ATTN", slower, 1180, 75)).causes
    on_device = diagnose(base, side("TRITON_ATTN", slower, 1900, 95)).causes
    assert [cause.kind for cause in on_host] == ["slower-function", "backend-change"]
    assert [cause.kind for cause in on_device] == ["backend-change", "slower-function"]


def test_findings_are_differences_where_head_was_not_slower(profiled):
    diagnosis = diagnose(profiled(STACKS), profiled(STACKS | {"step > audit": 200}), slower=False)
    assert diagnosis_lines(diagnosis)[0].startswith("Difference: audit is new")
    assert "Difference · slower-function" in render_diagnosis(diagnosis)
