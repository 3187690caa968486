"""Summarize a calibration as a table of noise, with advice on thresholds and length."""

from perfci.analysis.calibration import SHOWN_ROUNDS, Calibration
from perfci.analysis.workload_length import LengthAdvice
from perfci.report.summary import Summary
from perfci.suite.model import Scenario
from perfci.wire.results import Testbed
from perfci.wording.phrases import metric_label


def noise_summary(scenario: Scenario, calibration: Calibration, testbed: Testbed) -> Summary:
    watched = {name: noise for name, noise in calibration.metrics.items() if noise.watched}
    header = (
        *("metric", "noise of a trial", "rounds with an outlier"),
        *(
            f"resolves in {n} rounds ({n * calibration.minutes_per_round:.1f} min)"
            for n in SHOWN_ROUNDS
        ),
    )
    rows = [
        (
            *(metric_label(name), f"{noise.noise_pct:.2f}%", str(noise.outlier_rounds)),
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
        *([_length_advice(calibration.length)] if calibration.length else []),
        f"To see the smallest changes that the present workload resolves with rounds to spare:\n\n"
        f"min_effect_pct = {{ {advice} }}",
        *([f"\nSimulated: {scenario.simulated}"] if scenario.simulated else []),
    )
    headline = f"{scenario.name}: {calibration.rounds} rounds of one commit on {testbed.name}"
    return Summary(headline, sentences, (header, *rows))


def _length_advice(length: LengthAdvice) -> str:
    present, advised = length.present, length.advised
    if advised is None:
        return "No workload of up to four times this length resolves them."
    if advised == present:
        return f"No other length resolves them more cheaply than its {present.requests} requests."
    return (
        f"With {advised.requests} requests in place of {present.requests}, it takes about "
        f"{advised.rounds} rounds and {advised.comparison_minutes:.1f} min in place of "
        f"{present.comparison_minutes:.1f}. To keep the thresholds at the least cost, put this in "
        f"the scenario's workload, which starts a new series:\n\nrequests = {advised.requests}\n"
    )
