import json

import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import evidence_in_files
from perfci.diagnose.html import render_diagnosis
from perfci.diagnose.text import diagnosis_lines
from perfci.diagnose.traces.kernel_names import class_of, readable_names
from perfci.diagnose.traces.steps import batch_of
from perfci.errors import BadInput
from tests.support.kernel_faults import EditedTrace
from tests.support.profiles import event, trace

GEMM = "sm90_xmma_gemm_bf16_tilesize128x128x64"
ATTENTION = "void flash::fwd_kernel<64, true>(Params)"
NORM = "void vllm::rms_norm_kernel<float>(float*)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgs)"
LAYER_US = {GEMM: 500, ATTENTION: 200, NORM: 40, "silu_and_mul": 60, ALL_REDUCE: 100}
LAYERS = 10


def engine(*batches, device="H100", context=1000):
    """Ten layers for each step. The host runs a whole step ahead of the device."""
    events, host_us, device_us = [], 0, 0
    for decodes in batches:
        counts = f"{decodes}(sq{decodes}sk{context}sqsq{decodes}sqsk{context})"
        mark = f"execute_{decodes}_context_0(sq0sk0sqsq0sqsk0)_generation_{counts}"
        events.append(event("user_annotation", mark, host_us, 2000))
        events.append(event("python_function", "engine/model.py(7): forward", host_us + 1, 1990))
        next_host_us = device_us = max(device_us, host_us + 2500)
        for number, (name, length_us) in enumerate([*LAYER_US.items()] * LAYERS):
            at_us, link = host_us + 10 + 30 * number, {"args": {"correlation": len(events)}}
            length_us *= decodes / 8 * (context / 1000 if name == ATTENTION else 1)
            operator = "aten::mm" if name == GEMM else "_C::custom"
            events.append(event("cpu_op", operator, at_us, 20))
            events.append(event("cuda_runtime", "cudaLaunchKernel", at_us + 5, 10) | link)
            events.append(event("kernel", name, device_us, length_us, thread=7) | link)
            device_us += length_us
        host_us = next_host_us
    return EditedTrace({"deviceProperties": [{"id": 0, "name": device}], "traceEvents": events})


@pytest.fixture
def compared(tmp_path):
    def diagnosis(base, head):
        for side, ranks in (("base", base), ("head", head)):
            for number, rank in enumerate(ranks if isinstance(ranks, list) else [ranks]):
                rank.write(tmp_path / side / f"{number}.json")
        return diagnose(*evidence_in_files(tmp_path / "base", tmp_path / "head"), strict=True)

    return diagnosis


def named(diagnosis):
    return [(cause.kind, cause.kernel) for cause in diagnosis.causes]


def test_a_slower_kernel_is_named_with_its_time_calls_and_launch(compared):
    diagnosis = compared(engine(8, 8, 8), engine(8, 8).slowed(GEMM, 1.3))
    assert named(diagnosis) == [("slower-kernel", GEMM)]
    row = diagnosis.kernels[0].kernels[0]
    assert (row.base_ms, row.head_ms, row.base_calls, row.head_calls) == (5, 6.5, 10, 10)
    assert row.kernel_class == "matrix product"
    assert row.launched_by == "aten::mm in forward (engine/model.py:7)"
    assert "30% longer for the same work, which adds 1.500 ms" in diagnosis.causes[0].summary
    device = diagnosis.time_parts[0]
    assert (diagnosis.time_per, device.base_ms, device.head_ms) == ("step", 9, 10.5)


def test_only_like_batches_are_compared(compared):
    diagnosis = compared(engine(4, 4, 4, 8), engine(8, 4, 8, 16, 8))
    assert diagnosis.causes == ()
    assert diagnosis.kernels[0].batches == ("decode of 8", "decode of 4")
    assert diagnosis.notes == ("Batches that only head ran were not compared: decode of 16.",)


@pytest.mark.parametrize(
    ("base", "head", "words"),
    [
        (engine(8), engine(16), "share no batch. base ran decode of 8; head ran decode of 16"),
        (engine(8), engine(8, device="A100"), "devices differ, H100 in base and A100 in head"),
        (engine(8).on_rank(0), engine(8).on_rank(1), "only head has a trace of: rank 1"),
        (engine(8).on_rank(0), engine(8).on_rank(0, 4), "over 2 ranks in base and 4 in head"),
    ],
)
def test_unlike_traces_say_what_could_not_be_compared(compared, base, head, words):
    diagnosis = compared(base, head.slowed(GEMM, 2))
    assert (diagnosis.causes, diagnosis.kernels) == ((), ())
    assert words in " ".join(diagnosis.notes)


@pytest.mark.parametrize(("factor", "expected"), [(1, []), (1.5, [("slower-kernel", ATTENTION)])])
def test_attention_may_grow_with_its_context(compared, factor, expected):
    diagnosis = compared(engine(8), engine(8, context=3000).slowed(ATTENTION, factor))
    assert named(diagnosis) == expected
    assert "200% more context" in diagnosis.notes[0]


def test_a_replaced_kernel_is_told_from_renamed_ones(compared):
    other_tile = GEMM.replace("128x128", "64x128")
    head = engine(8).replaced(GEMM, other_tile, 1).replaced(NORM, "layer_norm", 2)
    diagnosis = compared(engine(8), head)
    assert named(diagnosis) == [("kernel-change", "layer_norm")]
    assert "does the work of rms_norm_kernel. This adds 0.400 ms" in diagnosis.causes[0].summary


@pytest.mark.parametrize("name", ["direct_copy_kernel", NORM])
def test_an_added_kernel_or_call_is_a_kernel_change(compared, name):
    diagnosis = compared(engine(8), engine(8).added(GEMM, name, 40))
    assert named(diagnosis) == [("kernel-change", name)]


def test_a_kernel_that_was_only_renamed_is_not_named_for_a_smaller_new_one(compared):
    head = engine(8).added(ATTENTION, "direct_copy_kernel", 15).replaced(GEMM, f"{GEMM}_v2", 1.05)
    (cause,) = compared(engine(8), head).causes
    assert cause.kernel == "direct_copy_kernel"
    assert "is new. This adds 0.150 ms" in cause.summary


def test_a_faster_replacement_is_no_cause(compared):
    assert compared(engine(8), engine(8).removed(NORM).replaced(GEMM, "fused", 1.02)).causes == ()


def test_slower_collectives_are_communication(compared):
    diagnosis = compared(engine(8), engine(8).slowed(ALL_REDUCE, 2))
    assert named(diagnosis) == [("communication", ALL_REDUCE)]


def test_the_rank_that_the_others_wait_for_comes_first(compared):
    base = [engine(8).on_rank(rank) for rank in (0, 1)]
    head = [engine(8).on_rank(1).slowed(GEMM, 1.2), engine(8).on_rank(0).slowed(ALL_REDUCE, 2.1)]
    diagnosis = compared(base, head)
    assert named(diagnosis) == [("slower-kernel", GEMM), ("communication", ALL_REDUCE)]
    assert diagnosis.causes[0].summary.endswith("Seen only on rank 1.")


def test_a_device_that_is_slower_all_round_blames_no_kernel(compared):
    assert named(compared(engine(8), engine(8).slowed(None, 1.3))) == [("slower-device", None)]


def test_a_kernel_stands_out_on_a_slower_device(compared):
    head = engine(8).slowed(None, 1.1).slowed(GEMM, 1.5)
    assert named(compared(engine(8), head))[0] == ("slower-kernel", GEMM)


def test_a_new_wait_names_its_function(compared):
    head = engine(8).waiting("count_finished", "cudaStreamSynchronize", 900)
    (cause,) = compared(engine(8), head).causes
    assert (cause.kind, cause.function) == ("device-sync", "count_finished")
    assert "aten::item" in cause.summary


def test_a_wait_that_only_lasts_longer_is_not_new(compared):
    base, head = (engine(8).waiting("read", "cudaStreamSynchronize", us) for us in (900, 950))
    assert named(compared(base, head.slowed(GEMM, 1.3))) == [("slower-kernel", GEMM)]


def test_one_long_call_and_a_step_cut_short_are_no_finding(compared):
    base, head = engine(8, 8, 8), engine(8)
    del base.events[-100:]
    head.kernels[-2]["dur"] *= 10
    assert compared(base, head).causes == ()


def test_traces_without_steps_are_scaled_to_the_same_length(compared):
    base, head = engine(8), engine(8, 8, 8).slowed(NORM, 2)
    for side in (base, head):
        side.events[:] = side.kernels
    diagnosis = compared(base, head)
    assert named(diagnosis) == [("slower-kernel", NORM)]
    assert not diagnosis.kernels[0].per_step


def test_the_profilers_last_wait_is_not_new_in_a_shorter_trace_without_steps(compared):
    base, head = engine(8, 8, 8), engine(8)
    for side in (base, head):
        side.events[:] = [each for each in side.events if each["cat"] != "user_annotation"]
        last = side.kernels[-1]
        ended_us = last["ts"] + last["dur"]
        side.events.append(event("cuda_runtime", "cudaDeviceSynchronize", ended_us - 3000, 3000))
    assert compared(base, head).causes == ()


def test_jitter_is_no_finding(compared):
    for seed in range(10):
        assert compared(engine(8).jittered(seed), engine(8).jittered(-seed - 1)).causes == ()


def test_host_work_before_the_first_kernel_is_compared(tmp_path):
    for name, prepare_us in (("base", 2000), ("head", 6000)):
        events = [
            event("python_function", "app/loop.py(3): serve", 0, prepare_us + 500),
            event("python_function", "app/loop.py(9): gather", 10, prepare_us),
            event("cuda_runtime", "cudaGraphLaunch", prepare_us + 100, 200),
            event("kernel", "gemm", 9000, 8000, thread=7),
        ]
        (tmp_path / name).write_text(trace(events))
    diagnosis = diagnose(*evidence_in_files(tmp_path / "base", tmp_path / "head"))
    assert diagnosis.causes[0].function == "gather"


def test_kernel_names_stay_text(compared):
    name = '"><script>x</script>\x1b[2J\ud800' + "T" * 3000
    diagnosis = compared(engine(8), engine(8).added(GEMM, name, 100))
    assert diagnosis.causes[0].kernel == name.replace("\ud800", "?")
    assert "<script>" not in render_diagnosis(diagnosis)
    assert "\x1b" not in "".join(diagnosis_lines(diagnosis))
    assert json.loads(diagnosis.model_dump_json())["kernels"]


def test_a_folder_without_traces_is_refused(tmp_path):
    with pytest.raises(BadInput, match="one torch trace for each rank"):
        evidence_in_files(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("name", "readable", "kernel_class"),
    [
        (ATTENTION, "fwd_kernel", "attention"),
        (ALL_REDUCE, "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "collective"),
        ("void vllm::cross_device_reduce_1stage<half, 2>(int)", None, "collective"),
        ("fused_moe_kernel", "fused_moe_kernel", "experts"),
        ("_ZN4vllm15rms_norm_kernelIDF16bLi128EEEvPT_", "rms_norm_kernel", "normalization"),
        ("Cijk_Ailk_Bljk_HHS_MT64x32x16_MI16_SN", "Cijk_Ailk_Bljk MT64x32x16", "matrix product"),
        ("void vllm::reshape_and_cache_flash_kernel<half>(half*)", None, "copy"),
        ("Memcpy DtoH (Device -> Pinned)", "Memcpy DtoH (Device -> Pinned)", "copy"),
        (
            "void at::native::elementwise_kernel<128, at::native::direct_copy_kernel_cuda()>(int)",
            "elementwise_kernel<direct_copy_kernel_cuda>",
            "copy",
        ),
        ("void at::native::normal_kernel<float>(float)", "normal_kernel", "other"),
        ("void flashinfer::sampling::TopPSamplingKernel<1024u>(float*)", None, "other"),
        ("void flashinfer::BatchDecodeWithPagedKVCacheKernel<2u>(Params)", None, "attention"),
        ("void flashinfer::MergeStatesKernel<8u>(float*)", None, "attention"),
        ("triton_red_fused_add_all_reduce_mean_mul_pow_rsqrt_0", None, "normalization"),
        ("triton_poi_fused_marlin_gemm_mul_silu_1", None, "other"),
        ("triton_tem_fused_mm_2", None, "matrix product"),
        (
            "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<SmemLayout>>(Params)",
            "device_kernel<GemmUniversal>",
            "matrix product",
        ),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, cublasGemvParams>()",
            "kernel<cublasGemvParams>",
            "matrix product",
        ),
    ],
)
def test_a_kernel_has_a_readable_name_and_a_class(name, readable, kernel_class):
    assert class_of(name) == kernel_class
    assert readable in (None, readable_names([name])[name])


def test_kernels_that_differ_in_a_tile_size_read_apart():
    names = [f"void gemm<Layout, Shape<128, {tile}>>(Params)" for tile in (64, 256)]
    assert [*readable_names(names).values()] == ["gemm [64]", "gemm [256]"]


@pytest.mark.parametrize(
    ("mark", "words", "tokens"),
    [
        (
            "execute_context_2(512)_generation_6(6)",
            "prefill of 2 (512 tokens) with decode of 6",
            518,
        ),
        ("step[DECODE bs=32]", "decode of 32", 32),
        ("step[EXTEND bs=1 toks=900]", "prefill of 1 (900 tokens)", 900),
    ],
)
def test_a_steps_mark_gives_its_batch(mark, words, tokens):
    assert batch_of(mark)[:2] == (words, tokens)


@pytest.mark.parametrize("name", ["vllm-decode", "sglang-decode"])
def test_the_top_kernel_of_a_real_engine_is_named(shared, compared, name):
    base = EditedTrace.read(shared / f"data/traces/{name}.json.gz")
    top = base.named("")
    assert named(compared(base, base.copy().slowed(top, 1.3))) == [("slower-kernel", top)]
