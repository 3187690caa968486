"""The kernels that vLLM does not ship: download them once for each lock, or say they are missing.

Without them vLLM compiles FlashInfer's kernels for every commit if the host has nvcc, and runs
other kernels if it has not.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from workers.environments.installation import Installation
from workers.environments.overlays import build_overlay, packages_in
from workers.environments.uv import Uv, uv_variables
from workers.failures import StageFailed
from workers.workspace.cache import key_of

_SUBCOMMAND = "vllm/entrypoints/cli/download_kernels.py"
_DISABLED = re.compile(r"\b(\w{1,40}) kernels are disabled: ")


def with_gpu_kernels(installation: Installation, uv: Uv, failed: dict[Path, str]) -> Installation:
    """Add vLLM's kernels. A failure only adds a note, since a host may never reach their index.

    `failed` keeps the reason by layer, so that one side of a run cannot get kernels that the other
    went without.
    """
    if not (packages_in(installation.layer) / "flashinfer").is_dir():
        return installation

    def download(folder: Path) -> None:
        build_overlay(folder, installation, uv)
        python = folder / "bin" / "python"
        if any((packages_in(each) / _SUBCOMMAND).exists() for each in (folder, installation.layer)):
            argv = [str(python), "-m", "vllm.entrypoints.cli.main", "download-kernels"]
            # The subcommand installs with the first uv on PATH.
            path = os.pathsep.join(
                [str(Path(find_uv_bin()).parent), uv.workspace.variables["PATH"]]
            )
            env = uv_variables(uv.target) | {"PATH": path}
            doing, timeout_s = "`vllm download-kernels`", uv.target.build_timeout_s
            uv.workspace.run("install", doing, argv, folder, env, timeout_s)
        # Other commits share this folder, so only the kernels may stay in it.
        (packages_in(folder) / "perfci-layer.pth").unlink()
        if own := installation.own_packages:
            uv.run("removing the commit's packages", "pip", "uninstall", "--python", python, *own)

    layer = installation.layer
    if layer not in failed:
        try:
            kernels = uv.workspace.layer(f"kernels-{key_of(layer.name)}", download)
            return replace(installation, kernel_layers=(kernels,))
        except StageFailed as error:
            failed[layer] = error.failure.reason.rstrip(".")
    note = f"vLLM's kernels could not be downloaded: {failed[layer]}."
    return replace(installation, notes=(*installation.notes, note))


def missing_kernels(log: str) -> tuple[str, ...]:
    """Return the kernel libraries, such as FlashInfer, that the engine says it runs without."""
    return tuple(sorted(set(_DISABLED.findall(log))))


def fallback_notes(missing: tuple[str, ...]) -> list[str]:
    return [
        f"The engine ran fallback kernels in place of {name}'s, so these are not its usual "
        "figures. Install the CUDA toolkit's nvcc on the worker."
        for name in missing
    ]
