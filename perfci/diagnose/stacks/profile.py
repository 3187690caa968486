"""Read py-spy's profiles, raw or speedscope, whatever flags they were taken with."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from perfci.diagnose.amounts import totals
from perfci.diagnose.frames import MAX_NAME_CHARS, Stack, frame_of, parse_frame
from perfci.diagnose.profile_files import EXPECTED, kind_of, open_chunks
from perfci.errors import BadInput

MAX_CHARS = {"folded": 256 * 2**20, "speedscope": 64 * 2**20}
_LIMIT = "256 MiB (64 MiB as speedscope)"
MAX_DISTINCT_STACKS = 200_000
MAX_DEPTH = 2000
MAX_COMMAND_LINES = 5000
PY_SPY_SAMPLE_S = 0.01

_PROCESS = re.compile(r'process (\d+):"(.*?)"(?:;(?! )|$)')
_COMMAND_START = re.compile(r'(?:^|;)process \d+:"')
_COMMAND_END = re.compile(r'"(?:;(?! )|\s\d+\s*$)')
_THREAD = re.compile(
    r"thread \((\w+)\)(?:: ?(.*?))?(?: \[(?:(\d{1,4})% CPU )?over (\d{1,6}\.\d+) s\])?"
)
_SECONDS_BY_UNIT = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
_SPEEDSCOPE_THREAD = re.compile(r'(?:Process (\d+) )?Thread (\w+)(?: "(.*)")?')


class Thread(NamedTuple):
    """A thread's fields are all empty unless py-spy ran with --threads and --subprocesses."""

    pid: str = ""
    program: str = ""
    id: str = ""
    name: str = ""
    # Only perfci's own sampler records these.
    cpu_pct: int | None = None
    sampled_s: float | None = None


class StackSample(NamedTuple):
    thread: Thread
    stack: Stack
    # This is the innermost frame's line, or 0 if it is unknown.
    line: int = 0
    # Only torch traces record this.
    gpu_busy: bool | None = None


@dataclass(frozen=True)
class Profile:
    counts: dict[StackSample, float]
    sample_s: float = PY_SPY_SAMPLE_S
    # How many times it sampled, where that is known.
    ticks: float | None = None


def annotated_thread(thread_id: str, name: str, cpu_s: float | None, sampled_s: float) -> str:
    """Add CPU use to py-spy's label for a thread, so that spinning can be told from sleeping."""
    cpu = "" if cpu_s is None else f"{max(0, cpu_s / sampled_s):.0%} CPU "
    return f"thread ({thread_id}): {name} [{cpu}over {sampled_s:.2f} s]"


@lru_cache(maxsize=1024)
def program_name(command: str) -> str:
    """Return the script, module or process title in a command line."""
    words = command.split()
    if words and "python" in words[0].rpartition("/")[2]:
        if "--multiprocessing-fork" in words:
            return "subprocess"
        options_end = next((i for i, word in enumerate(words) if i and word[0] != "-"), 0)
        words = ["python"] if "-c" in words[:options_end] else words[options_end:]
    name = words[0].rpartition("/")[2][:MAX_NAME_CHARS] if words else ""
    # Ray adds the running method to an actor's title.
    return name.partition(".")[0] if name.startswith("ray::") else name


def read_stacks(paths: Sequence[Path]) -> Profile:
    kept: list[tuple[StackSample, float]] = []
    sample_s = PY_SPY_SAMPLE_S
    for path in paths:
        kind = kind_of(path)
        if kind == "trace":
            raise BadInput(f"{path}: not a stack profile. {EXPECTED}")
        with open_chunks(path, MAX_CHARS[kind], _LIMIT) as chunks:
            if kind == "speedscope":
                samples, sample_s = _read_speedscope(path, chunks)
            else:
                samples = _read_folded(path, chunks)
        own = [(sample, count) for sample, count in samples.items() if count and sample.stack]
        if not own:
            raise BadInput(f"{path}: holds no samples. Profile the server while it is under load.")
        kept += own
    counts = totals(kept)
    return Profile(counts, _measured_sample_s(counts) or sample_s)


def _measured_sample_s(counts: dict[StackSample, float]) -> float | None:
    """On a busy host py-spy falls behind the rate that it was asked for."""
    by_thread = totals((sample.thread, count) for sample, count in counts.items())
    periods_s = [thread.sampled_s / n for thread, n in by_thread.items() if thread.sampled_s]
    return min(periods_s, default=None)


def _lines(path: Path, chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split("\n")
        yield from whole
        if len(rest) > 2**20:
            raise BadInput(f"{path}: has a line of over 1 MiB, so it is no profile. {EXPECTED}")
    yield rest


def _records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each record and its last line's number. A command line may hold line breaks."""
    held: list[str] = []
    number = 0
    for number, line in enumerate(lines, 1):
        is_in_command = False
        if held or line.startswith("process "):
            *earlier, last_command = _COMMAND_START.split(line)
            is_in_command = bool(held or earlier) and not _COMMAND_END.search(last_command)
        held.append(line)
        if not is_in_command or len(held) > MAX_COMMAND_LINES:
            yield number, " ".join(held)
            held.clear()
    yield number, " ".join(held)


def _read_folded(path: Path, chunks: Iterable[str]) -> dict[StackSample, float]:
    counts: Counter[str] = Counter()
    for number, line in _records(_lines(path, chunks)):
        words = line.strip().rsplit(maxsplit=1)
        if not words or words[0].startswith("#"):
            continue
        if not (words[-1].isascii() and words[-1].isdecimal() and len(words[-1]) < 16):
            problem = "truncated or damaged" if counts else "not a profile"
            raise BadInput(
                f"{path}: {problem}: line {number} does not end in a sample count. {EXPECTED}"
            )
        counts[words[0] if len(words) == 2 else ""] += int(words[-1])
        _check_size(path, len(counts), line.count(";"))
    if not any(";" in stack or stack.endswith(")") for stack in counts):
        raise BadInput(f"{path}: holds no call stacks. {EXPECTED}")
    return totals((_folded_sample(text), count) for text, count in counts.items())


def _folded_sample(text: str) -> StackSample:
    thread, start = Thread(), 0
    # A command line may itself hold semicolons.
    while process := _PROCESS.match(text, start):
        thread, start = Thread(process[1], program_name(process[2])), process.end()
    parts = [part for part in map(str.strip, text[start:].split(";")) if part]
    if parts and (label := _THREAD.fullmatch(parts[0][: 2 * MAX_NAME_CHARS])):
        usage = (int(label[3]) if label[3] else None, float(label[4]) if label[4] else None)
        thread = Thread(thread.pid, thread.program, label[1], label[2] or "", *usage)
        del parts[0]
    frames = [parse_frame(part) for part in parts]
    return StackSample(thread, tuple(frame for frame, _ in frames), frames[-1][1] if frames else 0)


def _read_speedscope(path: Path, chunks: Iterable[str]) -> tuple[dict[StackSample, float], float]:
    try:
        document = orjson.loads("".join(chunks))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}: truncated or damaged JSON: {error}. Record it again.") from error
    try:
        return _speedscope_samples(path, document["shared"]["frames"], document["profiles"])
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise BadInput(f"{path}: not a sampled speedscope profile. {EXPECTED}") from error


def _speedscope_samples(
    path: Path, table: Any, profiles: Any
) -> tuple[dict[StackSample, float], float]:
    frames = [frame_of(entry["name"], entry.get("file") or "") for entry in table]
    processes = {i: m for i, entry in enumerate(table) if (m := _PROCESS.match(entry["name"]))}
    unit, sample_s = _one_sample(profiles)
    samples: defaultdict[StackSample, float] = defaultdict(float)
    for profile in profiles:
        name = profile.get("name", "")[:MAX_NAME_CHARS]
        label = _SPEEDSCOPE_THREAD.fullmatch(name)
        pid, thread_id, name = label.groups("") if label else ("", name, name)
        counts: Counter[tuple[int, ...]] = Counter()
        for indices, weight in zip(profile["samples"], profile["weights"], strict=True):
            counts[tuple(indices)] += min(10**15, max(0, round(weight / unit)))
        for indices, count in counts.items():
            _check_size(path, len(samples), len(indices))
            programs = [program_name(processes[i][2]) for i in indices if i in processes]
            own = [i for i in indices if i not in processes and not _THREAD.match(frames[i].name)]
            thread = Thread(pid, programs[-1] if programs else "", thread_id, name)
            line = int(table[own[-1]].get("line") or 0) if own else 0
            samples[StackSample(thread, tuple(frames[i] for i in own), line)] += count
    return samples, sample_s


def _one_sample(profiles: Any) -> tuple[float, float]:
    """Return one sample's weight and seconds. Tools other than py-spy merge equal samples."""
    weights = {weight for profile in profiles for weight in profile["weights"] if weight > 0}
    lightest = min(weights, default=1)
    units = {profile.get("unit") for profile in profiles}
    unit_s = _SECONDS_BY_UNIT.get(units.pop()) if len(units) == 1 else None
    if unit_s is None:
        return min(lightest, 1), PY_SPY_SAMPLE_S
    weight = lightest if len(weights) == 1 else min(lightest, PY_SPY_SAMPLE_S / unit_s)
    return weight, weight * unit_s


def _check_size(path: Path, distinct_stacks: int, depth: int) -> None:
    if distinct_stacks > MAX_DISTINCT_STACKS or depth > MAX_DEPTH:
        raise BadInput(
            f"{path}: past the limit of {MAX_DISTINCT_STACKS:,} different stacks, each at most "
            f"{MAX_DEPTH:,} calls deep. Profile a shorter time."
        )
