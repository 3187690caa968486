"""`perfci load`: load a running server."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfci.commands.output import json_option, print_json
from perfci.errors import BadInput, PerfciError

if TYPE_CHECKING:
    from perfci.suite.workload import Protocol, Workload
    from workers.load.job import LoadResult

_PROTOCOLS = click.Choice(
    ["openai-completions", "openai-chat", "openai-responses", "anthropic-messages", "generate"],
    case_sensitive=False,
)
_DISTRIBUTIONS = click.Choice(["uniform", "lognormal"], case_sensitive=False)
_JSON_FIELDS = (
    *("metrics", "completed", "failed", "output_tokens", "errors", "notes"),
    *("client_limited", "client_lag_p99_ms"),
)


def _rate(_: click.Context, __: click.Parameter, text: str | None) -> float | str | None:
    if text is None or text.strip().lower() == "max":
        return text and "max"
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r:.40} is neither a number nor max") from None


@click.command("load")
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option(
    "--protocol",
    type=_PROTOCOLS,
    help="By default, the one whose route the URL ends in, or openai-completions.",
)
@click.option("--model", help="By default, the first that the server lists.")
@click.option("--concurrency", type=int, help="Requests in flight.  [default: 8]")
@click.option(
    "--rate",
    metavar="FLOAT|max",
    callback=_rate,
    help="Requests a second, instead of a concurrency. max finds the highest within the limits.",
)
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
@click.option("--history-tokens", type=int, help="Earlier messages, beside the prompt.")
@click.option("--history-pct", type=float, help="The share of requests that have them.")
@click.option("--script", type=click.Choice(["latin", "mixed"]), help="The prompts' characters.")
@click.option("--images", type=int, help="Made-up images in each request.")
@click.option("--cancel-after-tokens", type=int, help="Drop each stream after so many tokens.")
@click.option("--dataset", metavar="FILE", help="ShareGPT JSON, or a trace in JSON lines or CSV.")
@click.option("--turns", type=int, help="Requests in each conversation.  [default: 1]")
@click.option("--turn-pause-ms", type=float, help="From an answer's end to the next turn.")
@click.option("--body", metavar="JSON", help="An object merged into every request.")
@click.option("--omit", metavar="FIELD", multiple=True, help="A field to leave out, such as a.b.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="One to send.")
@click.option("--path", help="What follows the URL, in place of the protocol's route.")
@click.option("--max-tokens-field", metavar="FIELD", help="The output length's name in requests.")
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
    protocol: "Protocol | None",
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
    from workers.load.endpoint import protocol_named_by
    from workers.load.job import LoadJob

    seed = secrets.randbelow(2**31) if seed is None else seed
    if tokenizer and tokenizer.is_dir():
        tokenizer /= "tokenizer.json"
    workload = _workload(workload_keys)
    named = {protocol_named_by(workload.path or url) for url in urls} - {None}
    if not protocol and len(named) > 1:
        raise BadInput("the URLs end in the routes of different protocols. Choose with --protocol.")
    protocol = protocol or next(iter(named), None) or "openai-completions"
    job = LoadJob(urls, protocol, workload, model, seed, tokenizer, api_key, from_command=True)
    result = warm_up(job)
    stage = "warm-up" if result.failed and not result.completed else "load"
    if stage == "load":
        result = measure(job)
    if named - {protocol} and not workload.path:
        note = f"The URL's own route was not loaded, since --protocol is {protocol}."
        result = replace(result, notes=(*result.notes, note))
    if as_json:
        print_json({name: getattr(result, name) for name in _JSON_FIELDS} | {"seed": seed})
    else:
        click.echo("\n".join(_lines(result, seed)))
    if result.gave_up or not result.completed:
        raise PerfciError(f"the {stage} of {' '.join(urls)} failed: {result.commonest_error}")


def _workload(keys: dict[str, Any]) -> "Workload":
    from pydantic import ValidationError

    from perfci.suite.workload import Workload

    keys = keys | {"body": _body(keys["body"]), "headers": _headers(keys["headers"])}
    try:
        return Workload(**{key: value for key, value in keys.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        words = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        words = " ".join([*(f'"{key}"' for key in problem["loc"][:1]), words])
        words = words.replace('"headers"', "--header")
        for key in keys:
            words = words.replace(f'"{key}"', f"--{key.replace('_', '-')}")
        raise BadInput(f"{words}.") from error


def _body(text: str | None) -> dict[str, Any]:
    remedy = """Give one JSON object, such as '{"top_k": 5}'."""
    try:
        body = {} if text is None else json.loads(text)
    except RecursionError:
        raise BadInput(f"--body is nested too deeply. {remedy}") from None
    except ValueError as error:
        raise BadInput(f"--body is not JSON: {error}. {remedy}") from error
    if not isinstance(body, dict):
        raise BadInput(f"--body is not an object. {remedy}")
    return body


def _headers(lines: tuple[str, ...]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:
            raise BadInput("--header lacks a colon. Write it as 'Name: value'.")
        if name in headers:
            raise BadInput(
                "--header gives one name twice. Keep one, or join the values with commas."
            )
        headers[name] = value
    return headers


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
    if "capacity_per_s" in metrics:
        lines.append(f"Capacity: {metrics['capacity_per_s']:.2f} requests/s within the limits")
    lines += [f"{count} failed: {words}" for words, count in result.errors.items()]
    return [*lines, *result.notes]
