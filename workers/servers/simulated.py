"""What a server is told so that it runs over the simulated device."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from perfci.suite.model import Scenario
from workers import device
from workers.workspace.env_vars import python_path

DEVICE_FOLDER = Path(device.__file__).parent


def copy_device_to(temp: Path) -> None:
    """A launch's own folder has one path on every host, and in a sandbox or a container."""
    shutil.copytree(DEVICE_FOLDER, temp / "device", dirs_exist_ok=True)


def step_logs_in(temp: Path) -> Path:
    return temp / "steps"


def with_simulated_device(env: Mapping[str, str], scenario: Scenario, temp: Path) -> dict[str, str]:
    """Add the device's variables. The suite's own win, but its PYTHONPATH comes second."""
    step_model = (
        {"PERFCI_STEP_MODEL": scenario.step.model_dump_json()} if scenario.step_model else {}
    )
    return {
        # One host, which may have no address but loopback.
        "VLLM_HOST_IP": "127.0.0.1",
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        # vLLM spawns its core, and imports itself again, only for CUDA's sake.
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",
        # Ray's workers would yield to every other process of a shared host.
        "RAY_worker_niceness": "0",
        **env,
        "PYTHONPATH": python_path(temp / "device", env),
        "PERFCI_STEP_MS": f"{scenario.step.base_ms:g}",
        **step_model,
        "PERFCI_DRAFT_ACCEPTANCE_PCT": f"{scenario.draft_acceptance_pct:g}",
        "PERFCI_STEP_LOGS": str(step_logs_in(temp)),
    }
