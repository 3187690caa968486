"""A repository whose commits plant faults in a real server, on the GPU or else on the CPU."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.repositories import Repository

ROOT = Path(__file__).parents[2]
FILES = Path(__file__).with_name("files")
# `make test-gpu` sets the first, and `make test-all` the second.
GPU_PYTHON = os.environ.get("TEST_GPU_PYTHON")
CPU_PYTHON = ROOT / "build" / "torch" / "bin" / "python"
RESULTS = Path(os.environ.get("TEST_GPU_RESULTS") or ROOT / "build" / "gpu-results")

SUITE = """
[project]
name = "gpu"
repo = "{repo}"
notify = ["perf@example.org"]
poll_s = 0

[targets.server]
interpreter = "{python}"
{target}

[scenarios.chat]
subject = "server"
{scenario}
rounds = {rounds}
max_rounds = {max_rounds}
watch = ["tpot_p50_ms"]
min_effect_pct = {min_effect_pct}
workload = {{ concurrency = 8, requests = 8, warmup_requests = 0, output_tokens = {tokens} }}
"""
TORCH_TARGET = 'kind = "command"\ncommand = "{python} server.py {port}"\nready = "/health"'
VLLM_TARGET = """kind = "vllm"
args = "--config {checkout}/vllm.yaml --worker-extension-cls planted.Extension"
env = { PYTHONPATH = "{checkout}" }"""
# CUDA graphs with no compiling, so that a launch is short and the GPU still sets the pace.
VLLM_CONFIG = """load-format: dummy
max-model-len: 4096
max-num-seqs: 8
gpu-memory-utilization: 0.5
compilation-config: '{"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}'
"""
VLLM_FAULTS = {
    "synchronous-outputs": "no-async-scheduling: true\n",
    "attention": "attention-backend: FLEX_ATTENTION\n",
}
LLAMA = {
    **{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "float16"},
    **{"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    **{"num_attention_heads": 16, "max_position_embeddings": 4096, "vocab_size": 4096},
}


class Rig:
    def __init__(self, folder, python, on_gpu):
        self.python, self.on_gpu = python, on_gpu
        self.repository = Repository(folder / "repo")
        self._folder = folder
        finding = "import importlib.util as u; raise SystemExit(not u.find_spec('vllm'))"
        self.is_vllm = on_gpu and subprocess.run([python, "-c", finding]).returncode == 0
        shutil.copytree(FILES, self.repository.path, dirs_exist_ok=True)
        self._layers = 2
        if self.is_vllm:
            write_model(folder / "model")
        elif on_gpu:
            self.commit()
            argv = [python, self.repository.path / "server.py", "--layers"]
            self._layers = int(subprocess.check_output(argv))

    def commit(self, fault=None):
        files = {
            "settings.json": json.dumps({"layers": self._layers, "fault": fault}),
            "vllm.yaml": VLLM_CONFIG + VLLM_FAULTS.get(fault, ""),
        }
        return self.repository.commit(f"Serve with {fault or 'no fault'}", files)

    def suite(self, measure_s=1, rounds=2, max_rounds=12):
        scenario = f'model = "{self._folder / "model"}"' if self.is_vllm else ""
        if not self.on_gpu:
            scenario = 'gpus_per_instance = 0\nsimulated = "a thread stands for the GPU"'
        text = SUITE.format(
            repo=self.repository.path,
            python=self.python,
            target=VLLM_TARGET if self.is_vllm else TORCH_TARGET,
            scenario=scenario,
            rounds=rounds,
            max_rounds=max_rounds,
            min_effect_pct=5 if self.on_gpu else 12,
            tokens=round(measure_s * (400 if self.is_vllm else 40)),
        )
        (self._folder / "perfci.toml").write_text(text)
        return self._folder / "perfci.toml"

    def note(self, figure):
        """Keep a figure for the docs."""
        if self.on_gpu:
            RESULTS.mkdir(parents=True, exist_ok=True)
            with (RESULTS / "figures.txt").open("a") as figures:
                print(f"{'vLLM' if self.is_vllm else 'PyTorch server'}: {figure}", file=figures)

    def keep(self, trace, name):
        if self.on_gpu:
            RESULTS.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trace, RESULTS / name)


def write_model(folder):
    """A Llama with no weights, and a tokenizer of made-up words, so that nothing is downloaded."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(LLAMA))
    words = {f"word{token}": token for token in range(LLAMA["vocab_size"])}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "word0"}
    tokenizer = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"added_tokens": []}))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "word1"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.fixture
def rig(tmp_path):
    if GPU_PYTHON:
        return Rig(tmp_path, GPU_PYTHON, on_gpu=True)
    if not CPU_PYTHON.exists():
        pytest.skip("needs PyTorch, which `make test-all` installs")
    return Rig(tmp_path, CPU_PYTHON, on_gpu=False)


@pytest.fixture
def gpu_rig(request):
    if not GPU_PYTHON:
        pytest.skip("needs an NVIDIA GPU; run `make test-gpu`")
    return request.getfixturevalue("rig")
