"""Which rounds of an interrupted run still count."""

from collections.abc import Sequence

from perfci.wire.results import Testbed, Trial, whole_rounds
from workers.servers.arms import Arm


def reusable_trials(earlier: Sequence[Trial], arms: Sequence[Arm], testbed: Testbed) -> list[Trial]:
    """The trials of the whole rounds that measured just what would be measured now."""
    by_name = {arm.name: arm for arm in arms}
    return [
        trial
        for by_arm in whole_rounds(earlier)
        if by_arm.keys() == by_name.keys()
        and all(_is_of(trial, by_name[name], testbed) for name, trial in by_arm.items())
        for trial in by_arm.values()
    ]


def _is_of(trial: Trial, arm: Arm, testbed: Testbed) -> bool:
    return (
        trial.testbed == testbed
        and trial.commit == arm.commit
        and trial.image == arm.image_digest
        and trial.engine_image == arm.engine_image_digest
        and trial.packages == arm.packages
    )
