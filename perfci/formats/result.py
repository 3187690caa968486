"""The result that every reader gives, and the checks that every result passes."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from perfci.errors import BadInput
from perfci.metrics import METRICS

ResultRole = Literal["subject", "reference", "overhead"]
# A pattern also makes pydantic refuse lone surrogates, which no database or JSON can hold.
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
MAX_NAME_CHARACTERS = 200
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS, pattern=r"^[^\x00-\x1f]*$")]
# No real figure comes near this limit, and sums and squares below it stay finite.
MAX_VALUE = 1e15
# These limit one import, whose results are all held in memory.
MAX_RESULTS = 250_000
MAX_FIGURES = 2_000_000
# A mean of ratios is not the ratio of the means, so only a large disagreement is noted.
_TPOT_AGREES_WITHIN = 1.5

# These are plain dataclasses with slots, since a pydantic model takes ten times the memory.
_VALIDATION = ConfigDict(allow_inf_nan=False, revalidate_instances="always")


@with_config(_VALIDATION)
@dataclass(frozen=True, slots=True)
class Settings:
    """The settings that distinguish runs of the same name; see `settings.split_unlike_runs`."""

    # The scenario, before any setting joined its name. Empty until the result is placed.
    scenario: Name = ""
    # Settings of the load, such as a prompt length or a cap on concurrency.
    load: dict[Name, Name] = field(default_factory=dict)
    # Whatever else the file says, such as vLLM's --metadata.
    labels: dict[Name, Name] = field(default_factory=dict)


_NO_SETTINGS = Settings()
_NO_ROUNDS: dict[str, list[float]] = {}


@with_config(_VALIDATION)
@dataclass(frozen=True, slots=True, kw_only=True)
class BenchmarkResult:
    """One benchmark's figures, under perfci's names."""

    format: Name
    # The file, and the place in it where it holds several results.
    source: Text = ""
    metrics: dict[str, float]
    # Metrics that the file has a place for and leaves empty. A correction removes their figures.
    blank: tuple[Name, ...] = ()
    notes: tuple[Text, ...] = ()
    # What the file says was run, such as "Qwen2-7B concurrency=32". Unlike ones are never pooled.
    workload: Name = ""
    settings: Settings = field(default_factory=lambda: _NO_SETTINGS)
    # These say where the result belongs, and are empty if the file does not say.
    commit: Name = ""
    scenario: Name = ""
    testbed: Annotated[str, Field(max_length=500, pattern=r"^[^\x00-\x1f]*$")] = ""
    role: ResultRole | None = None
    # Only perfci's own export has these. Rounds are given where a value sums up several.
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-z]{0,64}$")] = ""
    simulated: Text = ""
    rounds: dict[Name, list[float]] = field(default_factory=dict)

    @property
    def is_blank_row(self) -> bool:
        """A row with no figure only removes earlier figures, and is not shown."""
        return bool(self.blank) and not (self.metrics or self.notes)


_RESULT = TypeAdapter(BenchmarkResult)


def validated(given: object, source: str) -> BenchmarkResult:
    """Make a result of a mapping, or check the fields of one that a reader has made."""
    try:
        return _RESULT.validate_python(given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))[:80] or "result"
        is_text = problem["type"] in ("string_pattern_mismatch", "string_unicode")
        reason = "holds characters that it cannot have" if is_text else problem["msg"]
        raise BadInput(f"{source}: {name}: {reason}. Correct it.") from None


def fields_of(result: BenchmarkResult) -> dict[str, Any]:
    """Return the result as JSON values, without the fields that have their defaults."""
    fields: dict[str, Any] = _RESULT.dump_python(result, mode="json", exclude_defaults=True)
    return fields


def within_limits(results: Iterable[BenchmarkResult]) -> list[BenchmarkResult]:
    """Collect the results of one import, and stop reading as soon as there are too many."""
    collected, figures = [], 0
    for result in results:
        collected.append(result)
        figures += len(result.metrics)
        if len(collected) > MAX_RESULTS or figures > MAX_FIGURES:
            raise BadInput(
                f"{result.source}: one import takes {MAX_RESULTS:,} results and {MAX_FIGURES:,} "
                "figures. Import these in parts."
            )
    return collected


def checked(result: BenchmarkResult) -> BenchmarkResult:
    """Refuse impossible figures, and drop the zeros that tools write for "not measured"."""
    result = validated(result, result.source)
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
    if not kept and (zeros or not result.blank):
        notes.append("It holds no figure that perfci tracks.")
    notes += _note_on_tpot(kept, result.settings)
    blank = (*result.blank, *zeros) if zeros else result.blank
    # The rows of a long table share equal names and empty values, to save memory.
    return replace(
        result,
        metrics=kept,
        blank=blank,
        notes=tuple(notes),
        commit=sys.intern(result.commit),
        scenario=sys.intern(result.scenario),
        settings=_NO_SETTINGS if result.settings == _NO_SETTINGS else result.settings,
        rounds=result.rounds or _NO_ROUNDS,
    )


def _note_on_tpot(metrics: dict[str, float], settings: Settings) -> list[str]:
    """Some tools count chunks or guess at tokens, and then contradict their own latencies."""
    tokens = settings.labels.get("mean_output_len", "")
    tpot_ms, ttft_ms, e2e_ms = (metrics.get(f"{name}_mean_ms") for name in ("tpot", "ttft", "e2e"))
    if not (tpot_ms and ttft_ms and e2e_ms and tokens.isdecimal() and int(tokens) > 1):
        return []
    implied_ms = (e2e_ms - ttft_ms) / (int(tokens) - 1)
    if 1 / _TPOT_AGREES_WITHIN < implied_ms / tpot_ms < _TPOT_AGREES_WITHIN:
        return []
    return [
        f"Its mean TPOT is {tpot_ms:.4g} ms, but its own latencies and output lengths give "
        f"{implied_ms:.4g} ms. The file's figure is kept; check how the tool counted tokens."
    ]


def workload_of(model: object = None, **load: object) -> str:
    """Settings that are absent or unlimited are left out, so every version of a tool agrees."""
    words = [model.rstrip("/").rpartition("/")[2][:80]] if isinstance(model, str) else []
    for setting, given in load.items():
        if number := positive(given):
            words.append(f"{setting}={number:g}")
    return "".join(letter for letter in " ".join(words) if letter.isprintable()).strip()


def positive(value: object) -> float | None:
    """Return a setting as a number, or None if it is no number, zero or unlimited."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 < number < MAX_VALUE else None


def listing_note(what: str, items: Iterable[str]) -> tuple[str, ...]:
    """Return one note that lists the first dozen items, or no note if there are no items."""
    shown = ["".join(filter(str.isprintable, item[:40])) for item in items]
    more = " and more" if len(shown) > 12 else ""
    return (f"{what}: {', '.join(shown[:12])}{more}.",) if shown else ()


def unread_note(figures: Iterable[str]) -> tuple[str, ...]:
    return listing_note("Figures not read", figures)


def error_rate(completed: float | None, failed: float | None) -> dict[str, float]:
    if completed is None or failed is None or min(completed, failed) < 0 or not completed + failed:
        return {}
    return {"error_rate_pct": 100 * (failed / (completed + failed))}
