"""`perfci load`: load a running server."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput, PerfciError

if TYPE_CHECKING:
    from perfci.suite.workload import Protocol, Workload
    from workers.load.result import LoadResult

_PROTOCOLS = click.Choice(["openai-completions", "openai-chat", "generate"], case_sensitive=False)
_DISTRIBUTIONS = click.Choice(["uniform", "lognormal"], case_sensitive=False)
_JSON_FIELDS = (
    *("metrics", "completed", "failed", "output_tokens", "errors", "notes"),
    *("client_limited", "client_lag_p99_ms"),
)


@click.command("load")
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--protocol", type=_PROTOCOLS, default="openai-completions", show_default=True)
@click.option("--model", help="By default, the first that the server lists.")
@click.option("--concurrency", type=int, help="Requests in flight.  [default: 8]")
@click.option("--rate", type=float, help="Requests a second, instead of a concurrency.")
@click.option("--burstiness", type=float, help="With --rate: 1 is Poisson, less is burstier.")
@click.option("--requests", type=int, help="Requests measured.  [default: 64]")
@click.option("--warmup-requests", type=int, default=0, help="Requests sent first, unmeasured.")
@click.option("--prompt-tokens", type=int, help="Words, with no tokenizer.  [default: 128]")
@click.option("--output-tokens", type=int, help="Tokens asked for.  [default: 64]")
@click.option("--length-distribution", type=_DISTRIBUTIONS, help="Of the two spreads.")
@click.option("--prompt-spread-pct", type=float, help="How much prompt lengths vary.")
@click.option("--output-spread-pct", type=float, help="How much output lengths vary.")
@click.option("--shared-prefix-tokens", type=int, help="How much of each prompt is shared.")
@click.option("--shared-prefixes", type=int, help="How many different prefixes there are.")
@click.option("--dataset", metavar="FILE", help="ShareGPT JSON, or a JSON-lines trace.")
@click.option("--goodput-ttft-ms", type=float, help="The most TTFT that counts as good.")
@click.option("--goodput-tpot-ms", type=float, help="The most TPOT that counts as good.")
@click.option("--goodput-e2e-ms", type=float, help="The most latency that counts as good.")
@click.option("--stall-timeout-s", type=float, help="The longest wait for a token.  [default: 60]")
@click.option("--tokenizer", type=click.Path(path_type=Path), help="tokenizer.json, or its folder.")
@click.option("--seed", type=int, help="By default a new one, which misses the prefix cache.")
@click.option("--api-key", envvar="PERFCI_LOAD_API_KEY", show_envvar=True, help="A bearer token.")
@json_option
def command(
    urls: tuple[str, ...],
    protocol: "Protocol",
    model: str | None,
    tokenizer: Path | None,
    seed: int | None,
    api_key: str | None,
    as_json: bool,
    **workload_keys: Any,
) -> None:
    """Load a running server, and print its latency and throughput.

    URL is the server's root. Several are loaded round-robin.
    """
    import secrets

    from workers.load.client import measure, warm_up
    from workers.load.job import LoadJob

    seed = secrets.randbelow(2**31) if seed is None else seed
    if tokenizer and tokenizer.is_dir():
        tokenizer /= "tokenizer.json"
    job = LoadJob(urls, protocol, _workload(workload_keys), model, seed, tokenizer, api_key)
    result = warm_up(job)
    stage = "warm-up" if result.failed and not result.completed else "load"
    if stage == "load":
        result = measure(job)
    if as_json:
        print_json({name: getattr(result, name) for name in _JSON_FIELDS} | {"seed": seed})
    else:
        click.echo("\n".join(_lines(result, seed)))
    if result.gave_up or not result.completed:
        raise PerfciError(f"the {stage} of {' '.join(urls)} failed: {next(iter(result.errors))}")


def _workload(keys: dict[str, Any]) -> "Workload":
    from pydantic import ValidationError

    from perfci.suite.workload import Workload

    try:
        return Workload(**{key: value for key, value in keys.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        words = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        words = " ".join([*(f'"{key}"' for key in problem["loc"][:1]), words])
        for key in keys:
            words = words.replace(f'"{key}"', f"--{key.replace('_', '-')}")
        raise BadInput(f"{words}.") from error


def _lines(result: "LoadResult", seed: int) -> list[str]:
    metrics, statistics = result.metrics, ("mean", "p50", "p90", "p99")
    lines = [
        f"{result.completed} requests completed and {result.failed} failed; "
        f"{result.output_tokens} output tokens; seed {seed}"
    ]
    if result.completed:
        lines += ["", f"{'ms':<4}" + "".join(f"{name:>11}" for name in statistics)]
        lines += [
            f"{latency.upper():<4}"
            + "".join(f"{metrics[f'{latency}_{name}_ms']:>11.2f}" for name in statistics)
            for latency in ("ttft", "tpot", "itl", "e2e")
            if f"{latency}_mean_ms" in metrics
        ]
        rates = {
            "output_tokens_per_s": "output tokens/s",
            "requests_per_s": "requests/s",
            "goodput_per_s": "of them within the limits",
        }
        shown = [f"{metrics[name]:.2f} {unit}" for name, unit in rates.items() if name in metrics]
        lines += ["", ", ".join(shown)]
    lines += [f"{count} failed: {words}" for words, count in result.errors.items()]
    return [*lines, *result.notes]
