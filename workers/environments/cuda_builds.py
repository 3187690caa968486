"""Which CUDA an engine is built for, read from its lock before anything is installed."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from perfci.errors import BadInput
from perfci.suite.model import Target
from workers.environments.requirements import requirements_of
from workers.environments.uv import cutoff_options, uv_variables

# The oldest NVIDIA driver that runs each major version of CUDA.
MIN_DRIVER_BY_CUDA = {11: 450, 12: 525, 13: 580}
CURRENT_VLLM_CUDA = 13
RESOLVE_TIMEOUT_S = 60

# torch's version of CUDA comes first, since other packages in a lock may use two versions.
_CUDA_IN_LOCK = (
    re.compile(r"^torch==\S+\+cu(\d\d)", re.MULTILINE),
    re.compile(r"^nvidia-cuda-runtime(?:-cu\d+)?==(\d+)\.", re.MULTILINE),
)


def cuda_to_install(target: Target) -> int | None:
    """Return CUDA's major version, or None if it depends on the commit or no index answers."""
    lock = _lock_of(target)
    if not lock and target.kind == "llumnix":
        # Every vLLM that Llumnix supports is older than CUDA 13.
        return 12
    return next((int(found[1]) for each in _CUDA_IN_LOCK if (found := each.search(lock))), None)


def _lock_of(target: Target) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            wanted = requirements_of(target, folder, confined=False)
        except BadInput:
            # The target names a file of the checkout, which is not available here.
            return ""
        if wanted.local:
            return ""
        version = re.search(r"\d\.\d+", target.python or "") or re.search(r"\d\.\d+", sys.version)
        argv = [
            *(find_uv_bin(), "pip", "compile", "--quiet", "--no-annotate"),
            *wanted.write_to(folder),
            # Building a source package would run its code outside any sandbox.
            *("--no-build", "--python", sys.executable),
            *([f"--python-version={version[0]}"] if version else []),
            *cutoff_options(target),
        ]
        env = os.environ | uv_variables(target)
        try:
            return subprocess.run(
                argv, cwd=folder, env=env, capture_output=True, text=True, timeout=RESOLVE_TIMEOUT_S
            ).stdout
        except subprocess.TimeoutExpired:
            return ""
