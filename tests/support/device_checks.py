"""Launch a real engine over the simulated device, and ask of it what clients ask of a model.

Each check raises if the answer is not one that a model could have given. Run them with nothing but
loopback: engines listen on other ports than their own.
"""

import json
import os
import shlex
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import jsonschema

from perfci.suite.model import Scenario
from perfci.system.processes import ProcessTree
from tests.support.engines import MODEL
from workers.environments import simulated_chat
from workers.servers.simulated import copy_device_to, with_simulated_device

ENTRY_POINTS = {
    "vllm": "-m vllm.entrypoints.cli.main serve",
    "sglang": "-m sglang.launch_server --model-path",
}
PARSERS = {
    "vllm": "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes",
    "sglang": "--reasoning-parser qwen3 --tool-call-parser qwen",
}
READY_TIMEOUT_S = 900
SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "year": {"type": "integer", "minimum": 1900},
        "tags": {"type": "array", "items": {"enum": ["new", "old"]}},
    },
    "required": ["title", "year", "tags"],
    "additionalProperties": False,
}
TOOL = {"name": "search", "description": "Find a book.", "parameters": SCHEMA}


class Server:
    def __init__(self, url, log):
        self.url, self.log = url, log

    def post(self, path, **body):
        answer = httpx.post(self.url + path, json={"model": "model", **body}, timeout=300)
        assert answer.status_code == 200, answer.text[:300]
        return answer.json()

    def chat(self, text="Tell me of the river.", **more):
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": 96, **more}
        return self.post("/v1/chat/completions", **body)

    def counter(self, name):
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


@contextmanager
def serving(environment, engine, flags, temp, model=None, **scenario_keys):
    temp.mkdir(exist_ok=True)
    copy_device_to(temp)
    model = model or simulated_chat.write_to(MODEL / "tokenizer.json", temp / "model")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"{ENTRY_POINTS[engine]} {model} --served-model-name model --host 127.0.0.1 {flags}"
    argv = [f"{environment}/bin/python", *shlex.split(line), "--port", str(port)]
    own = {"PATH": os.defpath, "HOME": str(temp), "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    scenario = Scenario(name="check", subject=engine, device="simulated", **scenario_keys)
    env = with_simulated_device(own | {"VLLM_NO_USAGE_STATS": "1"}, scenario, temp)
    server = Server(f"http://127.0.0.1:{port}", temp / "server.log")
    with ProcessTree(argv, env=env, cwd=temp, log_path=server.log, stop_grace_s=1) as tree:
        deadline = time.monotonic() + READY_TIMEOUT_S
        while not _is_ready(server):
            if tree.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"it did not start:\n{server.log.read_text()[-6000:]}")
            time.sleep(0.5)
        yield server


def _is_ready(server):
    try:
        return httpx.get(f"{server.url}/health", timeout=30, verify=False).status_code == 200
    except httpx.TransportError:
        return False


def reasoning_of(message):
    return message.get("reasoning") or message.get("reasoning_content")


def batches(server):
    def output_tokens(number):
        asked = {"prompt": "word " * (50 * number + 1), "max_tokens": 8 + number}
        return server.post("/v1/completions", **asked)["usage"]["completion_tokens"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(output_tokens, range(16))) == list(range(8, 24))


def reasoning(server):
    message = server.chat(max_tokens=32)["choices"][0]["message"]
    assert "river" in reasoning_of(message)
    assert "town" in message["content"] or "river" in message["content"]


def schema(server):
    form = {"type": "json_schema", "json_schema": {"name": "book", "schema": SCHEMA}}
    for ignore_eos in (False, True):
        answer = server.chat(response_format=form, ignore_eos=ignore_eos)
        message = answer["choices"][0]["message"]
        jsonschema.validate(json.loads(message["content"]), SCHEMA)
        assert reasoning_of(message)
        assert answer["usage"]["completion_tokens"] == (96 if ignore_eos else 95)


def tools(server):
    for choice in ("auto", "required"):
        offered = [{"type": "function", "function": TOOL}]
        answer = server.chat(tools=offered, tool_choice=choice, max_tokens=128)
        (call,) = answer["choices"][0]["message"]["tool_calls"]
        assert call["function"]["name"] == "search"
        jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)


def other_scripts(server):
    message = server.chat("请讲讲这条河的故事。" * 4, max_tokens=48)["choices"][0]["message"]
    assert "河水" in message["content"]


def logprobs(server):
    for choice in server.chat(logprobs=True, top_logprobs=3, max_tokens=8, n=2)["choices"]:
        assert [len(each["top_logprobs"]) for each in choice["logprobs"]["content"]] == [3] * 8


def long_context(server):
    usage = server.chat(" word" * 32_000, max_tokens=4)["usage"]
    assert (usage["prompt_tokens"] // 1000, usage["completion_tokens"]) == (32, 4)


CHECKS = (batches, reasoning, schema, tools, other_scripts, logprobs, long_context)
