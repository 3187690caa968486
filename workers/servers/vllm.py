"""Plain vLLM: one server for each instance."""

import json

from packaging.version import InvalidVersion, Version

from perfci.suite.placeholders import fill_line
from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.launch import Launch, Process, Setting, Slot
from workers.servers.readiness import HttpAnswer

# From these versions on, requests are not logged unless asked, and the profiler has a flag.
QUIET_BY_DEFAULT = Version("0.10.1")
PROFILER_FLAG = Version("0.13.0")
# A build from a checkout with no tags calls itself 0.1.devN, whatever its age.
OLDEST_REAL_VERSION = Version("0.2")


def speaks(environment: Environment, protocol: Protocol) -> bool:
    return protocol != "generate" or _has_entry_point(environment, "api_server.py")


def launch(setting: Setting) -> Launch:
    return [[_instance(setting, slot) for slot in setting.slots]]


def _instance(setting: Setting, slot: Slot) -> Process:
    environment, port = slot.host.environment, slot.host.free_port()
    values = slot.values(port)
    argv = [environment.python, "-m", *_entry_point(environment, setting.protocol), values["model"]]
    argv += ["--host", slot.host.address, "--port", str(port)]
    env = slot.device_variables
    if _older_than(environment, QUIET_BY_DEFAULT):
        argv.append("--disable-log-requests")
    if setting.trace_folder and _older_than(environment, PROFILER_FLAG):
        env["VLLM_TORCH_PROFILER_DIR"] = str(setting.trace_folder)
    elif setting.trace_folder:
        config = {"profiler": "torch", "torch_profiler_dir": str(setting.trace_folder)}
        argv += ["--profiler-config", json.dumps(config)]
    return Process(
        name="vLLM",
        host=slot.host,
        argv=argv + fill_line(f"{{engine_args}} {setting.target.args}", values),
        values=values,
        env=env,
        suite_env=setting.target.env,
        readiness=HttpAnswer(slot.host.address, port, setting.target.ready or "/health"),
        stop=setting.target.stop,
        url=slot.url(port),
        engine_url=None if setting.protocol == "generate" else slot.url(port),
    )


def _entry_point(environment: Environment, protocol: Protocol) -> list[str]:
    """The module to run, and the word before the model."""
    if protocol == "generate":
        return ["vllm.entrypoints.api_server", "--model"]
    if _has_entry_point(environment, "cli/main.py"):
        return ["vllm.entrypoints.cli.main", "serve"]
    return ["vllm.entrypoints.openai.api_server", "--model"]


def _has_entry_point(environment: Environment, file: str) -> bool:
    return f"entrypoints/{file}" in environment.inventory.vllm_entry_points


def _older_than(environment: Environment, version: Version) -> bool:
    try:
        installed = Version(environment.inventory.packages.get("vllm", ""))
    except InvalidVersion:
        return False
    return OLDEST_REAL_VERSION <= Version(installed.base_version) < version
