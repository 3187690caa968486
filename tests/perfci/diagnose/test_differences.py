import numpy as np
import pytest

from perfci.diagnose.diagnosis import diagnose

STEP = "engine: serve > step"
OUTPUTS = f"{STEP} > execute_model > process_outputs"
HEALTHY = {
    f"{STEP} > execute_model": 700,
    OUTPUTS: 60,
    f"{OUTPUTS} > detokenize": 60,
    f"{STEP} > schedule": 70,
    f"{STEP} > prepare > spin": 60,
    f"{STEP} > report > spin": 50,
    "pool: _worker@concurrent/futures/thread.py": 1000,
    "ticker: tick_tock": 1000,
}
LOOP = "api: run@asyncio/runners.py"


def renamed(stacks, old, new):
    return {stack.replace(old, new): count for stack, count in stacks.items()}


def named(diagnosis):
    return [(cause.kind, cause.function) for cause in diagnosis.causes]


SYNCHRONOUS = renamed(HEALTHY, "execute_model > process", "process")


@pytest.mark.parametrize("times", [0.3, 1, 8])
def test_a_longer_run_with_other_paths_and_lines_is_no_finding(profiled, times):
    base = profiled(HEALTHY, folder="/a/venv/lib/python3.10/site-packages/app/")
    diagnosis = diagnose(base, profiled(HEALTHY, times=times, folder="/b/checkout/", line=99))
    assert (diagnosis.causes, diagnosis.differences) == ((), ())


def test_sampling_noise_and_a_slower_cpu_name_no_cause(profiled):
    random = np.random.default_rng(0)

    def launch():
        speed = random.uniform(1, 2)
        stacks = {
            stack: random.poisson(count * (speed if count < 100 else 1))
            for stack, count in HEALTHY.items()
        }
        return profiled(stacks, output_tokens=random.choice([1000, None]))

    assert [named(diagnose(launch(), launch())) for _ in range(100)] == [[]] * 100


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({f"{STEP} > audit": 90}, ("slower-function", "audit")),
        ({f"{STEP} > audit > spin": 90}, ("slower-function", "audit")),
        ({f"{STEP} > hook > audit": 90}, ("slower-function", "audit")),
        ({f"{STEP} > audit > deepcopy@copy.py": 90}, ("slower-function", "audit")),
        ({f"{STEP} > audit > wait@threading.py": 90}, ("slower-function", "audit")),
        ({f"{STEP} > audit > detokenize": 400}, ("slower-function", "audit")),
        ({f"{STEP} > audit": 9000}, ("slower-function", "audit")),
        ({f"{STEP} > report > spin": 250}, ("slower-function", "report")),
        ({OUTPUTS: 400}, ("slower-function", "process_outputs")),
        ({f"{STEP} > schedule": 300}, ("scheduler-time", "schedule")),
        ({f"{STEP} > schedule > rank": 90}, ("scheduler-time", "rank")),
        ({f"{STEP} > mirror > dumps@pickle.py": 90}, ("rpc-overhead", "mirror")),
        ({f"{STEP} > ask > get@ray/_private/worker.py": 90}, ("rpc-overhead", "ask")),
        ({f"{LOOP} > handle > readinto@socket.py": 200}, ("blocked-event-loop", "handle")),
    ],
)
@pytest.mark.parametrize("times", [1, 3])
def test_the_function_that_added_the_time_is_the_one_cause(profiled, added, expected, times):
    diagnosis = diagnose(profiled(HEALTHY), profiled(HEALTHY | added, times=times))
    assert named(diagnosis) == [expected]
    assert diagnosis.differences[0].function == expected[1]


def test_a_fault_that_was_removed_names_no_cause(profiled):
    assert named(diagnose(profiled(HEALTHY | {f"{STEP} > audit": 900}), profiled(HEALTHY))) == []
    assert named(diagnose(profiled(SYNCHRONOUS), profiled(HEALTHY))) == []


def test_an_unknown_cause_says_so_and_gives_time_per_token(profiled):
    head = profiled(HEALTHY | {f"{STEP} > audit": 200}, times=2, output_tokens=2000)
    diagnosis = diagnose(profiled(HEALTHY, output_tokens=1000), head)
    assert not diagnosis.causes[0].known
    assert diagnosis.causes[0].summary.startswith("No known cause fits")
    # 400 samples of 10 ms over 2,000 tokens.
    assert diagnosis.differences[0].head_ms_per_token == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("schedule", "plan"),
        ("step > schedule", "step > wrapper > schedule"),
        ("step > schedule", "step > schedule > extracted"),
        ("step > schedule", "step"),
        ("execute_model", "crunch"),
    ],
)
def test_refactoring_names_no_cause(profiled, old, new):
    assert named(diagnose(profiled(HEALTHY), profiled(renamed(HEALTHY, old, new)))) == []


def test_a_wrapper_is_not_blamed_for_what_it_calls(profiled):
    head = renamed(HEALTHY, "step > prepare", "step > wrapper > prepare")
    head[f"{STEP} > wrapper > audit"] = 900
    assert named(diagnose(profiled(HEALTHY), profiled(head))) == [("slower-function", "audit")]


@pytest.mark.parametrize(
    "thread",
    ["beat: pulse", "beat: pulse > wait@threading.py", "pulse [1% CPU over 10.00 s]: pulse"],
)
def test_a_new_idle_thread_is_ignored(profiled, thread):
    diagnosis = diagnose(profiled(HEALTHY), profiled(HEALTHY | {thread: 1000}))
    assert (diagnosis.causes, diagnosis.differences) == ((), ())


def test_a_new_thread_that_burns_cpu_is_not(profiled):
    head = profiled(HEALTHY | {"gc [70% CPU over 10.00 s]: compact": 1000})
    assert named(diagnose(profiled(HEALTHY), head)) == [("slower-function", "compact")]


def test_threads_that_wait_for_a_slower_engine_are_not_blamed(profiled):
    def with_handlers(stacks, samples):
        handler = "process_request_thread@socketserver.py > do_POST"
        return stacks | {
            f"Thread-{n} (process_request_thread): {handler}": samples for n in range(9)
        }

    base = profiled(with_handlers(HEALTHY, 1000), output_tokens=500)
    head = profiled(with_handlers(HEALTHY | {f"{STEP} > audit": 1500}, 2500), output_tokens=500)
    assert named(diagnose(base, head)) == [("slower-function", "audit")]


@pytest.mark.parametrize("device", ["execute_model", "crunch"])
def test_output_processing_that_left_the_device_step_is_named(profiled, device):
    base, head = (profiled(renamed(s, "execute_model", device)) for s in (HEALTHY, SYNCHRONOUS))
    diagnosis = diagnose(base, head)
    assert named(diagnosis) == [("synchronous-output-processing", "process_outputs")]
    moved = diagnosis.differences[0]
    assert (moved.base_callers[-1], moved.head_callers[-1]) == (device, "step")


def test_it_is_named_from_profiles_without_idle_time_or_threads(profiled):
    base = profiled({"step > execute_model > process_outputs": 80, "step > schedule": 9})
    head = profiled({"step > process_outputs": 50, "step > schedule": 4})
    assert named(diagnose(base, head)) == [("synchronous-output-processing", "process_outputs")]


def test_other_work_that_moves_onto_the_step_is_not_called_output_processing(profiled):
    base = profiled(HEALTHY | {"side: chores > flush": 90, "side: chores > get@queue.py": 910})
    head = profiled(HEALTHY | {f"{STEP} > flush": 90})
    assert named(diagnose(base, head)) == [("lost-overlap", "flush")]


def test_a_few_calls_while_the_engine_drains_are_healthy(profiled):
    head = profiled(HEALTHY | {f"{STEP} > process_outputs": 25})
    assert named(diagnose(profiled(HEALTHY), head)) == []


def test_a_layers_rpc_does_not_outrank_what_it_did_to_the_engine(profiled):
    rpc = {"out: forward_all > remote@ray/actor.py": 600, "out: forward_all > get@queue.py": 400}
    diagnosis = diagnose(
        profiled(HEALTHY), profiled(SYNCHRONOUS | rpc), sides=("reference", "subject")
    )
    assert [kind for kind, _ in named(diagnosis)] == [
        "synchronous-output-processing",
        "rpc-overhead",
    ]


def test_current_vllm_without_its_batch_queue_is_synchronous(profiled):
    def core(step):
        return {f"run_busy_loop > {step} > {f}": 300 for f in ("schedule", "update_from_output")}

    diagnosis = diagnose(profiled(core("step_with_batch_queue")), profiled(core("step")))
    assert named(diagnosis) == [("synchronous-output-processing", "update_from_output")]


def test_small_growth_is_a_cause_only_where_the_diff_changed_the_function(profiled):
    source = "def step():\n    pass\n\n\ndef execute_model():\n    wait(12)\n"
    diff = "--- a/src/engine.py\n+++ b/src/engine.py\n@@ -6 +6 @@\n-    wait(10)\n+    wait(12)\n"
    base = profiled(HEALTHY, output_tokens=500)
    head = profiled(HEALTHY | {f"{STEP} > execute_model": 900}, output_tokens=500)
    without = diagnose(base, head)
    assert (named(without), without.differences[0].function) == ([], "execute_model")
    diagnosis = diagnose(base, head, diff=diff, read_at_head={"src/engine.py": source}.get)
    assert named(diagnosis) == [("slower-function", "execute_model")]
    assert diagnosis.differences[0].touched


def test_another_way_into_the_device_step_adds_no_time(profiled):
    base = profiled({"pool: execute_model": 800, "api: step > schedule": 100})
    head = profiled({"main: step > relay > execute_model": 800, "main: step > schedule": 100})
    assert named(diagnose(base, head)) == []


@pytest.mark.parametrize("added", ["tick > audit", "audit", "audit > spin"])
def test_an_engine_that_only_slept_is_not_taken_for_an_idle_thread(profiled, added):
    base = {"core: drive > tick > spin": 1000, "api: select@selectors.py": 1000}
    head = base | {"core: drive > tick > spin": 800, f"core: drive > {added}": 200}
    assert named(diagnose(profiled(base), profiled(head))) == [("slower-function", "audit")]


def test_a_shared_helper_is_blamed_only_when_it_slowed_for_every_caller(profiled):
    def side(*samples):
        return profiled(HEALTHY | {f"{STEP} > use{n} > mix": k for n, k in enumerate(samples)})

    base = side(100, 300, 100)
    assert named(diagnose(base, side(4000, 600, 400))) == [("slower-function", "use0")]
    assert named(diagnose(base, side(500, 1200, 500))) == [("slower-function", "mix")]
    assert named(diagnose(base, side(200, 450, 250))) == []
