"""The oldest vLLM, the newest and SGLang over the simulated device, with production's flags."""

import base64
import io
import json
import re
from itertools import pairwise

import pytest
from PIL import Image

from perfci.diagnose.engines.facts import facts_of
from perfci.diagnose.engines.sglang import SGLANG
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.settings import logged_settings
from tests.support.device_checks import CHECKS, PARSERS, batches, serving
from tests.support.engines import ENGINES, NEWEST_VLLM, OLDEST_VLLM, SGLANGS, VISION_MODEL

pytestmark = pytest.mark.engines

BOTH_VLLMS = pytest.mark.parametrize("release", [NEWEST_VLLM, OLDEST_VLLM])
DRAFTS = json.dumps({"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 3})
NIXL = json.dumps({"kv_connector": "NixlConnector", "kv_role": "kv_both"})


@pytest.fixture
def serve(tmp_path):
    def started(release, flags, **keys):
        engine = release.partition("-")[0]
        flags = flags if "model" in keys else f"{PARSERS[engine]} {flags}"
        return serving(ENGINES / release, engine, flags, tmp_path, step_ms=4, **keys)

    return started


@pytest.mark.parametrize(
    ("release", "ranks"), [(NEWEST_VLLM, 2), ("vllm-0.23.0", 2), (OLDEST_VLLM, 1)]
)
def test_data_parallel_ranks_with_drafts_and_an_adapter(serve, tmp_path, release, ranks):
    """The oldest vLLM itself refuses LoRA with several such ranks."""
    (tmp_path / "adapter_config.json").write_text('{"r": 8, "lora_alpha": 8, "target_modules": []}')
    lora = f"--enable-lora --lora-modules tuned={tmp_path}"
    flags = f"--data-parallel-size {ranks} --speculative-config '{DRAFTS}' {lora}"
    with serve(release, flags, draft_acceptance_pct=40) as server:
        assert server.chat(model="tuned", max_tokens=600)["usage"]["completion_tokens"] == 600
        accepted = server.counter("vllm:spec_decode_num_accepted_tokens_total")
        drafted = server.counter("vllm:spec_decode_num_draft_tokens_total")
        assert accepted / drafted == pytest.approx(0.4, abs=0.02)
        for check in CHECKS:
            check(server)
    assert len(list((tmp_path / "steps").iterdir())) == ranks


@BOTH_VLLMS
def test_a_quantized_pipeline_with_a_small_cache(serve, release):
    flags = "--pipeline-parallel-size 2 --quantization fp8 --kv-cache-dtype fp8"
    with serve(release, f"{flags} --num-gpu-blocks-override 2600 --block-size 16") as server:
        for check in CHECKS:
            check(server)
    assert facts_of(Evidence(log=server.log.read_text())).kv_cache_tokens == 2600 * 16


@BOTH_VLLMS
def test_a_prompt_that_one_instance_read_is_not_read_again_by_its_decoder(serve, release):
    """One instance takes both parts. Reading the prompt takes its device two seconds."""
    flags = f"-tp 2 --no-enable-prefix-caching --kv-transfer-config '{NIXL}'"
    slow_prompts = {"base_ms": 4, "prompt_token_ms": 1}
    with serve(release, flags, step_model=slow_prompts) as server:
        prompt = " word" * 2000
        read = server.chat(prompt, max_tokens=1, kv_transfer_params={"do_remote_decode": True})
        answer = server.chat(prompt, max_tokens=8, kv_transfer_params=read["kv_transfer_params"])
        assert answer["usage"]["completion_tokens"] == 8
    (log,) = (server.log.parent / "steps").iterdir()
    steps = [[*map(float, line.split())] for line in log.read_text().splitlines()]
    assert 2 < sum(end_s - start_s for start_s, end_s, _ in steps) < 2.5


def test_ranks_that_sleep_between_steps_miss_no_wake_up(serve):
    """A reader that missed one would look again only after 200 ms."""
    with serve(NEWEST_VLLM, "-tp 2 --no-async-scheduling") as server:
        server.chat(max_tokens=400)
    (log,) = (server.log.parent / "steps").iterdir()
    starts_s = [float(line.split()[0]) for line in log.read_text().splitlines()]
    assert sum(later - earlier > 0.19 for earlier, later in pairwise(starts_s)) <= 2


def test_an_image_becomes_tokens_of_the_prompt(serve):
    Image.new("RGB", (64, 64), "teal").save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    with serve(NEWEST_VLLM, "", model=VISION_MODEL) as server:
        usage = server.chat([{"type": "image_url", "image_url": {"url": url}}])["usage"]
    assert usage["prompt_tokens"] > 64
    assert usage["completion_tokens"] == 96


def test_what_cannot_run_is_refused_by_its_flag(serve):
    refused = pytest.raises(RuntimeError, match="cannot run --worker-cls")
    with refused, serve(NEWEST_VLLM, "--worker-cls acme.Worker"):
        pass


@pytest.mark.parametrize(
    ("release", "ranks"),
    [*zip(SGLANGS, ["--tp-size 2 --page-size 16", "--dp-size 2"], strict=True)],
)
def test_sglang_answers_and_its_log_is_understood(serve, release, ranks):
    with serve(release, f"{ranks} --attention-backend fa3 --disable-decode-cuda-graph") as server:
        for check in CHECKS:
            check(server)
    log = server.log.read_text()
    facts, settings = facts_of(Evidence(log=log)), logged_settings(log)
    assert facts.backends["attention back end"] == "fa3"
    assert facts.limits.keys() == SGLANG.limits.keys()
    assert facts.kv_cache_tokens > 200_000
    assert facts.prefix_hit_pct > 0
    assert settings.keys() >= {*SGLANG.overlap_off, *SGLANG.prefix_caching_off}
    assert settings.items() & SGLANG.graphs_off.items()


def test_sglang_runs_a_pipeline(serve):
    with serve(SGLANGS[-1], "--pp-size 2") as server:
        batches(server)


@pytest.mark.parametrize("release", SGLANGS)
def test_sglangs_line_for_captured_graphs_is_known(release):
    """No graph is captured here, so the line is put together from its source."""
    (file,) = (ENGINES / release).glob("lib/*/site-packages/sglang/srt/*/*/cuda_graph_setup.py")
    source = file.read_text()
    assert '"Capture {capture_name} {graph_backend[model_runner.device]} end. "' in source
    (graph,) = re.findall(r'"cuda": "(.*)"', source) or ["CUDA graph"]
    phases = re.findall(r'capture_name = f"\{role\} (\w+)"', source)
    lines = {phase: f"Capture target {phase} {graph} end." for phase in phases}
    known = {phase for phase, line in lines.items() if re.search(SGLANG.graphs_captured, line)}
    assert known == {"decode", "verify"}
