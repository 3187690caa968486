from perfci.report.grid import UNCHANGED_MARK, WorkloadResult, grid_summary
from perfci.report.markdown import verdict_blocks
from perfci.wire.results import Change, RunResult, Verdict
from tests.support.simulated_trials import plan_of

API, CORE = "api_server_instructions_per_token", "engine_core_instructions_per_token"


def counted(workload, **pct_by_process):
    def change(pct):
        outcome = "regressed" if pct else "unchanged"
        return Change(change_pct=pct, low_pct=pct - 0.5, high_pct=pct + 0.5, outcome=outcome)

    api, core = pct_by_process.get("api", 0), pct_by_process.get("core", 0)
    changes = {"instructions_per_token": (api + core) / 2, API: api, CORE: core}
    verdict = Verdict(
        outcome="regressed" if api or core else "unchanged",
        rounds=1,
        metrics={metric: change(pct) for metric, pct in changes.items()},
    )
    plan = plan_of(name=f"chat-{workload}", launch="chat", standard_workload=workload)
    return WorkloadResult(plan, RunResult(state="done", verdict=verdict))


def test_the_grid_is_workloads_by_processes_under_the_worst_of_them():
    grid = grid_summary([counted("plain"), counted("tools", api=5), counted("schema", core=80)])
    assert grid.table == (
        ("workload", "API server", "engine core"),
        ("plain", UNCHANGED_MARK, UNCHANGED_MARK),
        ("tools", "5.0% higher", UNCHANGED_MARK),
        ("schema", UNCHANGED_MARK, "80.0% higher"),
    )
    assert grid.headline.startswith("Regressed in schema (and 1 more workload): engine core")
    assert "| **80.0% higher** |" in verdict_blocks(grid)[0]


def test_a_cost_has_begun_to_grow_only_where_it_rose_far_more_than_in_plain():
    grid = grid_summary(
        [
            counted("plain", core=6),
            counted("long-answers", core=40),
            counted("many-streams", core=9),
        ]
    )
    (sentence,) = grid.sentences
    assert sentence.startswith(
        "A cost has begun to grow with the length of the answer: engine core"
    )
