import pytest

from dashboard.models import Testbed
from dashboard.scheduling.noise import history_of, limits_of_resolution
from perfci.metrics import with_parts

NOISY, STEADY = [100, 130, 75, 120, 80], [100, 100.1, 99.9, 100, 100.1]
WATCH = 'watch = ["tpot_p50_ms", "instructions_per_token"]'


@pytest.mark.parametrize(
    ("role", "metric", "rounds", "words"),
    [
        ("subject", "tpot_p50_ms", NOISY, "TPOT varies by"),
        ("subject", with_parts(["instructions_per_token"])[1], NOISY, "varies by"),
        ("overhead", "tpot_p50_ms", [0, 30, -25, 20, -20], "the overhead in"),
        ("subject", "tpot_p50_ms", STEADY, None),
        ("reference", "tpot_p50_ms", NOISY, None),
    ],
)
def test_a_raised_threshold_is_shown_from_the_first_point(add, role, metric, rounds, words):
    project = add(scenario=WATCH)
    series = project.series.create(
        scenario="chat",
        fingerprint=project.fingerprint_of("chat"),
        testbed=Testbed.objects.create(name="box"),
        role=role,
        metric=metric,
    )
    series.points.create(commit=project.tip(), value=rounds[0], rounds=rounds)
    noise_pct = history_of(series, project.suite.scenarios["chat"]).noise_pct
    project.series.update(estimated_noise_pct=noise_pct)

    assert [words in each for each in limits_of_resolution(project)] == ([True] if words else [])
