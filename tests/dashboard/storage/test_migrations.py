"""What each data migration makes of the rows that an earlier release stored."""

import json

import pytest

from dashboard.models import Project, Run
from tests.support.archives import SNAPSHOTS, files_in

TPOT, THROUGHPUT = "tpot_p50_ms", "output_tokens_per_s"


def with_row(files, table, pk, **columns):
    """Return a snapshot's files with one row changed."""
    name = f"rows/dashboard_{table}.0.jsonl"
    header, *rows = map(json.loads, files[name].splitlines())
    [row] = (each for each in rows if each[header.index("id")] == pk)
    for column, value in columns.items():
        index = header.index(column)
        row[index] = value(row[index]) if callable(value) else value
    return files | {name: "".join(f"{json.dumps(each)}\n" for each in (header, *rows)).encode()}


def change(pct):
    return {"change_pct": pct, "low_pct": pct - 1, "high_pct": pct + 1, "outcome": "regressed"}


@pytest.mark.slow
def test_a_first_release_verdict_comes_to_agree_with_its_changes_and_lists_void_rounds(restored):
    verdict = {
        **{"outcome": "regressed", "rounds": 3},
        "metrics": {TPOT: change(10), THROUGHPUT: change(-20)},
        "typical": {"base": {TPOT: 21, THROUGHPUT: 90}, "head": {TPOT: 22, THROUGHPUT: 80}},
    }
    files = with_row(
        files_in(SNAPSHOTS[0]),
        "run",
        4,
        verdict_json=verdict,
        plan_json=lambda plan: plan | {"kind": "compare", "base": "1" * 40},
    )
    header, *trials = map(json.loads, files["rows/dashboard_trial.0.jsonl"].splitlines())
    trial = next(row for row in trials if row[header.index("run_id")] == 4)
    void = {"round": 2, "void": "another process used the GPU"}
    restored(with_row(files, "trial", trial[0], result_json=lambda result: result | void))

    migrated = Run.objects.get(pk=4).verdict
    assert migrated.typical["base"] == pytest.approx({TPOT: 20, THROUGHPUT: 100})
    assert migrated.typical["head"] == verdict["typical"]["head"]
    assert migrated.metrics[TPOT].change_pct == 10
    assert migrated.void_rounds == {2: "another process used the GPU"}


@pytest.mark.parametrize(("written", "folder"), [(".", "repo"), ("..", "repo/ci"), ("repo", ".")])
@pytest.mark.slow
def test_a_first_release_suite_with_a_relative_repository_gains_its_folder(
    restored, tmp_path, written, folder
):
    (tmp_path / "repo" / "ci").mkdir(parents=True)
    repo = {"repo": str(tmp_path / "repo")}
    restored(
        with_row(
            files_in(SNAPSHOTS[0]),
            "project",
            1,
            suite_text=f'[project]\nname = "toy"\nrepo = "{written}"',
            suite_json=lambda suite: suite | {"project": suite["project"] | repo},
        )
    )

    assert Project.objects.get().suite_folder == str(tmp_path / folder)


@pytest.mark.slow
def test_a_failures_flags_become_its_cause(restored):
    stored = {
        "index": {"stage": "install", "outage": "index"},
        "not-published": {"stage": "install", "arm": "head", "not_published": True},
        "time-limit": {"stage": "build", "arm": "head", "timed_out": True},
        "suite": {"stage": "measure", "arm": None},
        "worker": {"stage": "placement", "outage": None},
    }
    files = files_in(SNAPSHOTS[1])
    for pk, failure in enumerate(stored.values(), start=1):
        files = with_row(files, "run", pk, failure_json=failure | {"reason": "why"})
    restored(files)

    runs = Run.objects.filter(pk__lte=len(stored)).order_by("pk")
    assert [run.failure_json["cause"] for run in runs] == list(stored)
