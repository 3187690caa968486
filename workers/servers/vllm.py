"""Plain vLLM: one server for each instance."""

from perfci.suite.placeholders import fill_line
from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.launch import Launch, Process, Setting, Slot
from workers.servers.readiness import HttpAnswer
from workers.servers.tracing import with_tracing


def speaks(environment: Environment, protocol: Protocol) -> bool:
    return protocol != "generate" or _has_entry_point(environment, "api_server.py")


def launch(setting: Setting) -> Launch:
    return [[_instance(setting, slot) for slot in setting.slots]]


def _instance(setting: Setting, slot: Slot) -> Process:
    environment, port = slot.host.environment, slot.host.free_port()
    values = slot.values(port)
    argv = [environment.python, "-m", *_entry_point(environment, setting.protocol), values["model"]]
    argv += ["--host", slot.host.address, "--port", str(port)]
    flags = environment.inventory.vllm_flags
    # Where both are accepted, requests are not logged unless asked for.
    if "--disable-log-requests" in flags and "--enable-log-requests" not in flags:
        argv.append("--disable-log-requests")
    process = Process(
        name="vLLM",
        host=slot.host,
        argv=argv + fill_line(f"{{engine_args}} {setting.target.args}", values),
        values=values,
        env=slot.device_variables,
        suite_env=setting.target.env,
        readiness=HttpAnswer(slot.host.address, port, setting.target.ready or "/health"),
        stop=setting.target.stop,
        url=slot.url(port),
        engine_url=None if setting.protocol == "generate" else slot.url(port),
    )
    return with_tracing(process, setting.trace_folder)


def _entry_point(environment: Environment, protocol: Protocol) -> list[str]:
    """The module to run, and the word before the model."""
    if protocol == "generate":
        return ["vllm.entrypoints.api_server", "--model"]
    if _has_entry_point(environment, "cli/main.py"):
        return ["vllm.entrypoints.cli.main", "serve"]
    return ["vllm.entrypoints.openai.api_server", "--model"]


def _has_entry_point(environment: Environment, file: str) -> bool:
    return f"entrypoints/{file}" in environment.inventory.vllm_entry_points
