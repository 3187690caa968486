from dashboard.models import Run, Testbed
from dashboard.scheduling.reviews import review_again
from dashboard.scheduling.tracking import track


def test_one_run_of_a_launch_is_reviewed_though_its_workloads_end_at_different_commits(
    add, repository
):
    repository.commit("second")
    project = add(scenario='workloads = ["plain", "logprobs"]')
    runs, _ = track(project, "..")
    testbed = Testbed.objects.create(name="box")
    for run in runs:
        if (run.scenario, run.commit.position) != ("chat-logprobs", 1):
            scope = {"scenario": run.scenario, "fingerprint": run.fingerprint, "testbed": testbed}
            series, _ = project.series.get_or_create(**scope, role="subject", metric="tpot_p50_ms")
            series.points.create(commit=run.commit, run=run, value=1)

    review_again(project)

    marked = Run.objects.filter(needs_follow_up=True)
    assert list(marked.values_list("scenario", "commit__position")) == [("chat-plain", 1)]
