import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfci.diagnose import profile_files
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.traces.gpu_idle import idle_pct
from perfci.diagnose.traces.reading import read_trace
from tests.support.profiles import engine_events, event, trace


@pytest.fixture
def traced(tmp_path):
    def evidence(steps, **fault):
        path = tmp_path / f"{steps}-{len(fault)}.json"
        path.write_text(trace(engine_events(steps, **fault)))
        return Evidence(torch_trace=path)

    return evidence


@pytest.mark.parametrize(
    ("name", "expected"),
    [("alexnet", 99.49), ("sampled", 55.21), ("multi-stream", 98.09), ("rocm", 98.33)],
)
def test_real_traces_give_the_published_idle_share(shared, name, expected):
    side = Evidence(torch_trace=shared / f"data/traces/{name}.json.gz")
    diagnosis = diagnose(side, side)
    assert diagnosis.head.gpu_idle_pct == pytest.approx(expected, abs=0.005)
    assert diagnosis.causes == ()


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 15)), min_size=1, max_size=12))
def test_idle_time_is_every_microsecond_that_no_stream_covers(tmp_path_factory, kernels):
    path = tmp_path_factory.mktemp("trace") / "trace.json"
    path.write_text(trace(event("kernel", "k", *each, thread=n) for n, each in enumerate(kernels)))
    busy = {us for start, length in kernels for us in range(start, start + length)}
    expected = 100 * (1 - len(busy) / (max(busy) - min(busy) + 1))
    assert idle_pct(read_trace(path)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("chunk_chars", [37, 20_011])
def test_events_that_straddle_chunks_are_read(traced, monkeypatch, chunk_chars):
    monkeypatch.setattr(profile_files, "CHUNK_CHARS", chunk_chars)
    assert idle_pct(read_trace(traced(90).torch_trace)) == pytest.approx(
        100 * 89 * 500 / (89 * 500 + 900_000), abs=1e-3
    )


def test_output_processing_in_the_gaps_is_named(traced):
    diagnosis = diagnose(traced(40), traced(25, synchronous=True))
    (cause,) = diagnosis.causes
    assert (cause.kind, cause.function) == (
        "synchronous-output-processing",
        "_process_model_outputs",
    )
    gap = diagnosis.head.longest_gaps[0]
    assert (gap.length_ms, gap.stack) == (2.5, ("step", "_process_model_outputs"))


def test_a_new_function_in_the_gaps_is_named(traced):
    (cause,) = diagnose(traced(40), traced(40, extra_us=1500)).causes
    assert (cause.kind, cause.function) == ("slower-function", "audit")


def test_a_longer_trace_is_no_finding(traced):
    assert diagnose(traced(10), traced(90)).differences == ()
