"""InferenceX's results (once InferenceMAX): vLLM's figures in seconds, and for each GPU."""

import math

from perfci.formats.documents import Document, number_of
from perfci.formats.result import BenchmarkResult, unread_note, workload_of
from perfci.formats.serving_json import figures_in
from perfci.formats.settings import settings_of

_THROUGHPUT = "output_tput_per_gpu"
_IN_THE_NAME = ("hw", "hardware", "framework", "precision")
_SETTINGS = (
    *("ep", "pp", "dp_attention", "disagg", "spec_decoding", "spec_method", "mtp"),
    *("prefill_tp", "prefill_ep", "prefill_dp_attention", "prefill_num_workers", "num_prefill_gpu"),
    *("decode_tp", "decode_ep", "decode_dp_attention", "decode_num_workers", "num_decode_gpu"),
)


def read(document: Document, source: str) -> list[BenchmarkResult]:
    # Its web API keeps the figures in a table of their own.
    nested = document.get("metrics")
    document = document | nested if isinstance(nested, dict) else document
    if "conc" not in document or not {_THROUGHPUT, "tput_per_gpu"} & document.keys():
        return []
    metrics, unread = figures_in(document, source, bare_latencies_in_s=True)
    per_gpu = number_of(document.get(_THROUGHPUT), f"{source}: {_THROUGHPUT}")
    gpus = _decoding_gpus(document, source)
    notes: tuple[str, ...] = ()
    if per_gpu is not None and gpus:
        metrics["output_tokens_per_s"] = per_gpu * gpus
        unread.remove(_THROUGHPUT)
        notes = (f"Its throughput is for each of {gpus:g} GPUs, and is multiplied by that.",)
    load = {key: document.get(key) for key in ("isl", "osl", "tp")}
    system = settings_of({key: document.get(key) for key in _IN_THE_NAME}).load.values()
    workload = workload_of(document.get("model"), concurrency=document["conc"], **load)
    result = BenchmarkResult(
        format="inferencex-json",
        source=source,
        metrics=metrics,
        notes=notes + unread_note(unread),
        workload=" ".join([workload, *(word[:20] for word in system)]).strip(),
        settings=settings_of(
            {key: document.get(key) for key in _SETTINGS}, {"image": document.get("image")}
        ),
    )
    return [result]


def _decoding_gpus(document: Document, source: str) -> float | None:
    def count(key: str) -> float | None:
        return number_of(document.get(key), f"{source}: {key}")

    if across_nodes := count("num_decode_gpu") or count("num_prefill_gpu"):
        return across_nodes
    if not count("tp"):
        return None
    return math.prod(count(key) or 1 for key in ("tp", "pp", "pcp_size"))
