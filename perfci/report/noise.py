"""A calibration for people."""

from perfci.analysis.calibration import SHOWN_ROUNDS, Calibration
from perfci.report.summary import Summary
from perfci.suite.model import Scenario
from perfci.wire.results import Testbed
from perfci.wording import metric_label


def noise_summary(scenario: Scenario, calibration: Calibration, testbed: Testbed) -> Summary:
    watched = {name: noise for name, noise in calibration.metrics.items() if noise.watched}
    header = (
        *("metric", "noise of a trial", "wild rounds"),
        *(
            f"resolves in {n} rounds ({n * calibration.minutes_per_round:.1f} min)"
            for n in SHOWN_ROUNDS
        ),
    )
    rows = [
        (
            *(metric_label(name), f"{noise.noise_pct:.2f}%", str(noise.wild_rounds)),
            *(f"{each.effect_pct:.1f}%" for each in noise.resolves),
        )
        for name, noise in watched.items()
    ]
    advice = ", ".join(f"{name} = {noise.min_effect_pct:g}" for name, noise in watched.items())
    present = max((noise.expected_rounds for noise in watched.values()), default=0)
    takes = (
        f"is likely to end inconclusive after {scenario.max_rounds} rounds"
        if present >= scenario.max_rounds
        else f"takes about {present} rounds"
    )
    sentences = (
        f"With the suite's present thresholds, a comparison with no change {takes}.",
        f"The smallest that this testbed resolves with rounds to spare:\n\n"
        f"min_effect_pct = {{ {advice} }}",
        *([f"\nSimulated: {scenario.simulated}"] if scenario.simulated else []),
    )
    headline = f"{scenario.name}: {calibration.rounds} rounds of one commit on {testbed.name}"
    return Summary(headline, sentences, (header, *rows))
