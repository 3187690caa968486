"""The suite of `perfci check-upgrade`, which compares two releases, images or sets of flags."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement

from perfci.errors import BadInput
from perfci.suite.starters import GPU_MODEL, PARSER_FLAGS, SIMULATED_MODEL, STEP_MODEL

SCENARIO = "upgrade"

_ENGINES = ("vllm", "sglang")
_FORMS = (
    "Give a release such as vllm==0.24.0, an image such as vllm/vllm-openai:v0.24.0, or the "
    "folder of an environment."
)
_COUNTED = {"watch": ["instructions_per_token", "gap_instructions"], "max_rounds": 8}
_TIMED_ON_THE_DEVICE = {
    "watch": ["step_gap_ms", "tpot_p50_ms", "server_cpu_ms_per_token"],
    "min_effect_pct": {"default": 20, "step_gap_ms": 5},
    "max_rounds": 8,
}
_ON_GPUS = {
    "watch": ["ttft_mean_ms", "tpot_p50_ms", "output_tokens_per_s"],
    "min_effect_pct": {"default": 5, "ttft_mean_ms": 20},
    "max_rounds": 12,
}


@dataclass(frozen=True)
class Version:
    """One side of an upgrade."""

    # A requirement, an image or the folder of an environment.
    source: str
    args: str = ""


def upgrade_suite(
    old: Version,
    new: Version,
    *,
    model: str | None,
    args: str | None,
    workloads: tuple[str, ...],
    is_simulated: bool,
    can_count: bool,
) -> str:
    """Return the suite as TOML. With no model, perfci's own is served, with its parsers on."""
    (old_name, old_target), (new_name, new_target) = _target_of(old), _target_of(new)
    if old_name == new_name:
        old_name, new_name = "old", "new"
    if model is None:
        for target in (old_target, new_target):
            target["args"] = f"{PARSER_FLAGS[target['kind']]} {target['args']}".strip()
    elif Path(model).expanduser().is_dir():
        model = str(Path(model).expanduser().absolute())
    scenario: dict[str, Any] = {
        "subject": new_name,
        "reference": old_name,
        "model": model or (SIMULATED_MODEL if is_simulated else GPU_MODEL),
        "engine_args": args or "",
        "workloads": list(workloads) or "standard",
    }
    if is_simulated:
        scenario |= {"device": "simulated", "step_model": STEP_MODEL}
        scenario |= _COUNTED if can_count else _TIMED_ON_THE_DEVICE
    else:
        scenario |= _ON_GPUS
    targets = {old_name: old_target, new_name: new_target}
    return tomli_w.dumps({"targets": targets, "scenarios": {SCENARIO: scenario}})


def _target_of(version: Version) -> tuple[str, dict[str, Any]]:
    """Return its name in reports, and its table."""
    source, folder = version.source.strip(), Path(version.source).expanduser()
    if (folder / "bin" / "python").exists():
        packages = [each.name for each in folder.glob("lib/*/site-packages/*") if each.is_dir()]
        engines = [name for name in reversed(_ENGINES) if name in packages]
        kind, name = next(iter(engines), "vllm"), folder.absolute().name
        keys: dict[str, Any] = {"interpreter": str(folder.absolute())}
    elif source.startswith((".", "/", "~")):
        raise BadInput(f"{source} has no bin/python. {_FORMS}")
    elif re.fullmatch(r"[\w.-]+[:/][\w.:/@-]+", source):
        kind, name = "sglang" if "sglang" in source.lower() else "vllm", source
        keys = {"image": source}
    else:
        kind, name, keys = _release(source)
    return name[-100:], {"kind": kind, **keys, "args": version.args}


def _release(source: str) -> tuple[str, str, dict[str, Any]]:
    try:
        requirement = Requirement(source)
    except InvalidRequirement:
        raise BadInput(f"{source!r:.80} is not a release. {_FORMS}") from None
    kind = requirement.name.lower()
    if kind not in _ENGINES:
        raise BadInput(
            f"{source!r:.80} names neither vllm nor sglang. {_FORMS} Any other server needs a "
            "suite, and `perfci versus`."
        )
    pins = str(requirement.specifier).removeprefix("==")
    return kind, f"{kind}-{pins}".rstrip("-"), {"install": [source]}
