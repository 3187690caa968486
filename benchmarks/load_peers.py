"""The load client beside `vllm bench serve`, GuideLLM and AIPerf: accuracy and CPU per token.

Needs two idle cores. Each client runs twice, for one wave of requests and for several; CPU per
token is the difference, which leaves start-up out. Errors are of the longer run.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from load_rig import SERVER_HELP, Cost, Shape, perfci_argv, print_target, run_client, serving


@dataclass(frozen=True)
class Client:
    # From the server's URL, the load and the tokenizer's folder; all but the command itself.
    arguments: Callable[[str, Shape, Path], list[str]]
    # Mean TTFT and TPOT in ms, from the folder that it ran in and what it printed.
    read: Callable[[Path, str], tuple[float, float]]


@dataclass(frozen=True)
class Score:
    ttft_error_ms: float
    tpot_error_pct: float
    cpu_us_per_token: float
    first_request_s: float


def perfci_arguments(url: str, shape: Shape, tokenizer: Path) -> list[str]:
    return [*perfci_argv(url, shape)[1:], f"--tokenizer={tokenizer}"]


def read_perfci(folder: Path, printed: str) -> tuple[float, float]:
    metrics = json.loads(printed)["metrics"]
    return metrics["ttft_mean_ms"], metrics["tpot_mean_ms"]


def vllm_arguments(url: str, shape: Shape, tokenizer: Path) -> list[str]:
    return [
        *("bench", "serve", f"--base-url={url}", "--model=reference", f"--tokenizer={tokenizer}"),
        *("--dataset-name=random", f"--random-input-len={shape.prompt_tokens}", "--ignore-eos"),
        *(f"--random-output-len={shape.output_tokens}", f"--num-prompts={shape.requests}"),
        *(f"--max-concurrency={shape.concurrency}", "--disable-tqdm"),
        *("--save-result", "--result-filename=result.json"),
    ]


def read_vllm(folder: Path, printed: str) -> tuple[float, float]:
    result = json.loads((folder / "result.json").read_text())
    return result["mean_ttft_ms"], result["mean_tpot_ms"]


def guidellm_arguments(url: str, shape: Shape, tokenizer: Path) -> list[str]:
    lengths = f"prompt_tokens={shape.prompt_tokens},output_tokens={shape.output_tokens}"
    return [
        "run",
        f"--backend=kind=openai_http,target={url},model=reference,request_format=/v1/completions",
        f"--profile=kind=concurrent,streams={shape.concurrency}",
        f"--constraint=kind=max_requests,count={shape.requests}",
        f"--tokenizer=kind=huggingface_auto,model={tokenizer}",
        f"--data=kind=synthetic_text,{lengths}",
        *("--output=kind=json,path=result.json", "--disable-console-interactive"),
    ]


def read_guidellm(folder: Path, printed: str) -> tuple[float, float]:
    metrics = json.loads((folder / "result.json").read_text())["benchmarks"][0]["metrics"]
    # Its "inter-token latency" is vLLM's TPOT, and so is AIPerf's.
    ttft, tpot = metrics["time_to_first_token_ms"], metrics["inter_token_latency_ms"]
    return ttft["successful"]["mean"], tpot["successful"]["mean"]


def aiperf_arguments(url: str, shape: Shape, tokenizer: Path) -> list[str]:
    return [
        *("profile", f"--url={url}", "--model=reference", f"--tokenizer={tokenizer}"),
        *("--endpoint-type=completions", "--streaming", "--use-server-token-count"),
        *(f"--isl={shape.prompt_tokens}", f"--osl={shape.output_tokens}"),
        *(f"--concurrency={shape.concurrency}", f"--request-count={shape.requests}"),
        *("--ui=none", "--no-gpu-telemetry", "--no-server-metrics", "--artifact-dir=."),
    ]


def read_aiperf(folder: Path, printed: str) -> tuple[float, float]:
    result = json.loads((folder / "profile_export_aiperf.json").read_text())
    return result["time_to_first_token"]["avg"], result["inter_token_latency"]["avg"]


PERFCI = Client(perfci_arguments, read_perfci)
PEERS = {
    "vllm": Client(vllm_arguments, read_vllm),
    "guidellm": Client(guidellm_arguments, read_guidellm),
    "aiperf": Client(aiperf_arguments, read_aiperf),
}


def score(command: Path, client: Client, shape: Shape, server: Path, tokenizer: Path) -> Score:
    def run(load: Shape) -> tuple[Cost, float, float]:
        with serving(server, ttft_ms=101, tpot_ms=20) as url, tempfile.TemporaryDirectory() as name:
            argv = [str(command.absolute()), *client.arguments(url, load, tokenizer.absolute())]
            cost = run_client(argv, url, Path(name))
            return cost, *client.read(Path(name), cost.output)

    (short, *_), (long, ttft_ms, tpot_ms) = (
        run(replace(shape, requests=shape.concurrency)),
        run(shape),
    )
    tokens = long.truth["output_tokens"] - short.truth["output_tokens"]
    return Score(
        ttft_ms - long.truth["ttft_mean_ms"],
        100 * (tpot_ms / long.truth["tpot_mean_ms"] - 1),
        1e6 * (long.core_busy_s - short.core_busy_s) / tokens,
        long.first_request_s,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help=SERVER_HELP)
    parser.add_argument("--tokenizer", type=Path, required=True, help="a model's folder")
    for name in PEERS:
        parser.add_argument(f"--{name}", type=Path, help=f"the {name} command")
    parser.add_argument("--concurrency", type=int, default=120)
    parser.add_argument("--requests", type=int, default=720)
    parser.add_argument("--output-tokens", type=int, default=256)
    options = parser.parse_args()
    clients = {name: (path, PEERS[name]) for name in PEERS if (path := getattr(options, name))}
    if not clients or options.requests <= options.concurrency:
        parser.error("name at least one peer, and more requests than the concurrency")
    clients = {"perfci": (Path(sys.executable).with_name("perfci"), PERFCI), **clients}
    shape = Shape(options.concurrency, options.requests, 128, options.output_tokens)
    print("| client | error in mean TTFT | error in mean TPOT | CPU per token | first request |")
    print("|---|---|---|---|---|")
    scores = {}
    for name, (command, client) in clients.items():
        scores[name] = each = score(command, client, shape, options.server, options.tokenizer)
        print(
            f"| {name} | {each.ttft_error_ms:+.1f} ms | {each.tpot_error_pct:+.3f}% "
            f"| {each.cpu_us_per_token:.0f} µs | {each.first_request_s:.1f} s |",
            flush=True,
        )
    ours = scores.pop("perfci")
    ttft_ratio = abs(ours.ttft_error_ms) / min(abs(each.ttft_error_ms) for each in scores.values())
    cpu_ratio = ours.cpu_us_per_token / min(each.cpu_us_per_token for each in scores.values())
    met = [
        print_target("Error in mean TTFT, over the best peer's", ttft_ratio, 0.2),
        print_target("Error in mean TPOT", abs(ours.tpot_error_pct), 0.1, "%"),
        print_target("CPU per token, over the best peer's", cpu_ratio, 0.6),
        print_target("First request", ours.first_request_s, 1, " s"),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
