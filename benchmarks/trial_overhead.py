"""perfci's own share of a warm trial, and the CPU that its probes use.

Runs a track run of the incident's size against a server that answers at once. The share is the
wall time between two trials' ends, less the server's launch, its load and its stop.
With --image, as root with Podman, it also gives what a container adds to a whole trial.
"""

import argparse
import os
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from perfci.suite.reader import parse_suite
from perfci.wire.results import Plan, Trial
from tests.support.images import PYTHON, private_podman
from workers.placement.local import LocalPlacement
from workers.probes.gpu_sampler import sampling_gpus
from workers.probes.gpus import find_gpus
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

SERVER = Path(__file__).parents[1] / "tests" / "support" / "toy_server.py"
SUITE = f"""
[targets.toy]
kind = "command"
command = "{{python}} {SERVER} {{port}}"

[scenarios.incident]
subject = "toy"
gpus_per_instance = 0
rounds = 5

[scenarios.incident.workload]
concurrency = 120
requests = 1200
warmup_requests = 120
prompt_tokens = 1024
output_tokens = 256
"""
PROBED_S = 20


def _trial_ends(text: str, folder: Path, model: Path | None) -> list[tuple[float, Trial]]:
    (folder / "speed.json").write_text('{"ttft_ms": 0, "tpot_ms": 0}')
    suite = parse_suite(text, "the benchmark's suite", folder)
    scenario = suite.scenarios["incident"].model_copy(update={"model": model and str(model)})
    plan = Plan(
        kind="track",
        repo=None,
        folder=str(folder),
        scenario=scenario,
        targets=suite.targets,
        head="",
    )
    ends: list[tuple[float, Trial]] = []
    order = Order(plan, lambda trial, _: ends.append((time.monotonic(), trial)))
    (result,) = run_rounds([order], LocalPlacement(()))
    if result.failure:
        raise SystemExit(result.failure.reason)
    return ends


def own_shares_s(folder: Path, model: Path | None) -> list[float]:
    ends = _trial_ends(SUITE, folder, model)
    return [
        end_s - before_s - sum(s for part, s in trial.spent_s.items() if part != "perfci")
        for (before_s, _), (end_s, trial) in pairwise(ends)
    ]


def container_adds_s(folder: Path) -> float:
    """The same server and Python, started on the host and in an image of the host's files."""
    medians_s = []
    with private_podman() as podman:
        os.environ["PERFCI_CONTAINER_RUNTIME"] = podman.setting
        image = podman.make_image("localhost/toy:1", {str(SERVER): SERVER})
        for place in (f'interpreter = "{PYTHON}"', f'image = "{image}"'):
            text = SUITE.replace('kind = "command"', f'kind = "command"\n{place}')
            ends = _trial_ends(text.replace("requests = 1200", "requests = 120"), folder, None)
            medians_s.append(median(after - before for (before, _), (after, _) in pairwise(ends)))
    return medians_s[1] - medians_s[0]


def probes_pct_of_a_core() -> float:
    before_s = time.process_time()
    with sampling_gpus([str(index) for index in find_gpus()]):
        time.sleep(PROBED_S)
    return 100 * (time.process_time() - before_s) / PROBED_S


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder with a tokenizer.json")
    parser.add_argument("--image", action="store_true")
    given = parser.parse_args()
    model = given.model
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PERFCI_HOME"] = f"{folder}/home"
        shares_s = own_shares_s(Path(folder), model and model.absolute())
        if given.image:
            print(f"a container adds {container_adds_s(Path(folder)):.2f} s to a trial (target: 2)")
    typical_s, most_s = median(shares_s), max(shares_s)
    print(f"perfci's share of a warm trial: median {typical_s:.2f} s, most {most_s:.2f} s")
    if gpus := find_gpus():
        print(
            f"GPU probes: {probes_pct_of_a_core():.2f}% of a core for {len(gpus)} x {gpus[0].kind}"
        )
    else:
        print("GPU probes: not measured, as NVML finds no GPU")


if __name__ == "__main__":
    main()
