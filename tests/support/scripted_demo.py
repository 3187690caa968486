"""Fill PERFCI_HOME with the demo's project, on simulated trials."""

import numpy as np

from dashboard.bootstrap import start_django
from dashboard.demo.repository import build_demo
from perfci.analysis.verdicts import verdict_of
from perfci.system.home import home_dir
from perfci.wire.diagnosis import Diagnosis
from perfci.wire.results import RunResult
from tests.support.simulated_trials import CAUSE, Noise, run_trials

FIRST_SLOW_COMMIT = 4


def main():
    start_django()
    from dashboard.actions.projects import save_project
    from dashboard.scheduling.tracking import track
    from tests.support.scripted_worker import ScriptedWorker

    suite = build_demo(home_dir("demo"))
    project, _ = save_project(suite.read_text(), str(suite), suite.parent)
    slow = {each.sha for each in project.commits.filter(position__gte=FIRST_SLOW_COMMIT)}

    def simulate(plan):
        if plan.kind == "profile":
            return RunResult(state="done", diagnosis=Diagnosis(causes=(CAUSE,)))
        other = {"base": 1.3 if plan.base in slow else 1} if plan.base else {"head-reference": 1}
        arms = {"head": 1.3 if plan.head in slow else 1, **other}
        trials = run_trials(plan, arms, np.random.default_rng(plan.seed), Noise(0.2))
        return RunResult(state="done", trials=trials, verdict=verdict_of(plan, trials))

    worker = ScriptedWorker()
    worker.interfere = simulate
    track(project, "..")
    worker.drain()


if __name__ == "__main__":
    main()
