"""Fetch a scenario's model before any trial, and find its tokenizer."""

import contextlib
import re
from pathlib import Path

from perfci.wire.results import Plan
from workers.failures import StageFailed

_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
_SMALL_FILES = ["*.json", "*.model", "*.txt", "*.py", "*.tiktoken", "*.jinja"]
_OTHER_FORMATS = ["onnx/*", "original/*", "consolidated*"]


def model_folder(plan: Plan) -> Path | None:
    """None where the name is not the hub's or the hub is away: the server may still know it."""
    model = plan.scenario.model
    engine = any(target.kind != "command" for target in plan.targets.values())
    if model and Path(model).is_absolute():
        if engine and not Path(model).exists():
            raise StageFailed(
                "model", f'{model} is not on this host. Correct "model" in the suite.'
            )
        return Path(model)
    if not model or not (engine or _HUB_NAME.fullmatch(model)):
        return None
    weights = engine and not re.search(r"--load[-_]format[ =]dummy", plan.scenario.engine_args)
    weights = weights and plan.scenario.device != "simulated"
    return _download(model, [*_SMALL_FILES, *(["*.safetensors"] if weights else [])])


def tokenizer_in(folder: Path | None) -> Path | None:
    return folder / "tokenizer.json" if folder and (folder / "tokenizer.json").is_file() else None


def _download(name: str, patterns: list[str]) -> Path | None:
    import httpx
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    with contextlib.suppress(ValueError):
        cached = try_to_load_from_cache(name, "config.json")
        folder = Path(cached).parent if isinstance(cached, str) else None
        needs_weights = "*.safetensors" in patterns
        if folder and tokenizer_in(folder) and not needs_weights:
            return folder
        with contextlib.suppress(OSError, httpx.HTTPError):
            return Path(
                snapshot_download(name, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS)
            )
        return folder
    return None
