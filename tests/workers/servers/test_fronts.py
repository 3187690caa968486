"""A router in front of an engine's instances, through `perfci versus`."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.processes import running_under

SUPPORT = Path(__file__).parents[2] / "support"
SUITE = """
[targets.router]
kind = "command"
fronts = "engine"
command = "{python} toy_router.py {port} 500 {upstreams}"
env = { ALL = "{upstreams_csv}" }

[[targets.router.processes]]
name = "agent"
per_instance = true
command = "{python} -c 'import time; time.sleep(600)' {upstreams} {upstream.port} {temp}"

[targets.engine]
kind = "command"
command = "{python} toy_server.py {port}"
env = { ENGINE_ONLY = "1" }

[scenarios.chat]
subject = "router"
instances = 2
gpus_per_instance = 0
max_rounds = 1
workload = { concurrency = 2, requests = 4, warmup_requests = 0, output_tokens = 4 }
"""


@pytest.mark.slow
def test_the_router_alone_takes_the_load_and_is_held_against_its_engines(
    perfci, tmp_path, perfci_home
):
    for name in ("toy_router.py", "toy_server.py"):
        shutil.copy(SUPPORT / name, tmp_path)
    (tmp_path / "speed.json").write_text("{}")
    (tmp_path / "perfci.toml").write_text(SUITE)

    done = perfci("versus", tmp_path / "perfci.toml", "--json")

    trials = {each["target"]: each for each in json.loads(done.stdout)["scenarios"][0]["trials"]}
    *engines, first_agent, second_agent, router = trials["router"]["commands"]
    ports = [each["argv"][-1] for each in engines]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    assert (len(urls), router["argv"][-2:], router["env"]["ALL"]) == (2, urls, ",".join(urls))
    assert [first_agent["argv"][-3:-1], second_agent["argv"][-3:-1]] == [
        [url, port] for url, port in zip(urls, ports, strict=True)
    ]
    assert first_agent["argv"][-1].startswith("/")
    assert "ALL" not in engines[0]["env"]
    assert "ENGINE_ONLY" not in router["env"]
    assert len(trials["engine"]["commands"]) == 2
    # Had any request gone straight to an engine, it would not have met the router's pause.
    assert (trials["router"]["completed"], trials["router"]["failed"]) == (4, 0)
    assert trials["router"]["metrics"]["ttft_mean_ms"] >= 500
    assert running_under(perfci_home) == []
