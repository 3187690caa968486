"""What only a real GPU can show. Those that take `rig` also run on the CPU."""

import csv
import email
import email.policy
import json
import re
from datetime import datetime
from pathlib import Path
from statistics import fmean

import pytest

from perfci.diagnose.traces.reading import read_trace
from perfci.diagnose.traces.steps import steps_of
from perfci.system.processes import ProcessTree
from tests.support.processes import eventually
from tests.support.service import Service

pytestmark = pytest.mark.slow

HOG = """
import torch
x = torch.randn(8192, 8192, device="cuda")
print("busy", flush=True)
while True:
    (x @ x).sum().item()
"""
QUERY = "timestamp,utilization.gpu,memory.used,clocks.sm,power.draw"


def compared(perfci, suite, base, head, *options):
    done = perfci("compare", suite, "--base", base, "--head", head, "--json", *options)
    assert done.stdout, done.stderr
    [scenario] = json.loads(done.stdout)["scenarios"]
    assert scenario["failure"] is None, scenario["failure"]
    return scenario


def readings_during(trial, log):
    """Return nvidia-smi's columns for the time in which the trial was measured."""
    spent_s = trial["spent_s"]
    start_s = datetime.fromisoformat(trial["started_at"]).timestamp()
    start_s += spent_s["launch"] + spent_s["warm-up"]
    rows = [
        [float(cell) for cell in cells]
        for at, *cells in csv.reader(log.read_text().splitlines()[:-1])
        if 0
        < datetime.strptime(at, "%Y/%m/%d %H:%M:%S.%f").astimezone().timestamp() - start_s
        < spent_s["measure"]
    ]
    assert len(rows) > 10, log.read_text()
    return zip(*rows, strict=True)


def test_a_run_waits_for_another_process_and_its_readings_agree_with_nvidia_smi(gpu_rig, tmp_path):
    rig, readings, hog_log = gpu_rig, tmp_path / "readings.csv", tmp_path / "hog.log"
    rig.commit()
    sampler = ["nvidia-smi", "-i=0", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]
    with Service(tmp_path / "service") as service:
        service.perfci("project", "add", rig.suite(measure_s=8, rounds=1))
        with ProcessTree([rig.python, "-c", HOG], log_path=hog_log):
            eventually(lambda: "busy" in hog_log.read_text(), 60)
            daemon = service.up()
            service.perfci("track", "gpu", "main")
            service.eventually(
                lambda: "busy" in service.http.get("/api/v1/fleet").text + daemon.log.read_text()
            )
            assert service.query("Trial.objects.count()") == 0
        with ProcessTree([*sampler, "-lms=100"], log_path=readings):
            [run] = service.settled_runs("gpu")
        assert run["state"] == "done"
        trial = service.query("Trial.objects.last().result_json")

    utilization, memory_mib, clock_mhz, watts = readings_during(trial, readings)
    metrics = trial["metrics"]
    joules = metrics["joules_per_token"] * trial["output_tokens"]
    pairs = {
        "utilization, %": (metrics["gpu_util_mean_pct"], fmean(utilization)),
        "peak memory, MiB": (metrics["gpu_memory_peak_mib"], max(memory_mib)),
        "clock, MHz": (metrics["gpu_clock_mean_mhz"], fmean(clock_mhz)),
        "power, W": (joules / trial["spent_s"]["measure"], fmean(watts)),
    }
    rig.note(f"testbed: {trial['testbed']}")
    for name, (ours, theirs) in pairs.items():
        rig.note(f"{name}: {ours:.1f}, and {theirs:.1f} by nvidia-smi")
    for name, (ours, theirs) in pairs.items():
        assert ours == pytest.approx(theirs, rel=0.1), name


def test_a_commit_against_itself_is_unchanged(gpu_rig, perfci):
    commit = gpu_rig.commit()

    scenario = compared(perfci, gpu_rig.suite(), commit, commit)

    gpu_rig.note(f"no change: {scenario['rounds']} rounds, noise {scenario['noise_pct']} %")
    assert scenario["outcome"] == "unchanged"


def test_synchronous_outputs_end_in_one_mail_with_that_cause(rig, tmp_path):
    rig.commit()
    with Service(tmp_path / "service") as service:
        service.perfci("project", "add", rig.suite())
        culprit = rig.commit("synchronous-outputs")
        service.up()
        service.perfci("track", "gpu", "main~1")
        service.perfci("track", "gpu", "main")
        [mail] = service.eventually(lambda: list(service.home.glob("mail/*.eml")))
        [alert] = service.items("projects/gpu/alerts")
        causes, typical = service.query(
            "[Alert.objects.get().causes_json, Alert.objects.get().run.verdict.typical]"
        )

    subject = email.message_from_bytes(mail.read_bytes(), policy=email.policy.default)["Subject"]
    rig.note(f"mail: {subject}")
    assert (alert["culprit"], causes[0]["kind"]) == (culprit, "synchronous-output-processing")
    assert culprit[:7] in subject
    assert "synchronous" in subject
    if rig.on_gpu:
        before, after = (typical[arm]["gpu_util_mean_pct"] for arm in ("base", "head"))
        rig.note(f"utilization with synchronous outputs: {before:.1f}% to {after:.1f}%")
        assert after < before - 2


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("copy", "kernel-change", "copy|elementwise"),
        ("attention", "kernel-change|backend-change", "attn|attention|flash|softmax|sdpa"),
        ("item", "device-sync", "check_finite"),
    ],
)
def test_a_fault_in_the_step_is_named_from_its_traces(rig, perfci, fault, kind, words):
    if not rig.on_gpu and fault != "item":
        pytest.skip("a CPU's trace has no kernels, so one fault shows all that it can")
    base, head = rig.commit(), rig.commit(fault)

    scenario = compared(perfci, rig.suite(max_rounds=1), base, head, "--profile")

    traces = sorted(Path(scenario["files"][-1]).glob("*/torch-trace.json.gz"))
    assert [each.parent.name for each in traces] == ["0-base", "0-head"]
    for trace in traces:
        rig.keep(trace, f"{fault}-{trace.parent.name[2:]}.json.gz")
        assert len(steps_of(read_trace(trace)).batches) > 5
    if rig.on_gpu:
        first = scenario["causes"][0]
        rig.note(f"{fault}: {first['kind']}: {first['summary']}")
        assert re.fullmatch(kind, first["kind"])
        assert re.search(words, json.dumps(first), re.IGNORECASE)
