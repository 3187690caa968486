"""Searches among commits that change packages, or whose images were never published."""

import numpy as np
import pytest

from perfci.analysis.verdicts import verdict_of
from perfci.wire.results import Failure, RunResult
from tests.support.simulated_trials import Noise, run_trials

OLD = {"anyio": "3.0", "ray": "2.9", "uvloop": "0.18"}
NEW = {"anyio": "4.0", "ray": "2.10", "uvloop": "0.19"}


def compared_with_a_slow_ray(plan, upgraded):
    """Commits in `upgraded` have the new packages, unless the plan pins others."""
    sides = {"base": (plan.base, plan.base_pins), "head": (plan.head, plan.head_pins)}
    packages = {arm: (NEW if sha in upgraded else OLD) | pins for arm, (sha, pins) in sides.items()}
    slowdowns = {arm: 1.2 if each["ray"] == NEW["ray"] else 1 for arm, each in packages.items()}
    drawn = run_trials(plan, slowdowns, np.random.default_rng(0), Noise(0.2))
    trials = [trial.model_copy(update={"packages": packages[trial.arm]}) for trial in drawn]
    return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))


@pytest.mark.slow
def test_an_alert_names_the_guilty_one_of_several_pins(watched):
    watched.commit(1, 1, 1.2, 1.2)
    watched.add('watch = ["tpot_p50_ms"]')
    watched.worker.interfere = lambda plan: (
        compared_with_a_slow_ray(plan, watched.commits[2:]) if plan.kind == "compare" else None
    )

    watched.track(0, 3)

    [alert] = watched.alerts()
    assert (alert.culprit.position, alert.package, alert.package_before) == (2, "ray==2.10", "2.9")
    assert not alert.run.plan.head_pins
    assert len(watched.mails()) == 1


@pytest.mark.slow
def test_a_search_steps_over_new_commits_that_have_no_image(watched):
    watched.commit(*[1] * 6, *[1.2] * 3)
    watched.add('watch = ["tpot_p50_ms"]')
    unpublished = watched.commits[2:5]

    def without_images(plan):
        for arm, sha in (("base", plan.base), ("head", plan.head)):
            if sha in unpublished:
                failure = Failure(
                    stage="install", reason="no image", arm=arm, cause="not-published"
                )
                return RunResult(state="failed", failure=failure)
        return None

    watched.worker.interfere = without_images

    watched.track(0, 8)

    assert watched.project.runs.filter(state="failed").exists()
    assert [alert.culprit.position for alert in watched.alerts()] == [6]
    assert not watched.project.runs.filter(state="queued").exists()
