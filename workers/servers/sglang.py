"""Plain SGLang: one server for each instance."""

from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.launch import Launch, Process, Setting, Slot, engine_server


def speaks(environment: Environment, protocol: Protocol) -> bool:
    """SGLang's /generate is not the one that vLLM and Llumnix serve."""
    return protocol != "generate"


def launch(setting: Setting) -> Launch:
    return [[_instance(setting, slot) for slot in setting.slots]]


def _instance(setting: Setting, slot: Slot) -> Process:
    host, port = slot.host, slot.host.free_port()
    argv = [host.environment.python, "-m", "sglang.launch_server"]
    argv += ["--model-path", host.environment.values["model"]]
    # Unlike vLLM, SGLang serves /metrics only when asked to.
    argv += ["--host", host.address, "--port", str(port), "--enable-metrics"]
    return engine_server("SGLang", setting, slot, port, argv)
