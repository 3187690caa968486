from dataclasses import replace

import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.engines.facts import facts_of
from perfci.diagnose.evidence import EngineMetrics, Evidence
from perfci.wire.results import Command
from tests.support.streams import alike

VLLM = """
Chunked prefill is enabled with max_num_batched_tokens=8192.
non-default args: {'port': 8000, 'max_num_seqs': 64}
Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN', 'FLASHINFER'].
Using TRITON Fp8 MoE backend out of potential backends: ['TRITON'].
GPU KV cache size: 412,336 tokens, Maximum concurrency for 4,096 tokens per request: 100.67x
Running: 9 reqs, Preemptions: 3, Prefix cache hit rate: 41.0%, External prefix cache hit rate: 0.0%
Running: 9 reqs, Preemptions: 4, Prefix cache hit rate: 43.0%, External prefix cache hit rate: 0.0%
SpecDecoding metrics: Mean acceptance length: 2.50, Accepted throughput: 9.00 tokens/s
"""
SGLANG = """
server_args=ServerArgs(port=30000, random_seed=7, attention_backend='fa3', \
decode_attention_backend=None, moe_runner_backend='auto', disable_radix_cache=False, \
disable_overlap_schedule=False, disable_cuda_graph=False)
Capture cuda graph end. Time elapsed: 9.10 s.
max_total_num_tokens=200000, chunked_prefill_size=4096, max_running_requests=512
Prefill batch. #new-seq: 1, #new-token: 25, #cached-token: 75, token usage: 0.01
Decode batch, #running-req: 8, accept len: 3.00, cuda graph: True
"""
WARNING = "Using custom scheduler class acme.Fair. This scheduler interface is not public"


def test_vllms_log_tells_what_it_chose():
    assert facts_of(Evidence(log=VLLM)).in_words() == {
        "attention back end": "FLASH_ATTN",
        "expert back end": "TRITON Fp8",
        "max_num_batched_tokens": "8192",
        "max_num_seqs": "64",
        "KV cache": "412,336 tokens",
        "preemptions": "7",
        "prefix cache hits": "42%",
        "speculative acceptance length": "2.5 tokens",
    }


def test_older_vllm_words_it_otherwise():
    log = "Using XFormers backend.\n# GPU blocks: 1000, # CPU blocks: 0"
    expected = {"attention back end": "XFormers", "KV cache": "16,000 tokens"}
    assert facts_of(Evidence(log=log)).in_words() == expected


@pytest.mark.parametrize(
    ("old", "new", "kind", "setting"),
    [
        ("'fa3'", "'triton'", "backend-change", "attention_backend"),
        ("'auto'", "'cutlass'", "backend-change", "moe_runner_backend"),
        ("=200000", "=120000", "kv-capacity", None),
        ("len: 3.00", "len: 1.70", "speculative-acceptance", None),
        ("token: 75", "token: 0", "lost-prefix-caching", None),
        ("cache=False", "cache=True", "lost-prefix-caching", "disable_radix_cache"),
        ("Capture cuda graph end", "", "lost-cuda-graphs", None),
        ("size=4096", "size=256", "setting-change", "chunked_prefill_size"),
        ("token usage: 0.01", "#retracted_reqs: 40", "preemption", None),
        (
            "schedule=False",
            "schedule=True",
            "synchronous-output-processing",
            "disable_overlap_schedule",
        ),
    ],
)
def test_a_change_in_sglangs_log_is_named(old, new, kind, setting):
    (cause,) = diagnose(Evidence(log=SGLANG), Evidence(log=SGLANG.replace(old, new))).causes
    assert (cause.kind, cause.setting) == (kind, setting)


def test_sglangs_own_seed_and_port_are_no_difference():
    other = SGLANG.replace("seed=7", "seed=8").replace("30000", "30001")
    diagnosis = diagnose(Evidence(log=SGLANG), Evidence(log=other))
    assert (diagnosis.settings, diagnosis.engine, diagnosis.causes) == ((), (), ())


def test_an_engine_that_stops_using_its_batch_queue_is_synchronous(profiled):
    def side(step):
        wait = "get_output@perfci_device/vllm_v1.py > wait@perfci_device/device.py"
        return profiled({f"{step} > {wait}": 900, f"{step} > update_from_output": 40})

    (cause,) = diagnose(side("step_with_batch_queue"), side("step")).causes
    assert (cause.kind, cause.function) == ("synchronous-output-processing", "update_from_output")


def test_the_simulated_devices_time_is_never_a_cause(profiled):
    def side(waited):
        stacks = {"tick > collect > wait@perfci_device/device.py": waited, "tick > plan": 100}
        return profiled(stacks, output_tokens=1000)

    assert diagnose(side(700), side(2100)).causes == ()


def scheduled(log, e2e_ms, steps):
    return Evidence(log=log, requests=alike(20, e2e_ms), engine=EngineMetrics(steps=steps))


@pytest.mark.parametrize("base_log", ["", WARNING])
def test_a_scheduler_that_halves_the_batches_is_named(base_log):
    (cause,) = diagnose(scheduled(base_log, 1020, 2040), scheduled(WARNING, 2020, 4040)).causes
    assert cause.kind == "synchronous-output-processing"
    assert "acme.Fair a subclass of AsyncScheduler" in cause.advice


def test_a_new_scheduler_that_leaves_gaps_is_named():
    (cause,) = diagnose(scheduled("", 1020, 2040), scheduled(WARNING, 1100, 2040)).causes
    assert cause.evidence[-1] == "Mean TPOT: 20.0 ms in base, 21.6 ms in head."


def test_a_sound_custom_scheduler_is_not_called_synchronous(profiled):
    base = scheduled("", 1020, 2040)
    assert diagnose(base, scheduled(WARNING, 1020, 2040)).causes == ()
    stacks = {"step > execute_model": 800, "step > schedule": 60}
    slower = profiled(stacks | {"step > schedule > weigh": 200}).stacks
    head = replace(scheduled(WARNING, 1300, 2040), stacks=slower)
    (cause,) = diagnose(replace(base, stacks=profiled(stacks).stacks), head).causes
    assert (cause.kind, cause.function) == ("scheduler-time", "weigh")


def test_a_forked_engine_is_not_on_its_parents_event_loop(profiled):
    core = "run@asyncio/runners.py > launch > _bootstrap@multiprocessing/process.py > busy_loop"
    stacks = {f"{core} > step > execute_model": 800, f"{core} > publish": 60}
    (cause,) = diagnose(profiled(stacks), profiled(stacks | {f"{core} > audit": 200})).causes
    assert (cause.kind, cause.function) == ("slower-function", "audit")


NEW_SGLANG = """
server_args={'attention_backend': 'fa3', 'disable_decode_cuda_graph': False}
Capture target prefill CUDA graph end. elapsed=3.10 s
Capture target decode CUDA graph end. elapsed=9.10 s
"""


def test_an_upgrade_of_sglang_does_not_read_as_lost_graphs():
    causes = diagnose(Evidence(log=SGLANG), Evidence(log=NEW_SGLANG)).causes
    assert "lost-cuda-graphs" not in [cause.kind for cause in causes]


def test_new_sglang_with_graphs_for_prefill_alone_has_lost_them():
    head = NEW_SGLANG.replace("False", "True").rpartition("Capture")[0]
    (cause,) = diagnose(Evidence(log=NEW_SGLANG), Evidence(log=head)).causes
    assert (cause.kind, cause.setting) == ("lost-cuda-graphs", "disable_decode_cuda_graph")
    assert len(cause.evidence) == 2


@pytest.mark.parametrize(("log", "before"), [(VLLM, "FLASH_ATTN"), ("", "the engine's own choice")])
def test_a_back_end_that_a_flag_chose_is_named_though_it_is_not_logged(log, before):
    def side(log, *flags):
        return Evidence(log=log, commands=(Command(argv=("vllm", *flags), env={}, cwd="/"),))

    (cause,) = diagnose(side(log), side("", "--attention-backend", "TRITON_ATTN")).causes
    assert (cause.kind, cause.setting) == ("backend-change", "attention_backend")
    assert f"TRITON_ATTN in place of {before}." in cause.summary


def test_one_sample_of_a_detokenizers_step_moves_no_work(tmp_path):
    def side(name, detokenizer_samples):
        server = 'process 1:"vllm serve";thread (1): MainThread;main (cli.py:1)'
        core = 'process 2:"VLLM::EngineCore";thread (2): MainThread;run_busy_loop (core.py:1)'
        lines = [
            f"{server};run (asyncio/runners.py:1);process_outputs (outputs.py:1) 300",
            f"{core};step_with_batch_queue (core.py:2);wait (perfci_device/device.py:1) 900",
            *[f"{server};process_outputs (outputs.py:1);_protected_step (detok.py:1) 1"]
            * detokenizer_samples,
        ]
        (tmp_path / name).write_text("\n".join(lines))
        return Evidence(stacks=[tmp_path / name])

    assert diagnose(side("base.folded", 0), side("head.folded", 1)).causes == ()
