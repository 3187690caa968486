"""Whether this host has what a suite's targets need."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from shutil import which
from typing import NamedTuple

from perfci.metrics import is_counted
from perfci.suite.driven import undriven_pins
from perfci.suite.model import Scenario, Suite, Target
from perfci.system.checks import CheckOutcome, HostCheck, State, run_checks
from workers.environments.cuda_builds import (
    CURRENT_VLLM_CUDA,
    MIN_DRIVER_BY_CUDA,
    cuda_to_install,
)
from workers.environments.pythons import existing_python, find_python
from workers.failures import StageFailed
from workers.images.runtime import find_runtimes, local_image
from workers.probes.counting.build import check_counting
from workers.probes.gpus import find_gpus

ANSWER_TIMEOUT_S = 30

_NAMES_AN_ENGINE = re.compile(r"vllm(?![-_]router)|sglang(?![-_]router)|torch|triton")
# Importing torch would take seconds, so its version.py is read.
_FACTS_SCRIPT = r"""
import json, pathlib, re, sysconfig
from importlib import util
header = pathlib.Path(sysconfig.get_config_var("INCLUDEPY") or "", "Python.h")
torch = util.find_spec("torch")
version = pathlib.Path(torch and torch.origin or "/none").with_name("version.py")
cuda = re.search(r"(?m)^cuda\b.*= .(\d+)\.", version.read_text() if version.exists() else "")
print(json.dumps([header.exists(), cuda and int(cuda[1])]))
"""


class _PythonFacts(NamedTuple):
    has_header: bool
    # The major version of CUDA that its torch is built for.
    torch_cuda: int | None


def check_suite(suite: Suite) -> Iterator[HostCheck]:
    used: dict[str, Target] = {}
    on_gpus: dict[str, Target] = {}
    for scenario in suite.scenarios.values():
        used |= suite.targets_of(scenario)
        if _wants_gpus(scenario):
            on_gpus |= suite.targets_of(scenario)
    # A target that another installs uses that one's Python, so it needs no check of its own.
    installed = {name: each for name, each in used.items() if not (each.image or each.installed_by)}
    engines = {name: each for name, each in on_gpus.items() if _is_engine(each)}
    probes: dict[str, Callable[[], CheckOutcome]] = {}
    if installed:
        probes["python"] = partial(_pythons, installed)
    if compiling := {name: each for name, each in engines.items() if name in installed}:
        probes["compiler"] = partial(_compiler, compiling)
    if images := {name for name, each in used.items() if each.image}:
        probes["containers"] = partial(_containers, with_gpus=bool(images & on_gpus.keys()))
    if any(is_counted(scenario.watch) for scenario in suite.scenarios.values()):
        probes["watched counts"] = partial(check_counting, is_needed=True)
    if any(scenario.is_simulated for scenario in suite.scenarios.values()):
        probes["simulated device"] = partial(_simulated_device, suite)
    if engines and find_gpus():
        probes["driver"] = partial(_driver, engines)
    return run_checks(probes)


def check_for_current_vllm() -> Iterator[HostCheck]:
    """Check what current vLLM needs, on a host that has GPUs and knows no suite."""
    engines = {"current vLLM": Target(kind="vllm", install=("vllm",))}
    return run_checks(
        {"compiler": partial(_compiler, engines), "driver": partial(_driver, engines)}
    )


def _wants_gpus(scenario: Scenario) -> bool:
    return not scenario.is_simulated and scenario.gpus_per_instance != 0


def _is_engine(target: Target) -> bool:
    written = " ".join([*target.install, target.command or "", target.image or ""])
    return target.kind != "command" or bool(_NAMES_AN_ENGINE.search(written))


def _python_of(target: Target) -> Path | None:
    return existing_python(target.interpreter) if target.interpreter else find_python(target.python)


def _pythons(targets: dict[str, Target]) -> CheckOutcome:
    found = {name: _python_of(target) for name, target in targets.items()}
    for name, python in found.items():
        if python is None:
            return "warning", (
                f"{name} needs Python {targets[name].python}, which neither PATH, uv nor pyenv "
                "has. The first run will download it; without the internet, install it."
            )
    return "ok", "; ".join(f"{name} uses {python}" for name, python in found.items()) + "."


def _simulated_device(suite: Suite) -> CheckOutcome:
    if refusals := list(undriven_pins(suite)):
        return "failed", " ".join(refusals)
    return "ok", "No target pins an engine that it cannot drive."


def _compiler(engines: dict[str, Target]) -> CheckOutcome:
    """Triton compiles a launcher for each kernel when the engine starts."""
    remedies = []
    compiler = which(os.environ["CC"]) if os.environ.get("CC") else which("gcc") or which("clang")
    if compiler is None:
        remedies.append("There is no gcc: install the package gcc, or name a compiler in CC.")
    # A Python that uv downloads has its headers.
    for python in filter(None, dict.fromkeys(map(_python_of, engines.values()))):
        if not _facts_of(python).has_header:
            remedies.append(f"{python} has no Python.h: install its -dev or -devel package.")
    if not remedies:
        return "ok", f"{compiler} and Python.h, which Triton needs."
    state: State = "failed" if find_gpus() else "warning"
    return state, f"{', '.join(engines)} cannot compile kernels on a GPU. {' '.join(remedies)}"


def _driver(engines: dict[str, Target]) -> CheckOutcome:
    driver = str(next(iter(find_gpus().values())).driver)
    major = int(driver.partition(".")[0])
    cuda_by_name = {name: _cuda_of(each) for name, each in engines.items() if not each.installed_by}
    for name, cuda in cuda_by_name.items():
        if cuda and major < MIN_DRIVER_BY_CUDA.get(cuda, 0):
            return "failed", (
                f"{name} is built for CUDA {cuda}, which needs driver {MIN_DRIVER_BY_CUDA[cuda]} "
                f"or later, and this host has {driver}. Upgrade it, or use an older CUDA's build."
            )
    unknown = [name for name, cuda in cuda_by_name.items() if cuda is None]
    if unknown and major < MIN_DRIVER_BY_CUDA[CURRENT_VLLM_CUDA]:
        return "warning", (
            f"{driver} is too old for CUDA {CURRENT_VLLM_CUDA}, which current vLLM is built for. "
            f"If {unknown[0]} is too, upgrade to {MIN_DRIVER_BY_CUDA[CURRENT_VLLM_CUDA]} or later."
        )
    return "ok", f"{driver} is new enough for {', '.join(engines)}."


def _cuda_of(target: Target) -> int | None:
    if target.image:
        images = (local_image(runtime, target.image) for runtime in find_runtimes())
        image = next(filter(None, images), None)
        major = image.variables.get("CUDA_VERSION", "").partition(".")[0] if image else ""
        return int(major) if major.isdecimal() else None
    if target.interpreter:
        return _facts_of(existing_python(target.interpreter)).torch_cuda
    return cuda_to_install(target)


def _containers(*, with_gpus: bool) -> CheckOutcome:
    runtime = find_runtimes()[0]
    if with_gpus and find_gpus() and not which("nvidia-ctk"):
        return "warning", (
            f"{runtime} answers, but can give containers no GPUs without NVIDIA's Container "
            "Toolkit. Install the package nvidia-container-toolkit."
        )
    return "ok", f"{runtime} answers."


def _facts_of(python: Path) -> _PythonFacts:
    try:
        argv = [str(python), "-I", "-c", _FACTS_SCRIPT]
        return _PythonFacts(*json.loads(subprocess.check_output(argv, timeout=ANSWER_TIMEOUT_S)))
    except (subprocess.SubprocessError, ValueError):
        reason = f'{python} does not answer as Python does. Correct "python" or "interpreter".'
        raise StageFailed("install", reason) from None
