import gzip
from dataclasses import replace

import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.stacks.native import native_frame
from tests.support.streams import alike

ROUTER = {"main > relay > route": 300, "main > relay > memcpy@/usr/lib/libc.so.6": 200}
PYTHON = {"step > execute_model": 700, "step > hash_prompt": 40, "step > prepare": 60}


@pytest.fixture
def sampled(tmp_path_factory):
    def evidence(stacks, program="router", beside=None):
        lines = []
        for stack, count in stacks.items():
            calls = (call.partition("@") for call in stack.split(" > "))
            frames = (native_frame(name, file or "/srv/router") for name, _, file in calls)
            lines.append(f"{';'.join((program, *frames))} {count}\n")
        path = tmp_path_factory.mktemp("native") / "native-0.folded.gz"
        path.write_bytes(gzip.compress("".join(lines).encode()))
        load = {"requests": alike(20, 250), "output_tokens": 2040}
        return replace(beside or Evidence(), native_stacks=[path], **load)

    return evidence


@pytest.mark.parametrize(
    "library",
    ["alloc::vec::Vec<T>::push", "regexp/syntax.Parse", "std::__sort", "memcpy@/lib/libc.so.6"],
)
def test_time_in_a_standard_library_is_its_callers(sampled, library):
    head = ROUTER | {f"main > relay > redact::h0123456789abcdef > {library}": 400}
    (cause,) = diagnose(sampled(ROUTER), sampled(head)).causes
    assert (cause.kind, cause.function) == ("slower-function", "redact")


def test_a_cpu_that_is_slower_all_round_names_nothing(sampled):
    slower = {stack: round(1.8 * count) for stack, count in ROUTER.items()}
    assert diagnose(sampled(ROUTER), sampled(slower)).causes == ()


def test_a_stripped_program_says_how_to_get_names(sampled):
    (cause,) = diagnose(sampled({"[unknown]": 100}), sampled({"[unknown]": 900})).causes
    assert "Build router with its symbols" in cause.advice


@pytest.mark.parametrize(
    ("file", "functions"),
    [
        ("/srv/hashing.so", ["mix", "hash_prompt"]),
        ("/env/site-packages/numpy/core.so", ["hash_prompt", "mix"]),
    ],
)
def test_under_python_the_projects_own_native_code_comes_first(sampled, profiled, file, functions):
    base = sampled({f"mix@{file}": 50}, "", profiled(PYTHON))
    head = sampled({f"mix@{file}": 600}, "", profiled(PYTHON | {"step > hash_prompt": 340}))
    assert [cause.function for cause in diagnose(base, head).causes] == functions


@pytest.mark.parametrize(
    ("added", "function"),
    [
        ("<module> > load > verify", "verify"),
        ("<module> > <module>@heavy/__init__.py", "importing heavy/__init__.py"),
    ],
)
def test_what_slows_start_up_is_named(profiled, added, function):
    stacks = {"<module> > load > read": 300, "beat: keep_alive": 300}
    base = Evidence(startup_s=3, startup_stacks=profiled(stacks).stacks)
    slower = stacks | {added: 200, "beat: keep_alive": 500}
    (cause,) = diagnose(base, Evidence(startup_s=5, startup_stacks=profiled(slower).stacks)).causes
    assert cause.kind == "slower-startup"
    assert cause.summary == f"Start-up spends 2.0 s longer in {function}."
