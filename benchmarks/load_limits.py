"""The load client at its limits: 1,000 streams, and a million tokens of cumulative text."""

import argparse
import json
import sys
from pathlib import Path

from load_rig import METRONOME, SERVER_HELP, Shape, perfci_argv, print_target, run_client, serving


def many_streams() -> bool:
    with serving(METRONOME, ttft_ms=101, tpot_ms=20) as url:
        cost = run_client(perfci_argv(url, Shape(1000, 2000, 128, 256)), url)
    result, true_ms = json.loads(cost.output), cost.truth["tpot_mean_ms"]
    tpot_ms = result["metrics"]["tpot_mean_ms"]
    print(
        f"{cost.truth['peak_concurrency']} streams, {result['failed']} failed: TPOT {tpot_ms:.3f} "
        f"ms; the server aimed at 20 ms and kept {true_ms:.3f} ms. "
        f"{1e6 * cost.process_cpu_s / result['output_tokens']:.0f} µs of CPU a token.",
        *result["notes"],
    )
    # Against both: a server that fell behind did not offer the load in question.
    error_pct = 100 * max(abs(tpot_ms / true_ms - 1), abs(tpot_ms / 20 - 1))
    return print_target("Error in mean TPOT", error_pct, 1, "%") and not result["failed"]


def cumulative_text(server: Path) -> bool:
    with serving(server, ttft_ms=101, tpot_ms=2) as url:
        cost = run_client(perfci_argv(url, Shape(120, 1000, 1024, 1000), "generate"), url)
    result = json.loads(cost.output)
    print(f"{result['output_tokens']:,} tokens of /generate text, {result['failed']} failed.")
    return print_target("Peak memory", cost.peak_mb, 300, " MB") and not result["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=SERVER_HELP)
    server = parser.parse_args().server
    sys.exit(not all([many_streams(), cumulative_text(server)]))


if __name__ == "__main__":
    main()
