"""The table of target kinds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers import command, llumnix, sglang, vllm
from workers.servers.launch import Launch, Setting
from workers.servers.tracing import with_tracing


@dataclass(frozen=True)
class TargetKind:
    launch: Callable[[Setting], Launch]
    speaks: Callable[[Environment, Protocol], bool]
    protocol: Protocol
    ready_timeout_s: float
    # Where one process hides the instances, this counts them in its log, if the log says.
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
    """Describe a launch. A target with `fronts` starts after its engine, and takes its load."""
    innermost = setting.engine or setting
    steps = KINDS[innermost.target.kind].launch(innermost)
    if setting.engine:
        upstreams = [process.url for step in steps for process in step if process.url]
        behind = [[replace(process, url=None) for process in step] for step in steps]
        steps = [*behind, *command.launch(setting, upstreams)]
    return [[with_tracing(process, setting.trace_folder) for process in step] for step in steps]
