"""How often an investigation names the right commits, and at what cost, on simulated trials:
python -m benchmarks.bisection"""

import argparse
from collections import Counter

import numpy as np

from perfci.investigation.model import Question
from perfci.suite.model import DEFAULT_WATCH
from tests.support.simulated_trials import TPOT, History, Noise, plan_of

COMMITS = 64


def report(label, runs, sizes_pct, *, broken=0, known_noise_pct=None, **history):
    """Plant steps at random among the commits after the good one."""
    rng = np.random.default_rng(list(label.encode()))
    template = plan_of(known_noise_pct=dict.fromkeys(DEFAULT_WATCH, known_noise_pct or 0))
    ends, trials = Counter(), []
    for seed in range(runs):
        planted = rng.choice(range(1, COMMITS + 1), len(sizes_pct), replace=False).tolist()
        elsewhere = [at for at in range(1, COMMITS) if not {at, at + 1} & set(planted)]
        unbuildable = frozenset(rng.choice(elsewhere, broken, replace=False).tolist())
        steps = dict(zip(planted, sizes_pct, strict=True))
        commits = History(COMMITS + 1, steps, broken=unbuildable, seed=seed, **history)
        step = commits.investigate(Question(kind="regression", template=template))
        named = {finding.culprit for finding in step.findings}
        guilty = {commits.commits[at] for at in planted}
        ends["right"] += named == guilty
        ends["innocent named"] += bool(named - guilty - {None})
        ends["range"] += None in named
        trials.append(commits.trials)
    shares = ", ".join(f"{end} {count / runs:.1%}" for end, count in ends.items())
    cost = f"mean {np.mean(trials):.1f}, under 60 in {np.mean(np.array(trials) < 60):.1%}"
    print(f"{label:34}{shares}; trials: {cost}, most {max(trials)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=200, help="for the first four; a fifth for the rest"
    )
    runs = parser.parse_args().runs
    report("7% in every metric, noise known", runs, [7], known_noise_pct=1)
    report("7% in one metric, noise known", runs, [7], known_noise_pct=1, moved=(TPOT,))
    report("7% in every metric", runs, [7])
    report("7% in one metric", runs, [7], moved=(TPOT,))
    runs = max(runs // 5, 1)
    report("7%, with outliers", runs, [7], noise=Noise(1, "outliers"))
    report("7%, 12 commits do not build", runs, [7], broken=12)
    report("7% and 7%", runs, [7, 7])
    report("7% and 4%", runs, [7, 4])
    report("2.7% in one metric", runs, [2.7], moved=(TPOT,))
    report("ten of 0.7%", runs, [0.7] * 10)
