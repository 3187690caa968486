"""Put the device under whichever engine a process imports, or refuse one that it cannot drive.

Every process loads this, so it imports nothing heavy, and acts only once others import an engine.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from . import sglang_patches, vllm_patches

_AFTER_IMPORT = vllm_patches.AFTER_IMPORT | sglang_patches.AFTER_IMPORT
# The name of each engine, and the releases that are driven.
DRIVEN = {"vllm": ("vLLM", "0.6.3, and 0.11 or later"), "sglang": ("SGLang", "0.5.23 or later")}


def vllm_platform() -> str:
    """The entry point by which vLLM finds the device."""
    return f"{__package__}.vllm_platform.SimulatedPlatform"


def sglang_platform() -> str:
    """The entry point by which SGLang finds the device."""
    return f"{__package__}.sglang_platform.SimulatedPlatform"


def watch_imports() -> None:
    sys.meta_path.insert(0, _PatchingFinder())


def _refuse_unless_drivable(engine: ModuleType) -> None:
    """Look for the hooks in the engine's source, since forks get their version wrong."""
    from importlib import metadata
    from pathlib import Path

    root, package = Path(engine.__path__[0]), engine.__name__

    def has(file: str, text: str) -> bool:
        return (root / file).is_file() and text.encode() in (root / file).read_bytes()

    if package == "sglang":
        is_drivable = has("srt/platforms/interface.py", "def get_kv_pool_cls")
    elif (root / "v1").exists():
        is_drivable = has("sampling_params.py", "StructuredOutputsParams")
    else:
        is_drivable = has("sequence.py", "async_callback")
    if not is_drivable:
        installed = next(iter(metadata.distributions(name=package)), None)
        version = installed.version if installed else f"in {root}"
        name, releases = DRIVEN[package]
        sys.exit(
            f"DeviceError: the simulated device cannot drive {name} {version}, only {releases}. "
            'Install one of those, or remove "device" from the scenario.'
        )


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in DRIVEN:
            _refuse_unless_drivable(module)
        super().exec_module(module)
        if self.name in _AFTER_IMPORT:
            _AFTER_IMPORT[self.name](module)


class _PatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in DRIVEN and name not in _AFTER_IMPORT:
            return None
        # Not PathFinder alone: an editable install brings a finder of its own.
        others = [each for each in sys.meta_path if each is not self]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec
