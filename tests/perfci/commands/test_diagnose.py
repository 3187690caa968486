import gzip
import json

import pytest
from click.testing import CliRunner

from perfci.cli import main
from tests.support.profiles import engine_events, event, folded, trace

BASE = folded({"step > execute_model": 800, "step > execute_model > process_outputs": 100})
HEAD = folded({"step > execute_model": 900, "step > process_outputs": 100})
TRACE = trace(engine_events(5))


def speedscope(stacks):
    names = sorted({name for stack in stacks for name in stack})
    samples = [[names.index(name) for name in s] for s, n in stacks.items() for _ in range(n)]
    profile = {
        "name": 'Thread 7 "MainThread"',
        "samples": samples,
        "weights": [0.02] * len(samples),
    }
    frames = [{"name": name, "file": "/srv/app/engine.py", "line": 3} for name in names]
    return json.dumps({"profiles": [profile], "shared": {"frames": frames}})


@pytest.fixture
def diagnose(tmp_path):
    def run(base, head, *flags):
        for name, content in (("base", base), ("head", head)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        args = ["diagnose", tmp_path / "base", tmp_path / "head", *flags]
        return CliRunner().invoke(main, list(map(str, args)))

    return run


@pytest.mark.parametrize(
    "head",
    [
        HEAD,
        gzip.compress(HEAD.encode()),
        HEAD.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        gzip.compress(HEAD.encode("utf-16")),
        HEAD.replace(":7)", ")"),
        "".join(f'process 9:"python -c a;b";thread (0x7F): x;{s}\n' for s in HEAD.splitlines()),
        speedscope({("step", "execute_model"): 450, ("step", "process_outputs"): 50}),
    ],
    ids=["raw", "gzip", "windows", "utf-16", "no lines", "subprocesses", "speedscope"],
)
def test_profiles_read_alike_however_they_were_taken_and_saved(diagnose, head):
    done = diagnose(BASE, head, "--json")
    (cause,) = json.loads(done.stdout)["causes"]
    assert (cause["kind"], cause["function"]) == (
        "synchronous-output-processing",
        "process_outputs",
    )
    assert done.exit_code == 0


def test_two_real_profiles_of_one_server_name_no_cause(shared, perfci):
    real = shared / "data/vllm-0.6.3"
    done = perfci("diagnose", real / "pyspy_raw.folded", real / "pyspy.speedscope.json", "--json")
    assert json.loads(done.stdout)["causes"] == []


def test_it_prints_the_cause_and_writes_a_report(diagnose, tmp_path):
    done = diagnose(BASE, HEAD, "--report", tmp_path / "report.html")
    assert done.stdout.startswith("Cause: Output processing now blocks the next step")
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_the_report_never_replaces_a_profile(diagnose, tmp_path):
    assert diagnose(BASE, HEAD, "--report", tmp_path / "head").exit_code == 2
    assert (tmp_path / "head").read_text() == HEAD


def test_a_trace_with_no_gpu_has_no_idle_share(diagnose):
    done = diagnose(TRACE, trace([event("cpu_op", "aten::add", 0, 5)]), "--json")
    assert (done.exit_code, json.loads(done.stdout)["head"]["gpu_idle_pct"]) == (2, None)
    assert "head: the trace has no GPU events" in done.stderr


BAD = {
    "empty": (BASE, " \n", "empty"),
    "prose": (BASE, "Hello there\n", "not a profile"),
    "table": (BASE, "ttft 12\ntpot 3\n", "holds no call stacks"),
    "cut line": (BASE, HEAD[:-12], "truncated or damaged: line 2"),
    "cut gzip": (BASE, gzip.compress(HEAD.encode())[:-9], "gzip data is truncated"),
    "binary": (BASE, b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
    "picture": (BASE, "<?xml version='1.0'?><svg/>", "--format raw"),
    "deep stack": (BASE, "f;" * 5000 + "f 1", "calls deep"),
    "mixed": (BASE, TRACE, "two of the same kind"),
    "other JSON": (BASE, '{"mean_ttft_ms": 3}', 'no "traceEvents"'),
    "cut speedscope": (BASE, speedscope({("a", "b"): 9})[:-20], "truncated"),
    "odd speedscope": (BASE, '{"profiles": [3], "shared": {"frames": []}}', "not a sampled"),
    "no samples": (BASE, speedscope({}), "holds no samples"),
    "cut trace": (TRACE, TRACE[:900], "truncated"),
    "cut trailer": (TRACE, TRACE[:-5], "truncated"),
    "no events": (TRACE, trace([]), "no torch.profiler events"),
    "bad time": (TRACE, trace([event("kernel", "k", float("nan"), 1)]), "event 1"),
    "nested": (TRACE, '{"traceEvents": ' + "[" * 200_000, "nested too deeply"),
    "bomb": (TRACE, gzip.compress(b'{"traceEvents": []' + b" " * 2**26), "gzip bomb"),
}


@pytest.mark.parametrize(("base", "head", "message"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_by_name(diagnose, base, head, message):
    done = diagnose(base, head, "--json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "/head" in done.stderr
    assert message in done.stderr
