"""The table of target kinds."""

from collections.abc import Callable
from dataclasses import dataclass

from perfci.suite.workload import Protocol
from workers.environments.environment import Environment
from workers.servers import command, llumnix, vllm
from workers.servers.launch import Launch, Setting


@dataclass(frozen=True)
class Kind:
    launch: Callable[[Setting], Launch]
    speaks: Callable[[Environment, Protocol], bool]
    protocol: Protocol
    ready_timeout_s: float
    # Whether its OpenAI server can take a torch trace.
    traces: bool = False


KINDS = {
    "vllm": Kind(vllm.launch, vllm.speaks, "openai-completions", 900, traces=True),
    "llumnix": Kind(llumnix.launch, lambda _, protocol: protocol == "generate", "generate", 900),
    "command": Kind(command.launch, lambda *_: True, "openai-completions", 300),
}
