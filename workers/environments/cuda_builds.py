"""Which CUDA an engine is built for, as far as that can be told before it is installed."""

import re
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from perfci.suite.model import Target

# The oldest NVIDIA driver that runs each major version of CUDA.
MIN_DRIVER_BY_CUDA = {11: 450, 12: 525, 13: 580}
CURRENT_VLLM_CUDA = 13
# vLLM's wheels on PyPI are built for CUDA 12 up to here.
_LAST_MINOR_FOR_CUDA_12 = 32
# As in +cu128, /whl/cu130 and nvidia-cublas-cu12.
_CUDA_TAG = re.compile(r"(?<![a-z])cu(1[1-3])\d?(?!\d)")


def cuda_to_install(target: Target) -> int | None:
    """The major version. None where it depends on what a commit declares."""
    lines = [*target.overrides, *target.install, *target.constraints]
    if tagged := _CUDA_TAG.search(" ".join([*lines, *target.env.values()])):
        return int(tagged[1])
    if target.kind == "llumnix":
        return 12
    vllms = [each for each in _requirements(lines) if each.name.lower() == "vllm"]
    if not vllms or any(each.url for each in vllms):
        return None
    newer = (
        f"0.{minor}.{patch}"
        for minor in range(_LAST_MINOR_FOR_CUDA_12 + 1, 100)
        for patch in range(5)
    )
    if not any(all(version in each.specifier for each in vllms) for version in newer):
        return 12
    return None if target.exclude_newer else CURRENT_VLLM_CUDA


def _requirements(lines: Iterable[str]) -> Iterable[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue
