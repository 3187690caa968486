"""The load client's accuracy and cost with conversations, beside those with lone requests.

Needs two idle cores, and about 80 seconds. CPU per token is the difference between a long run and
one of a single wave, which leaves start-up out.
"""

import argparse
import json
import sys
from dataclasses import replace

from load_rig import METRONOME, Cost, Shape, perfci_argv, print_target, run_client, serving


def run(shape: Shape, turns: int) -> Cost:
    with serving(METRONOME, ttft_ms=101, tpot_ms=20) as url:
        return run_client([*perfci_argv(url, shape), f"--turns={turns}"], url)


def meets_targets(shape: Shape, turns: int, one_wave: Cost) -> bool:
    cost = run(shape, turns)
    result, truth = json.loads(cost.output), cost.truth
    tokens = (shape.requests - shape.concurrency) * shape.output_tokens
    cpu_us = 1e6 * (cost.process_cpu_s - one_wave.process_cpu_s) / tokens
    ttft_error_ms = result["metrics"]["ttft_mean_ms"] - truth["ttft_mean_ms"]
    tpot_error_pct = 100 * (result["metrics"]["tpot_mean_ms"] / truth["tpot_mean_ms"] - 1)
    print(f"--turns={turns}: {result['completed']} requests completed.", *result["notes"])
    # Half the best peer's error in TTFT, and no more than its error in TPOT or its CPU.
    met = [
        print_target("  Error in mean TTFT", abs(ttft_error_ms), 13, " ms"),
        print_target("  Error in mean TPOT", abs(tpot_error_pct), 0.1, "%"),
        print_target("  CPU per token", cpu_us, 58, " µs"),
    ]
    return all(met) and not result["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=120)
    parser.add_argument("--output-tokens", type=int, default=256)
    options = parser.parse_args()
    turns = 6
    shape = Shape(options.concurrency, turns * options.concurrency, 128, options.output_tokens)
    one_wave = run(replace(shape, requests=shape.concurrency), turns=1)
    met = [meets_targets(shape, each, one_wave) for each in (1, turns)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
