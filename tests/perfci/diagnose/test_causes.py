import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.settings import logged_settings
from perfci.wire.results import Command

ASYNCHRONOUS = {"step > execute_model": 800, "step > execute_model > process_outputs": 100}
SYNCHRONOUS = {"step > execute_model": 900, "step > process_outputs": 100}


def logged(**settings):
    config = ", ".join(f"{name}={value}" for name, value in settings.items())
    return f"INFO llm_engine.py:237] Initializing an LLM engine (v0.6.3) with config: {config})\n"


def launched(*flags, **env):
    return Evidence(commands=[Command(argv=("python", "serve.py", *flags), env=env)])


def kinds(diagnosis):
    return [cause.kind for cause in diagnosis.causes]


def test_settings_are_read_from_a_real_log(shared):
    settings = logged_settings((shared / "data/vllm-0.6.3/startup.log").read_text())
    expected = {
        "dtype": "torch.float32",
        "guided_decoding_backend": "outlines",
        "chunked_prefill_enabled": "False",
        "multi_step_stream_outputs": "True",
        "mm_processor_kwargs": "None",
        # Configured False, but the engine announces that it fell back.
        "enforce_eager": "True",
    }
    assert {name: settings[name] for name in expected} == expected


def test_ports_and_secrets_are_no_difference():
    base = launched("--port", "1", "--api-key=a", HF_TOKEN="a")
    diagnosis = diagnose(base, launched("--port", "2", "--api-key=b"))
    assert (diagnosis.settings, diagnosis.causes) == ((), ())


@pytest.mark.parametrize(
    ("base", "head", "kind", "setting"),
    [
        ([], ["--enforce-eager"], "lost-cuda-graphs", "enforce_eager"),
        (["--enable-prefix-caching"], [], "lost-prefix-caching", "enable_prefix_caching"),
        ([], ["--no-enable-prefix-caching"], "lost-prefix-caching", "enable_prefix_caching"),
        ([], ["--no-async-scheduling"], "synchronous-output-processing", "async_scheduling"),
        (["--max-num-seqs=256"], ["--max-num-seqs", "4"], "setting-change", "max_num_seqs"),
    ],
)
def test_a_flag_is_named(base, head, kind, setting):
    (cause,) = diagnose(launched(*base), launched(*head)).causes
    assert (cause.kind, cause.setting) == (kind, setting)


def test_behaviour_outranks_a_log_that_says_otherwise(profiled):
    on, off = logged(use_async_output_proc=True), logged(use_async_output_proc=False)
    (cause,) = diagnose(profiled(ASYNCHRONOUS, log=on), profiled(SYNCHRONOUS, log=on)).causes
    assert cause.kind == "synchronous-output-processing"
    assert "the profile shows otherwise" in cause.evidence[-1]
    assert kinds(diagnose(profiled(ASYNCHRONOUS, log=on), profiled(ASYNCHRONOUS, log=off))) == []


def test_eager_mode_is_one_fault_though_it_also_makes_output_synchronous(profiled):
    base = profiled(ASYNCHRONOUS, log=logged(enforce_eager=False))
    head = profiled(SYNCHRONOUS, log=logged(enforce_eager=True))
    assert kinds(diagnose(base, head)) == ["lost-cuda-graphs"]


@pytest.mark.parametrize(
    ("line", "usual", "similar", "faulty", "kind"),
    [
        ("Prefix cache hit rate: GPU: {}%, CPU: 0.00%", 81.5, 74.0, 3.2, "lost-prefix-caching"),
        ("is preempted. total_num_cumulative_preemption={}", 1, 2, 151, "preemption"),
    ],
)
def test_what_the_engine_reports_is_named_when_it_changes_much(line, usual, similar, faulty, kind):
    base, near, far = (Evidence(log=line.format(value)) for value in (usual, similar, faulty))
    assert (kinds(diagnose(base, near)), kinds(diagnose(base, far))) == ([], [kind])


def test_uneven_dispatch_is_named_but_not_chance():
    even, chance, uneven = (Evidence(requests_per_instance=n) for n in ([8, 8], [11, 5], [90, 10]))
    assert (kinds(diagnose(even, chance)), kinds(diagnose(uneven, uneven))) == ([], [])
    assert kinds(diagnose(even, uneven)) == ["uneven-dispatch"]


def test_dispatch_is_read_from_a_layers_log():
    log = "".join(f"manager.py:9] dispath request r{n} to instance a1\n" for n in range(40))
    (cause,) = diagnose(
        Evidence(requests_per_instance=[20, 20]), Evidence(log=log, requests_per_instance=[40])
    ).causes
    assert cause.summary == "One of 2 instances gets 100% of the requests."


@pytest.mark.parametrize(("name", "instances"), [("ab" * 16, None), ("first", 1)])
def test_a_line_that_runs_into_another_is_no_further_instance(name, instances):
    line = f"dispath request r to instance {name}"
    clean, garbled = f"{line}\n" * 96, f"{line}\n" * 95 + f"{line}INFO: POST /generate\n"
    base, head = (Evidence(log=log, instances=instances) for log in (clean, garbled))
    assert diagnose(base, head).causes == ()


def test_a_package_is_blamed_when_the_time_grew_inside_it(profiled):
    def side(samples, version):
        stacks = ASYNCHRONOUS | {"step > pad@transformers/utils.py": samples, "step > log": 60}
        return profiled(stacks, packages={"transformers": version, "torch": version})

    (cause,) = diagnose(side(40, "1"), side(300, "2")).causes
    assert (cause.kind, cause.function, cause.known) == ("dependency-change", "pad", True)
    assert "transformers went from 1 to 2" in cause.summary
    (untied,) = diagnose(side(40, "1"), side(40, "2")).causes
    assert (untied.kind, untied.known) == ("dependency-change", False)


def test_an_unreadable_profile_becomes_a_note(profiled, tmp_path):
    broken = Evidence(stacks=[tmp_path / "missing"], notes=["ptrace was refused"])
    diagnosis = diagnose(profiled(ASYNCHRONOUS), broken)
    assert diagnosis.notes[0] == "ptrace was refused"
    assert "missing: cannot be read" in diagnosis.notes[1]
