"""Plain vLLM: one server for each instance."""

from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.launch import Launch, Process, Setting, Slot, engine_server


def speaks(environment: Environment, protocol: Protocol) -> bool:
    return protocol != "generate" or _has_entry_point(environment, "api_server.py")


def launch(setting: Setting) -> Launch:
    return [[_instance(setting, slot) for slot in setting.slots]]


def _instance(setting: Setting, slot: Slot) -> Process:
    environment, port = slot.host.environment, slot.host.free_port()
    model = environment.values["model"]
    argv = [environment.python, "-m", *_entry_point(environment, setting.protocol), model]
    argv += ["--host", slot.host.address, "--port", str(port)]
    flags = environment.inventory.vllm_flags
    # Where both are accepted, requests are not logged unless asked for.
    if "--disable-log-requests" in flags and "--enable-log-requests" not in flags:
        argv.append("--disable-log-requests")
    return engine_server("vLLM", setting, slot, port, argv)


def _entry_point(environment: Environment, protocol: Protocol) -> list[str]:
    """Return the module to run, and the word before the model."""
    if protocol == "generate":
        return ["vllm.entrypoints.api_server", "--model"]
    if _has_entry_point(environment, "cli/main.py"):
        return ["vllm.entrypoints.cli.main", "serve"]
    return ["vllm.entrypoints.openai.api_server", "--model"]


def _has_entry_point(environment: Environment, file: str) -> bool:
    return f"entrypoints/{file}" in environment.inventory.vllm_entry_points
