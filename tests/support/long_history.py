"""A project with a long, simulated history, written straight into the database."""

import hashlib
from datetime import timedelta

import numpy as np
from django.db import connection, transaction
from django.utils import timezone

from dashboard.models import (
    Check,
    Commit,
    Point,
    Project,
    PullRequest,
    ReferenceVersion,
    Run,
    Series,
    Testbed,
    Token,
    Trial,
    Worker,
)
from dashboard.models.fields import as_json
from dashboard.scheduling.queue import plan_for, queue_run
from perfci.analysis.verdicts import verdict_of
from perfci.metrics import INSTRUCTIONS, METRICS, STEP_GAP, with_parts
from perfci.suite.model import DEFAULT_WATCH
from perfci.suite.reader import parse_suite
from perfci.wire import results
from perfci.wire.diagnosis import Diagnosis
from tests.support.simulated_trials import CAUSE, trial_of

CHARTED = (*DEFAULT_WATCH, "gpu_util_mean_pct")
HARDWARE = results.Testbed(cpu="simulated", cpu_count=32, gpu="simulated GPU", gpu_driver="1")
SUITE = """
[project]
name = "{name}"
repo = "/nowhere"
poll_s = 0

[targets.llumnix]
kind = "llumnix"

[targets.vllm]
kind = "vllm"

[scenarios.chat]
subject = "llumnix"
reference = "vllm"
model = "Qwen/Qwen2-7B"
simulated = "every figure is made up"
max_overhead_pct = 5
{load}
"""
COUNTED = with_parts([INSTRUCTIONS])
STANDARD = f'device = "simulated"\nworkloads = "standard"\nwatch = {[*DEFAULT_WATCH, INSTRUCTIONS]}'


@transaction.atomic
def long_history(commits, scenarios, name="long"):
    """One track run for each commit and scenario, a hundredth of them failed.

    Every twentieth commit has an alert. Every metric has series, but only CHARTED have points, and
    only the newest commit's runs have trials. `scenarios` is a count, or "standard" for the
    standard workloads, whose counts by process have points too.
    """
    load, charted = STANDARD, (*CHARTED, *COUNTED, "memory_per_request_kib", "peak_streams")
    if scenarios != "standard":
        load, charted = (
            f"workload.concurrency = {[8 * (at + 1) for at in range(scenarios)]}",
            CHARTED,
        )
    text = SUITE.format(name=name, load=load)
    suite = parse_suite(text, "perfci.toml", None)
    project = Project.objects.create(name=name, suite_text=text, suite_json=as_json(suite))
    branch = _commits(project, commits)
    token = Token.matching(Token.issue("worker", "worker"))
    testbed = Testbed.of(HARDWARE)
    worker = Worker.objects.create(
        token=token, name="gpu-1", testbed=testbed, cpu_testbed=testbed, gpus=[0, 1]
    )
    for scenario in suite.scenarios.values():
        run = _measured(project, worker, plan_for(project, scenario, "track", branch[-1].sha), 3)
        _copy_to_other_commits(run)
        _series(run, branch)
    project.runs.filter(commit__in=branch[37::100]).update(
        state="failed",
        outcome="failed",
        verdict_json=None,
        failure_json=as_json(results.Failure(stage="build", reason="syntax error")),
    )
    _points(project, charted)
    first = next(iter(suite.scenarios.values()))
    _alerts(project, worker, first, branch)
    ReferenceVersion.objects.bulk_create(
        ReferenceVersion(commit=each, scenario=first.name, version=f"0.{each.position // 400}")
        for each in branch
    )
    for commit in branch[-60:]:
        waiting = _queued(project, plan_for(project, first, "compare", commit.sha))
    waiting.claim(worker)
    _pull_requests(project, branch)
    # Their points and alerts are written, which is what following them up would do.
    project.runs.update(needs_follow_up=False)
    return project


def _commits(project, count):
    shas = [hashlib.sha1(f"{project.name}{at}".encode()).hexdigest() for at in range(count)]
    now = timezone.now()
    return Commit.objects.bulk_create(
        Commit(
            project=project,
            sha=sha,
            parent=shas[at - 1] if at else "",
            position=at,
            subject=f"Change number {at}, which has a title of the usual length",
            committed_at=now - timedelta(hours=count - at),
        )
        for at, sha in enumerate(shas)
    )


def _queued(project, plan):
    return queue_run(project, plan, trigger="push", priority=40)


def _measured(project, worker, plan, rounds):
    rng, run = np.random.default_rng(0), _queued(project, plan)
    run.claim(worker)
    arms = ["head", "head-reference", *(["base", "base-reference"] if plan.base else [])]
    load = plan.scenario.workload.concurrency or 8
    launch = {
        "packages": {f"package-{at}": "1.2.3" for at in range(150)},
        "commands": (results.Command(argv=("python", "-m", "server", "--port", "8000")),),
    }
    trials = []
    for turn, arm in [(turn, arm) for turn in range(rounds) for arm in arms]:
        level = (20 + load / 8) * (1.08 if arm == "head" else 1) * rng.normal(1, 0.003)
        metrics = dict.fromkeys(METRICS, level) | {"error_rate_pct": 0.0}
        metrics["output_tokens_per_s"] = load * 1000 / level
        trials.append(trial_of(turn, arm, arms, metrics, **launch))
        row = Trial.objects.create(
            run=run, attempt=1, round=turn, arm=arm, result_json=as_json(trials[-1])
        )
        _files(row.folder, rng, level)
    run.rounds = rounds
    run.save(update_fields=["rounds"])
    run.finish(results.RunResult(state="done", verdict=verdict_of(plan, trials)))
    return run


def _files(folder, rng, level):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "server.log").write_text("INFO a line of the server's log\n" * 2000)
    latencies = {f"{name}_ms": rng.gamma(60, level / 60, 1200) for name in ("ttft", "tpot", "e2e")}
    np.savez(folder / "samples.npz", **latencies, itl_ms=rng.gamma(9, level / 9, 5000))
    ticks = np.arange(1200)
    busy_pct = rng.normal(2000 / level, 1.5, len(ticks)).clip(0, 100)
    np.savez(folder / "gpus.npz", at_s=ticks // 2 / 10, gpu=ticks % 2, util_pct=busy_pct)


def _copy_to_other_commits(run):
    copied = [each.column for each in Run._meta.fields if each.name not in ("id", "commit")]
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO dashboard_run (commit_id, {", ".join(f'"{c}"' for c in copied)})
            SELECT c.id, {", ".join(f'r."{c}"' for c in copied)}
            FROM dashboard_run r JOIN dashboard_commit c ON c.project_id = r.project_id
            WHERE r.id = %s AND c.id != r.commit_id ORDER BY c.position""",
            [run.pk],
        )


def _series(run, branch):
    Series.objects.bulk_create(
        Series(
            project=run.project,
            scenario=run.scenario,
            fingerprint=run.fingerprint,
            testbed=run.testbed,
            metric=metric,
            role=role,
            simulated=run.plan.scenario.simulated,
            change_points=[each.sha for each in branch[400::400] if metric in DEFAULT_WATCH],
            noise_pct=0.6 if role != "overhead" and metric in DEFAULT_WATCH else None,
        )
        for metric in METRICS
        if metric != STEP_GAP
        for role in Series.Role.values
    )


def _points(project, metrics):
    """Steps every 400 commits, under noise from a hash of the commit and the series."""
    listed = ", ".join(["%s"] * len(metrics))
    with connection.cursor() as cursor:
        cursor.execute(
            f"""INSERT INTO {Point._meta.db_table} (series_id, commit_id, run_id, rounds, value)
            SELECT s.id, c.id, r.id, '[20.1, 20.2, 20.3]',
                CASE s.role WHEN 'subject' THEN 20.8 WHEN 'reference' THEN 20.0 ELSE 3.0 END
                + CASE s.role WHEN 'reference' THEN 0 ELSE c.position / 400 %% 3 END
                + (c.position * c.position + s.id * 31) %% 101 / 250.0
            FROM dashboard_run r JOIN dashboard_commit c ON c.id = r.commit_id
            JOIN dashboard_series s ON s.project_id = r.project_id AND s.scenario = r.scenario
            WHERE r.project_id = %s AND r.state = 'done' AND s.metric IN ({listed})""",
            [project.pk, *metrics],
        )


def _alerts(project, worker, scenario, branch):
    sides = {"head": branch[-1].sha, "base": branch[-2].sha}
    run = _measured(project, worker, plan_for(project, scenario, "compare", **sides), 12)
    profile = _queued(project, plan_for(project, scenario, "profile", **sides))
    profile.claim(worker)
    profile.finish(results.RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,))))
    scope = {"scenario": run.scenario, "fingerprint": run.fingerprint, "testbed": run.testbed}
    for bad in reversed(branch[:0:-20]):
        ends = {"good": branch[bad.position - 1], "bad": bad}
        asked = {"kind": "regression", **scope, **ends}
        project.investigations.create(**asked, state="dismissed", note="It did not repeat.")
        alert = project.alerts.create(
            kind="regression",
            state="open" if bad == branch[-1] else "accepted",
            **ends,
            culprit=bad,
            run=run,
            summary="mean TTFT 8.0% slower",
            causes_json=[as_json(CAUSE)],
        )
        alert.investigations.add(project.investigations.create(**asked, state="confirmed"))
        alert.evidence.add(run, profile)
        alert.history.create(event="opened")


def _pull_requests(project, branch):
    """One for every third commit. The newest has the comparison that its alert rests on."""
    heads = branch[:0:-3][::-1]
    pulls = PullRequest.objects.bulk_create(
        PullRequest(
            repository=project.github,
            project=project,
            number=number,
            title=head.subject,
            author="someone",
            head_sha=head.sha,
            base_branch="main",
            from_fork=False,
            is_open=True,
            labelled=False,
            updated_at=head.committed_at,
        )
        for number, head in enumerate(heads, 1)
    )
    Check.objects.bulk_create(
        Check(pull=pull, head=head, base=branch[head.position - 1])
        for pull, head in zip(pulls, heads, strict=True)
    )
    branch[-1].runs.filter(base=branch[-2]).update(pull_request=len(pulls))


def pages_of(project):
    """Every kind of page and list, by a name."""
    home, api = project.get_absolute_url(), f"/api/v1/projects/{project.name}"
    tip, alert = project.tip(), project.alerts.latest("pk")
    track = tip.runs.filter(kind="track").earliest("pk")
    points = project.series.filter(metric=CHARTED[0]).earliest("pk")
    return {
        "overview": "/",
        "trends": home,
        "trends, all": f"{home}?last=all",
        "trends, by date": f"{home}?from={tip.committed_at - timedelta(days=5):%Y-%m-%d}",
        "runs": f"{home}runs/",
        "runs, failed": f"{home}runs/?state=failed",
        "runs, of a rare kind": f"{home}runs/?kind=profile",
        "runs, of a scenario": f"{home}runs/?scenario={track.scenario}",
        "commit": f"{home}commits/{tip.sha[:12]}/",
        "compare": f"{home}compare/?base={tip.parent}&head={tip.sha}",
        "track run": track.get_absolute_url(),
        "compare run": alert.run.get_absolute_url(),
        "trial": f"/runs/{track.pk}/trials/{track.trials.earliest('pk').pk}/",
        "alerts": f"{home}alerts/",
        "all alerts": "/alerts/",
        "alert": alert.get_absolute_url(),
        "investigation": f"/investigations/{alert.investigations.get().pk}/",
        "pull requests": f"{home}pulls/",
        "pull request": f"{home}pulls/{alert.run.pull_request}/",
        "fleet": "/fleet/",
        "settings": f"{home}settings/",
        "account": "/account/",
        "API projects": "/api/v1/projects",
        "API runs": f"{api}/runs",
        "API alerts": f"{api}/alerts?limit=50",
        "API investigations": f"{api}/investigations",
        "API series": f"{api}/series",
        "API points": f"/api/v1/series/{points.pk}/points",
        "API pulls": f"{api}/pulls",
        "API moves": f"{api}/moves",
        "API commit": f"{api}/commits/{tip.sha}",
        "API queue": "/api/v1/queue",
    }
