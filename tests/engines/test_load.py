"""The load client against real vLLM 0.6.3.post1 and a real model, on the CPU."""

import json
import os
import re
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from perfci.system.processes import ProcessTree, free_port
from tests.support.engines import ENGINES, MODEL
from tests.support.processes import eventually

pytestmark = pytest.mark.engines

ENGINE_FLAGS = ("--dtype=float32", "--max-model-len=256", "--swap-space=0", "--host=127.0.0.1")
SHAPE = ("--concurrency=3", "--requests=6", "--prompt-tokens=32", "--output-tokens=12")
# The `vllm` command of a current release; 0.6.3 has no `vllm bench`.
VLLM_BENCH = os.environ.get("PERFCI_VLLM_BENCH")


@contextmanager
def serving(module, folder):
    port, log = free_port(), folder / "server.log"
    url = f"http://127.0.0.1:{port}"
    argv = [f"{ENGINES}/cpu/bin/python", "-m", module, f"--model={MODEL}", f"--port={port}"]
    env = {**os.environ, "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_HOST_IP": "127.0.0.1"}
    env |= {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with ProcessTree([*argv, *ENGINE_FLAGS], env=env, cwd=folder, log_path=log) as server:

        def is_ready():
            assert server.poll() is None, log.read_text()
            with suppress(httpx.HTTPError):
                return httpx.get(f"{url}/health", trust_env=False).is_success

        eventually(is_ready, timeout_s=900)
        yield url


@pytest.fixture(scope="class")
def openai_url(tmp_path_factory):
    with serving("vllm.entrypoints.openai.api_server", tmp_path_factory.mktemp("openai")) as url:
        yield url


@pytest.fixture(scope="class")
def generate_url(tmp_path_factory):
    with serving("vllm.entrypoints.api_server", tmp_path_factory.mktemp("generate")) as url:
        yield url


@pytest.fixture
def load(perfci):
    def run(url, *flags):
        done = perfci("load", url, *SHAPE, "--seed=1", "--stall-timeout-s=240", *flags, "--json")
        return json.loads(done.stdout)

    return run


def tokens_of_finished_requests(url):
    """The engine's own count of prompt tokens and of output tokens."""
    text = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
    found = [
        re.search(rf"^vllm:request_{kind}_tokens_sum\S* (\S+)", text, re.MULTILINE)
        for kind in ("prompt", "generation")
    ]
    return [float(match[1]) if match else 0 for match in found]


class TestOpenAIServer:
    def test_both_lengths_are_exactly_what_the_engine_counts(self, load, openai_url):
        prompts, outputs = tokens_of_finished_requests(openai_url)
        result = load(openai_url, f"--tokenizer={MODEL}")
        assert (result["completed"], result["output_tokens"]) == (6, 72)
        eventually(lambda: tokens_of_finished_requests(openai_url) == [prompts + 192, outputs + 72])

    def test_chat_outputs_of_varied_length_are_what_the_engine_counts(self, load, openai_url):
        _, outputs = tokens_of_finished_requests(openai_url)
        result = load(openai_url, "--protocol=openai-chat", "--output-spread-pct=50")
        assert result["completed"] == 6
        outputs += result["output_tokens"]
        eventually(lambda: tokens_of_finished_requests(openai_url)[1] == outputs)

    def test_a_prompt_that_is_too_long_is_refused_in_the_engines_words(self, load, openai_url):
        (words,) = load(openai_url, f"--tokenizer={MODEL}", "--prompt-tokens=300")["errors"]
        assert "maximum context length is 256 tokens" in words
        assert "300 in the messages" in words

    @pytest.mark.skipif(not VLLM_BENCH, reason="set PERFCI_VLLM_BENCH to a current vllm command")
    def test_vllm_bench_serve_counts_the_same(self, load, openai_url, tmp_path):
        argv = [VLLM_BENCH, "bench", "serve", f"--base-url={openai_url}", f"--model={MODEL}"]
        argv += ["--dataset-name=random", "--random-input-len=32", "--random-output-len=12"]
        argv += ["--num-prompts=6", "--max-concurrency=3", "--ignore-eos"]
        argv += ["--save-result", "--result-filename=peer.json"]
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
        subprocess.run(argv, cwd=tmp_path, env=offline, check=True)
        peer = json.loads((tmp_path / "peer.json").read_text())
        ours = load(openai_url, f"--tokenizer={MODEL}")
        assert (ours["completed"], ours["output_tokens"]) == (6, peer["total_output_tokens"])


class TestGenerateServer:
    @pytest.mark.parametrize("flags", [[], [f"--tokenizer={MODEL}"]], ids=["words", "tokenizer"])
    def test_every_token_is_counted_though_the_server_gives_none(self, load, generate_url, flags):
        result = load(generate_url, "--protocol=generate", *flags)
        assert (result["completed"], result["output_tokens"]) == (6, 72)

    @pytest.mark.parametrize(("prompt_tokens", "words"), [(300, "no tokens"), (250, "cut short")])
    def test_an_echo_or_a_stream_cut_by_the_models_limit_fails(
        self, load, generate_url, prompt_tokens, words
    ):
        lengths = (f"--prompt-tokens={prompt_tokens}", "--requests=1")
        result = load(generate_url, "--protocol=generate", f"--tokenizer={MODEL}", *lengths)
        assert result["completed"] == 0
        assert words in next(iter(result["errors"]))
