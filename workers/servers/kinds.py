"""The table of target kinds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers import command, llumnix, sglang, vllm
from workers.servers.launch import Launch, Setting


@dataclass(frozen=True)
class TargetKind:
    launch: Callable[[Setting], Launch]
    speaks: Callable[[Environment, Protocol], bool]
    protocol: Protocol
    ready_timeout_s: float
    # From its log, where one process hides the instances from perfci. None if the log does not say.
    instances_serving: Callable[[bytes], int | None] | None = None


KINDS = {
    "vllm": TargetKind(vllm.launch, vllm.speaks, "openai-completions", 900),
    "sglang": TargetKind(sglang.launch, sglang.speaks, "openai-completions", 900),
    "llumnix": TargetKind(
        llumnix.launch,
        lambda _, protocol: protocol == "generate",
        "generate",
        900,
        instances_serving=llumnix.instances_serving,
    ),
    "command": TargetKind(command.launch, lambda *_: True, "openai-completions", 300),
}


def launch_of(setting: Setting) -> Launch:
    """With `fronts`: the engine as it would run by itself, then the command that takes its load."""
    if setting.engine is None:
        return KINDS[setting.target.kind].launch(setting)
    engine_steps = launch_of(setting.engine)
    upstreams = [process.url for step in engine_steps for process in step if process.url]
    behind = [[replace(process, url=None) for process in step] for step in engine_steps]
    return [*behind, *command.launch(setting, upstreams)]
