"""The load client and `vllm bench serve` take turns on one real vLLM. Do they agree?

Start the server with `--served-model-name reference`. Token counts must be equal, and each
latency's difference within the 99% interval that the turns' own noise gives it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from load_peers import perfci_arguments, vllm_arguments
from load_rig import NO_REPORTS, Shape
from scipy import stats

SHAPE = Shape(concurrency=8, requests=48, prompt_tokens=128, output_tokens=64)
# Our name for each figure, and the peer's.
FIGURES = {
    "output_tokens": "total_output_tokens",
    "ttft_mean_ms": "mean_ttft_ms",
    "tpot_mean_ms": "mean_tpot_ms",
    "itl_mean_ms": "mean_itl_ms",
}


def our_turn(url: str, tokenizer: Path) -> list[float]:
    argv = [str(Path(sys.executable).with_name("perfci")), *perfci_arguments(url, SHAPE, tokenizer)]
    result = json.loads(subprocess.check_output(argv))
    return [(result | result["metrics"])[name] for name in FIGURES]


def peers_turn(command: Path, url: str, tokenizer: Path, seed: int) -> list[float]:
    argv = [str(command), *vllm_arguments(url, SHAPE, tokenizer), f"--seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_output([*argv, "--temperature=0"], cwd=folder, env=os.environ | NO_REPORTS)
        result = json.loads(Path(folder, "result.json").read_text())
    return [result[name] for name in FIGURES.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--tokenizer", type=Path, required=True, help="the model's folder")
    parser.add_argument("--vllm", type=Path, required=True, help="a current vllm command")
    parser.add_argument("--turns", type=int, default=6, choices=range(2, 21), metavar="N")
    options = parser.parse_args()
    url, tokenizer, vllm = options.url, options.tokenizer.absolute(), options.vllm.absolute()
    our_turn(url, tokenizer)  # Warms the server.
    turns = np.array(
        [
            (our_turn(url, tokenizer), peers_turn(vllm, url, tokenizer, seed))
            for seed in range(options.turns)
        ]
    )
    print("| figure | perfci | vllm bench serve | noise of the difference | agree |")
    print("|---|---|---|---|---|")
    agreed = []
    for name, (ours, theirs) in zip(FIGURES, turns.T, strict=True):
        noise = stats.t.ppf(0.995, options.turns - 1) * stats.sem(ours - theirs)
        noise *= name != "output_tokens"
        agreed.append(abs(ours.mean() - theirs.mean()) <= noise)
        verdict = "yes" if agreed[-1] else "NO"
        print(f"| {name} | {ours.mean():.2f} | {theirs.mean():.2f} | ±{noise:.2f} | {verdict} |")
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
