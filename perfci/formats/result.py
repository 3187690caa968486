"""What every reader gives."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from perfci.errors import BadInput
from perfci.metrics import METRICS
from perfci.wire.base import Value

Role = Literal["subject", "reference", "overhead"]
# A pattern also makes pydantic refuse lone surrogates, which no database or JSON can hold.
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
MAX_NAME_CHARACTERS = 200
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS, pattern=r"^[^\x00-\x1f]*$")]
# No real figure comes near it, and sums and squares of smaller ones stay finite.
MAX_VALUE = 1e15


class Settings(Value):
    """What tells a run from others of the same name; see `settings.kept_apart`."""

    # The scenario, before any setting joined its name. Empty until the result is placed.
    scenario: Name = ""
    # Of the load, such as a prompt length or a cap on concurrency.
    load: dict[Name, Name] = {}
    # Whatever else the file says, such as vLLM's --metadata.
    labels: dict[Name, Name] = {}


class Result(Value):
    """One benchmark's figures, under perfci's names."""

    format: Name
    # The file, and the place in it where it holds several results.
    source: Text = ""
    metrics: dict[str, float]
    notes: tuple[Text, ...] = ()
    # What the file says was run, such as "Qwen2-7B concurrency=32". Unlike ones are never pooled.
    workload: Name = ""
    settings: Settings = Settings()
    # Where it belongs. Empty where the file does not say.
    commit: Name = ""
    scenario: Name = ""
    testbed: Annotated[str, Field(max_length=500, pattern=r"^[^\x00-\x1f]*$")] = ""
    role: Role | None = None
    # Only perfci's own export has these. Rounds are given where a value sums up several.
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-z]{0,64}$")] = ""
    simulated: Text = ""
    rounds: dict[Name, list[float]] = {}


def checked(result: Result) -> Result:
    """Refuse impossible figures, and drop the zeros that tools write for "not measured"."""
    for name, value in result.metrics.items():
        if name not in METRICS:
            raise BadInput(f"{result.source}: {name[:60]!r} is not one of perfci's metrics.")
        most = 100 if METRICS[name].unit == "%" else MAX_VALUE
        least, most = (-MAX_VALUE, MAX_VALUE) if result.role == "overhead" else (0, most)
        for each in (value, *result.rounds.get(name, ())):
            if not least <= each <= most:
                raise BadInput(f"{result.source}: {name} cannot be {each:g}. Correct or remove it.")
    # An export has a fingerprint, and its zeros were measured.
    may_hide_gaps = not result.fingerprint and result.role != "overhead"
    zeros = [
        name
        for name in METRICS
        if may_hide_gaps and result.metrics.get(name) == 0 and name.endswith(("_ms", "_per_s"))
    ]
    kept = {n: result.metrics[n] for n in METRICS if n in result.metrics and n not in zeros}
    notes = list(result.notes)
    if zeros:
        notes.append(f"Read as not measured, since the file says 0: {', '.join(zeros)}.")
    if not kept:
        notes.append("It holds no figure that perfci tracks.")
    return result.model_copy(update={"metrics": kept, "notes": tuple(notes)})


def workload_of(model: object = None, **load: object) -> str:
    """Settings that are absent or unlimited are left out, so every version of a tool agrees."""
    words = [model.rstrip("/").rpartition("/")[2][:80]] if isinstance(model, str) else []
    for setting, given in load.items():
        try:
            number = float(str(given))
        except ValueError:
            continue
        if 0 < number < MAX_VALUE:
            words.append(f"{setting}={number:g}")
    return "".join(letter for letter in " ".join(words) if letter.isprintable()).strip()


def listing_note(what: str, items: Iterable[str]) -> tuple[str, ...]:
    """A note that lists the first dozen, or none if there are none."""
    shown = ["".join(filter(str.isprintable, item[:40])) for item in items]
    more = " and more" if len(shown) > 12 else ""
    return (f"{what}: {', '.join(shown[:12])}{more}.",) if shown else ()


def unread_note(figures: Iterable[str]) -> tuple[str, ...]:
    return listing_note("Figures not read", figures)


def error_rate(completed: float | None, failed: float | None) -> dict[str, float]:
    if completed is None or failed is None or min(completed, failed) < 0 or not completed + failed:
        return {}
    return {"error_rate_pct": 100 * (failed / (completed + failed))}
