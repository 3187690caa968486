import pickle

import pytest

from workers.failures import StageFailed, blamed_on, last_error

CORE = "(EngineCore pid=71) ERROR 03-04 05:06:07 [core.py:1200] "
FRONT = "(APIServer pid=12) "
CAUSE = "ValueError: 4.00 GiB KV cache is needed, which is larger than the available 1.20 GiB"
POINTER = [
    *(f'{FRONT}  File "/vllm/frame_{n}.py", line {n}, in run' for n in range(60)),
    f"{FRONT}RuntimeError: Engine core initialization failed. See root cause above.",
]


@pytest.fixture
def log_of(tmp_path):
    def write(*lines):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        return tmp_path / "log"

    return write


def test_a_failed_start_gives_the_root_cause_in_reason_and_tail(log_of):
    worker = "Exception: WorkerProc initialization failed. See stack trace for root cause."
    noise = "AttributeError: 'NoneType' object has no attribute 'close'"
    log = log_of("ImportError: harmless", CORE + CAUSE, CORE + worker, *POINTER, noise)
    assert last_error(log) == f": {CAUSE}"
    tail = StageFailed("launch", "", log).failure.log_tail
    assert CAUSE in tail
    assert tail.endswith(noise)


def test_a_warning_is_not_taken_for_the_root_cause(log_of):
    warning = "(EngineCore pid=71) WARNING 03-04 05:06:07 [x.py:1] no extension: ImportError: _C"
    assert "See root cause above" in last_error(log_of(warning, *POINTER))


def test_a_refused_setting_is_given_with_its_explanation(log_of):
    lines = ["ValidationError: 1 validation error for ModelConfig", "  Value error, too long"]
    assert last_error(log_of(*(FRONT + line for line in lines))).endswith("Value error, too long")


def test_an_outage_blames_no_arm_and_reaches_another_host_whole(log_of):
    with pytest.raises(StageFailed) as stopped, blamed_on("head"):
        raise StageFailed("install", "away", log_of("said"), cause="index")
    received = pickle.loads(pickle.dumps(stopped.value))
    assert (received.failure.arm, received.failure.cause, received.log) == (
        None,
        "index",
        b"said\n",
    )
