"""Tell a file's format by its content, and read it."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from perfci.errors import BadInput
from perfci.formats import (
    aiperf,
    export,
    genai_perf_sweep,
    guidellm,
    inference_perf,
    inferencex,
    llumnix,
    nvidia_smi,
    plain_csv,
    serving_console,
    serving_json,
)
from perfci.formats.documents import Document, documents_in
from perfci.formats.result import BenchmarkResult, checked, within_limits
from perfci.system.text_files import read_text

MAX_BYTES = 128 * 2**20
SUPPORTED = (
    "vLLM and SGLang serving benchmarks (JSON, appended JSON, the printed table), GuideLLM (JSON), "
    "AIPerf and GenAI-Perf (summary JSON and CSV, sweep CSV), inference-perf (lifecycle JSON), "
    "InferenceX (JSON), Llumnix (log, latency_info JSON), "
    "nvidia-smi (CSV, dmon), CSV with columns such as commit and ttft_mean_ms, "
    "and perfci's own export"
)

# Each reader returns no results for a format that is not its own.
_JSON_READERS: tuple[Callable[[Document, str], list[BenchmarkResult]], ...] = (
    export.read,
    guidellm.read,
    aiperf.read_json,
    inference_perf.read,
    inferencex.read,
    llumnix.read_json,
    serving_json.read,
)
_TEXT_READERS: tuple[Callable[[str, str], list[BenchmarkResult]], ...] = (
    serving_console.read,
    llumnix.read_log,
    genai_perf_sweep.read,
    plain_csv.read,
    aiperf.read_csv,
    nvidia_smi.read_csv,
    nvidia_smi.read_dmon,
)
# Terminal colours, the code fence around pasted text, and the marks that joining files leaves.
_DECORATION = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|^```\w*$|[\ufeff\x1a]", re.M)
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*[\[\]{]|\{\s*["}])')
_STARTS_WITH_A_SAMPLE = re.compile(r"\s*\d[^\n]*, *\d|\s*\d+ ?(%|MiB|\n)")


def read_file(path: Path, columns: str = "", *, blank_rows: bool = False) -> list[BenchmarkResult]:
    return read_results(read_text(path, MAX_BYTES), str(path), columns, blank_rows=blank_rows)


def read_results(
    text: str, source: str, columns: str = "", *, blank_rows: bool = False
) -> list[BenchmarkResult]:
    """Return all of a file's results, or raise BadInput.

    `columns` is the header of a CSV that has none. With `blank_rows`, a row that names a commit and
    has no figure is returned too, since it may be the correction of an earlier import.
    """
    source = "".join(letter if letter.isprintable() else "?" for letter in source)
    text = _DECORATION.sub("", text)
    if _STARTS_AS_JSON.match(text):
        results = _read_json(text, source)
    else:
        results = _read_text(text, source)
        if columns and not results:
            results = _read_text(f"{columns}\n{text}", source)
    if not results:
        raise _not_understood(source, _text_seen(text))
    # Results are replaced in place, so that a long table is not in memory twice.
    for index, result in enumerate(results):
        results[index] = checked(result)
    return results if blank_rows else [each for each in results if not each.is_blank_row]


def _read_json(text: str, source: str) -> list[BenchmarkResult]:
    try:
        return within_limits(_json_results(text, source))
    except BadInput:
        # A log may start with a line of JSON.
        if in_log := serving_console.read(text, source) or llumnix.read_log(text, source):
            return in_log
        raise


def _json_results(text: str, source: str) -> Iterator[BenchmarkResult]:
    remedy = "Import the file unedited; if it was cut short, remove its unfinished result."
    documents = documents_in(text, source, remedy)
    first_two = list(islice(documents, 2))
    for number, (_, document) in enumerate(chain(first_two, documents), 1):
        where = f"{source}, result {number}" if len(first_two) > 1 else source
        if not isinstance(document, dict):
            raise _not_understood(where, "JSON that is not an object")
        found = next(filter(None, (read(document, where) for read in _JSON_READERS)), None)
        if found is None:
            keys = ", ".join(repr(key[:40]) for key in list(document)[:8])
            raise _not_understood(where, f"JSON with the keys {keys}" if keys else "empty JSON")
        yield from found


def _read_text(text: str, source: str) -> list[BenchmarkResult]:
    plain = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return next(filter(None, (read(plain, source) for read in _TEXT_READERS)), [])


def _text_seen(text: str) -> str:
    first = text.lstrip()[:100].partition("\n")[0]
    if _STARTS_WITH_A_SAMPLE.match(first + "\n"):
        return (
            f"rows with no header, starting {first!r}. Name their columns, as in "
            "timestamp,utilization.gpu,memory.used"
        )
    return f"text that starts {first!r}" if first else "an empty file"


def _not_understood(source: str, seen: str) -> BadInput:
    return BadInput(f"{source}: not a result that perfci can read: {seen}. Supported: {SUPPORTED}.")
