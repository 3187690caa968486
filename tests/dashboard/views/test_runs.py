import io
from datetime import timedelta

import numpy as np
import pytest
from django.utils import timezone

from dashboard.actions.projects import save_project
from dashboard.models import Run
from dashboard.storage.retention import prune
from dashboard.views.paging import PAGE_SIZE
from perfci.wire.results import Command, Progress
from tests.support.long_history import long_history
from tests.support.reporting import PROFILED
from tests.support.scripted_worker import api_client
from tests.support.simulated_trials import trial_of
from tests.support.site import words_of

ARMS = ("head", "head-reference")


def with_a_trial(site, files=(), **fields):
    """A run in progress, and the URL of its first trial."""
    [run] = site.queue(1)
    held = site.worker.claim()
    for name, content in dict(files).items():
        assert site.worker.put(held, f"files/0/head/{name}", content).status_code == 204
    for arm in ARMS:
        site.worker.put(held, "trial", trial_of(0, arm, ARMS, {"ttft_p50_ms": 20}, **fields))
    return run, f"/runs/{run.pk}/trials/{run.trials.earliest('pk').pk}/"


def test_a_running_run_shows_its_progress_time_left_and_log(site):
    run, _ = with_a_trial(site)
    (run.trials.latest("pk").folder).mkdir(parents=True)
    (run.trials.latest("pk").folder / "server.log").write_text("\x1b[36mLoading\x1b[0m weights")
    progress = Progress(activity="round 2", trials_done=2, trials_planned=6, remaining_s=300)
    Run.objects.update(progress_json=progress.model_dump())

    page = site.read(run.get_absolute_url())

    assert "2 of 6 trials; about 5 min left" in page
    assert "Loading weights" in page


def test_it_shows_exact_commands_packages_and_testbed_but_no_secret(site):
    command = Command(
        argv=("serve", "a b", "--api-key", "s3cret", "--hf-token=s3cret", "--max-tokens", "64"),
        env={"HF_TOKEN": "s3cret", "INDEX": "https://me:s3cret@host/", "LEVEL": "debug"},
    )
    run, trial = with_a_trial(site, commands=(command,), packages={"vllm": "0.6.3"}, failed=3)

    for url in (run.get_absolute_url(), trial, f"/runs/{run.pk}/report.md"):
        page = site.read(url)
        assert "serve 'a b' --api-key '***' '--hf-token=***' --max-tokens 64" in page
        assert all(each in page for each in ("LEVEL=debug", "vllm==0.6.3", "simulated (1 CPUs)"))
        assert "s3cret" not in page
    assert "3 failed" in site.read(run.get_absolute_url())


def test_what_a_worker_uploads_is_never_served_as_a_page(site):
    markup = b"<script>alert(1)</script>"
    _, trial = with_a_trial(site, {"server.log": markup, "page.html": markup, "x.svg": markup})

    log, page, image = (site.viewer.get(trial + n) for n in ("server.log", "page.html", "x.svg"))

    assert log["Content-Type"].startswith("text/plain")
    assert log["X-Content-Type-Options"] == "nosniff"
    for download in (page, image):
        assert download["Content-Type"] == "application/octet-stream"
        assert download["Content-Disposition"].startswith("attachment")
        assert download.getvalue() == markup
    assert log.getvalue() == markup
    assert markup not in site.viewer.get(trial).content
    assert site.viewer.get(f"{trial}missing.log").status_code == 404


def test_what_retention_removed_is_said_to_be_removed(site):
    run, trial = with_a_trial(site, {"server.log": b"Loading", "stacks-0.folded.gz": b"stacks"})
    run.trials.exclude(arm="head").delete()
    diagnosis = PROFILED.diagnosis.model_dump(mode="json")
    long_ago = timezone.now() - timedelta(days=365)
    Run.objects.update(kind="profile", state="done", ended_at=long_ago, diagnosis_json=diagnosis)
    pages = (run.get_absolute_url(), trial)
    assert not any("by retention" in site.read(url) for url in pages)

    prune()

    assert all("were removed by retention" in site.read(url) for url in pages)
    assert "printed nothing" not in site.read(trial)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    "samples", [b"not a zip", npz(other=[1]), npz(ttft_ms=[np.nan]), npz(ttft_ms=["a"])]
)
def test_damaged_samples_give_an_empty_chart(site, samples):
    run, _ = with_a_trial(site, {"samples.npz": samples})

    assert site.viewer.get(f"/runs/{run.pk}/charts/ttft.svg").status_code == 200


def test_a_failed_run_gives_its_stage_and_reason(site):
    [run] = site.measure({"broken": True})

    page = site.read(run.get_absolute_url())

    assert f"toy at {site.commits[0][:7]} did not build: syntax error." in page


def test_a_comparison_gives_its_verdict_intervals_diagnosis_and_command(site):
    site.measure(1, 1.3)
    run = site.project.runs.get(kind="compare")

    page, report = (site.read(f"/runs/{run.pk}/{path}") for path in ("", "report.md"))

    for text in (page, report):
        assert "Regressed: " in text
        assert "% slower" in text
        assert f"perfci compare /dev/stdin --base {site.commits[0]} --head" in text
        assert "step takes longer." in text
    assert f"The overhead after the change, at {site.commits[1][:7]}: mean TTFT" in report


def test_it_charts_distributions_each_gpu_and_the_sweep(site):
    run = long_history(commits=3, scenarios=3).tip().runs.filter(kind="track").earliest("pk")

    def drawn(name):
        assert f"/charts/{name}.svg" in site.viewer.get(run.get_absolute_url()).text
        return site.read(f"/runs/{run.pk}/charts/{name}.svg")

    assert "TPOT in ms, left is better" in drawn("tpot")
    assert "GPU 0 GPU 1" in drawn("gpus-head")
    assert "c8 c16 c24" in drawn("sweep")


def test_the_list_pages_through_every_run_once(site):
    project = long_history(commits=30, scenarios=1)
    first = site.viewer.get("/projects/long/runs/").context["page"]

    second = site.viewer.get(f"/projects/long/runs/?before={first.older}").context["page"]

    assert len(first.rows) == PAGE_SIZE
    assert first.rows + second.rows == list(project.runs.order_by("-pk"))
    assert second.older is None
    for query in ("before=x", "before=-1", "state=nope", "kind=1"):
        assert site.viewer.get(f"/projects/long/runs/?{query}").status_code == 400


@pytest.mark.slow
def test_a_cancelled_run_is_retried_once(site):
    [run] = site.queue(1)
    assert "Not done" in words_of(site.maintainer.post(f"/runs/{run.pk}/retry/", follow=True))

    site.maintainer.post(f"/runs/{run.pk}/cancel/")
    for _ in range(2):
        site.maintainer.post(f"/runs/{run.pk}/retry/")

    states = site.project.runs.order_by("pk").values_list("state", "cancel_reason")
    assert list(states) == [("cancelled", "by maintainer"), ("queued", "")]


def test_a_comparison_that_found_nothing_can_be_diagnosed_once(site):
    site.add(1, 1)
    url = site.maintainer.post("/projects/toy/compare/", {"base": "main~1", "head": "main"}).url
    site.worker.drain()
    assert f'action="{url}diagnose/"' in site.maintainer.get(url).text

    site.maintainer.post(f"{url}diagnose/")
    again = api_client().post(f"/api/v1{url}diagnose").json()

    assert again["id"] == site.project.runs.get(kind="profile").pk
    assert "Diagnosis waiting for a worker" in site.read(url)
    assert f'action="{url}diagnose/"' not in site.maintainer.get(url).text


def test_the_command_keeps_the_runs_workload_after_the_suite_is_edited(site):
    [run] = site.measure(1, scenario="workload = { requests = 77 }")

    save_project(site.suite.replace("77", "99"), "perfci.toml", None)

    assert "requests = 77" in api_client().get(f"/api/v1/runs/{run.pk}").json()["reproduce"]
