import pytest

from perfci.diagnose.counts import Calls, ProcessCounts, WindowCounts, with_roles
from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from tests.support.profiles import folded

FILES = {
    "schedule": "vllm/scheduler.py",
    "assign_requests": "httpcore/connection_pool.py",
    "is_idle": "httpcore/http11.py",
    "deepcopy": "copy.py",
}
HEALTHY = {"main": (1000, 1), "main route": (50_000, 10), "main route assign_requests": (9000, 10)}


def process(stacks, native=None, **fields):
    """`stacks` maps "caller function" to its own instructions, its calls, and those in gaps."""
    rows = []
    for stack, (instructions, calls, *in_gaps) in stacks.items():
        callers, _, name = stack.rpartition(" ")
        caller = list(stacks).index(callers) if callers else None
        file = FILES.get(name, "app.py") if name else ""
        rows.append(Calls(name, file, 7, caller, instructions, sum(in_gaps), calls))
    natives = [Calls(name, "router", 0, None, n, 0, 5) for name, n in (native or {}).items()]
    return ProcessCounts(program="python", python=rows, native=natives, **fields)


def causes(base, head):
    sides = (WindowCounts(output_tokens=100, processes=[each]) for each in (base, head))
    return diagnose(*(Evidence(counts=side) for side in sides)).causes


def test_the_same_work_has_no_cause():
    assert causes(process(HEALTHY), process(HEALTHY | {"main route": (50_300, 10)})) == ()


def test_a_librarys_function_is_named_with_its_caller_and_its_calls():
    head = HEALTHY | {"main route assign_requests": (12_000, 13)}
    (cause,) = causes(process(HEALTHY), process(head))
    assert (cause.function, cause.line, cause.calls) == ("assign_requests", 7, (10, 13))
    assert cause.summary == (
        "assign_requests (httpcore/connection_pool.py:7), called by route, adds 5.0% to the API "
        "server's instructions."
    )


@pytest.mark.parametrize("helper", ["deepcopy", "<listcomp>"])
def test_the_standard_library_and_nameless_code_work_for_their_caller(helper):
    (cause,) = causes(process(HEALTHY), process(HEALTHY | {f"main route {helper}": (3000, 10)}))
    assert cause.function == "route"
    assert any(f"is in {helper}" in line for line in cause.evidence)


def test_a_function_that_was_only_renamed_is_not_blamed():
    head = {"main": (1000, 1), "main dispatch": (50_000, 10)}
    head["main dispatch assign_requests"] = (11_000, 10)
    assert [cause.function for cause in causes(process(HEALTHY), process(head))] == [
        "assign_requests"
    ]


def test_the_first_cause_is_in_the_process_that_grew_most():
    def server(api_added, core_added):
        api = {f"parse_{n}": (10_000 + api_added, 10) for n in range(5)}
        core = {"schedule": (50_000 + core_added, 10)}
        processes = [process(api), process(core, role="engine_core")]
        return Evidence(counts=WindowCounts(output_tokens=100, processes=processes))

    found = diagnose(server(0, 0), server(900, 1500)).causes
    assert [cause.function for cause in found[:2]] == ["parse_0", "schedule"]


def test_a_native_server_has_its_native_function_named():
    base = process({"": (60_000, 0)}, {"accept": 50_000, "router::weigh": 10_000})
    head = process({"": (63_000, 0)}, {"accept": 50_000, "router::weigh": 13_000})
    assert causes(base, head)[0].function == "router::weigh"


@pytest.mark.parametrize(
    ("name", "kind"),
    [("process_outputs", "synchronous-output-processing"), ("settle", "lost-overlap")],
)
def test_work_that_moved_into_the_gap_is_a_cause_though_none_was_added(name, kind):
    def engine(in_gaps):
        stacks = {"step": (20_000, 10), f"step {name}": (30_000, 10, in_gaps)}
        sizes = {"step_instructions": 5000, "gap_instructions": in_gaps / 10}
        return process(stacks, steps=10, device_s=0.2, **sizes)

    (cause,) = causes(engine(0), engine(30_000))
    assert (cause.kind, cause.function) == (kind, name)


def test_work_that_was_added_between_steps_is_not_said_to_have_moved():
    def engine(added, strayed):
        stacks = {"step": (20_000, 10, strayed), "step encode": (3000 + added, 10, 3000 + added)}
        sizes = {"step_instructions": 5000, "gap_instructions": added / 10}
        return process(stacks, steps=10, device_s=0.2, **sizes)

    found = causes(engine(0, 0), engine(20_000, 1000))
    assert [(cause.kind, cause.function) for cause in found] == [("slower-function", "encode")]


def test_processes_get_their_roles_from_what_they_did():
    server, core = process(HEALTHY), process({"schedule": (20_000, 10)})
    stepping_core, worker = (each.model_copy(update={"steps": 10}) for each in (core, server))

    def roles(*processes, is_layer=False):
        return [each.role for each in with_roles(processes, is_layer=is_layer)]

    assert roles(server, stepping_core) == ["api_server", "engine_core"]
    assert roles(server, core, worker) == ["api_server", "engine_core", "worker"]
    assert roles(stepping_core) == ["api_server"]
    assert roles(server, is_layer=True) == ["layer"]


def test_a_librarys_loop_is_named_and_not_the_small_function_that_it_calls():
    stack = "main route assign_requests is_idle"
    base = HEALTHY | {stack: (1000, 100)}
    head = HEALTHY | {"main route assign_requests": (12_000, 10), stack: (10_000, 1000)}
    assert [each.function for each in causes(process(base), process(head))] == ["assign_requests"]


def test_timed_stacks_name_the_librarys_function_and_its_caller(tmp_path):
    loop = "main: run_forever@asyncio/base_events.py > process_request@router/app.py"
    pool = f"{loop} > send@httpx/_client.py > assign_requests@httpcore/connection_pool.py"
    others = {f"{loop} > part_{n}@router/app.py": 100 for n in range(3)}
    idle = "main: run_forever@asyncio/base_events.py > select@selectors.py"
    spread = {f"{loop} > send@httpx/_client.py > other_{n}@httpx/_client.py": 80 for n in range(6)}
    sides = {
        "base": {loop: 5, pool: 10, idle: 900},
        "head": {loop: 5, pool: 400, idle: 30} | spread,
    }
    for name, stacks in sides.items():
        (tmp_path / name).write_text(folded(stacks | others))
    found = diagnose(*(Evidence(stacks=[tmp_path / name], output_tokens=100) for name in sides))
    assert found.causes[0].function == "assign_requests"
    assert "called by process_request" in found.causes[0].summary
