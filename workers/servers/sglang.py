"""Plain SGLang: one server for each instance."""

from perfci.suite.placeholders import fill_line
from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers.launch import Launch, Process, Setting, Slot
from workers.servers.readiness import HttpAnswer
from workers.servers.tracing import with_tracing


def speaks(environment: Environment, protocol: Protocol) -> bool:
    """Its /generate is not the one that vLLM and Llumnix serve."""
    return protocol != "generate"


def launch(setting: Setting) -> Launch:
    return [[_instance(setting, slot) for slot in setting.slots]]


def _instance(setting: Setting, slot: Slot) -> Process:
    port = slot.host.free_port()
    values = slot.values(port)
    argv = [slot.host.environment.python, "-m", "sglang.launch_server"]
    argv += ["--model-path", values["model"], "--host", slot.host.address, "--port", str(port)]
    # vLLM serves /metrics unasked.
    argv.append("--enable-metrics")
    process = Process(
        name="SGLang",
        host=slot.host,
        argv=argv + fill_line(f"{{engine_args}} {setting.target.args}", values),
        values=values,
        env=slot.device_variables,
        suite_env=setting.target.env,
        readiness=HttpAnswer(slot.host.address, port, setting.target.ready or "/health"),
        stop=setting.target.stop,
        url=slot.url(port),
        engine_url=slot.url(port),
    )
    return with_tracing(process, setting.trace_folder)
