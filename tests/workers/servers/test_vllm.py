from pathlib import Path

import pytest

from perfci.suite.model import Scenario, Target
from workers.environments.environment import Environment
from workers.environments.inventory import Inventory
from workers.servers.kinds import launch_of
from workers.servers.launch import Host, Setting, Slot


def process_for(version, *flags):
    inventory = Inventory({"vllm": version}, {"vllm"}, set(), set(), vllm_flags=set(flags))
    values = {"python": "python", "model": "m", "engine_args": ""}
    host = Host("127.0.0.1", Environment(Path(), values, {}, inventory, ""), lambda: 8000)
    scenario, slots = Scenario(name="chat", subject="vllm"), [Slot(host, ())]
    setting = Setting(Target(kind="vllm"), scenario, "openai-chat", slots, Path(), Path("traces"))
    return launch_of(setting)[0][0]


@pytest.mark.parametrize("more", [(), ("--disable-log-requests",)])
def test_a_current_fork_with_stale_tags_gets_current_flags(more):
    process = process_for("0.6.4.dev9000", "--enable-log-requests", "--profiler-config", *more)
    assert "--disable-log-requests" not in process.argv
    assert "--profiler-config" in process.argv


def test_an_old_fork_with_its_own_numbering_gets_old_flags():
    process = process_for("2.0", "--disable-log-requests")
    assert "--disable-log-requests" in process.argv
    assert "--profiler-config" not in process.argv
    assert process.env["VLLM_TORCH_PROFILER_DIR"] == "traces"
