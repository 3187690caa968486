from types import SimpleNamespace

import pytest

from perfci.wire.results import Testbed, Trial
from workers.runner.round_loop import reusable_trials

TESTBED = Testbed(cpu="A CPU", cpu_count=2)
SAME = {"commit": "abc", "packages": {"vllm": "1"}}
NO_IMAGES = {"image_digest": None, "engine_image_digest": None}
ARMS = [SimpleNamespace(name=name, **NO_IMAGES, **SAME) for name in ("head", "base")]


def trial(round_index, arm, **changes):
    fields = {"arms": ("head", "base"), "testbed": TESTBED, **SAME, **changes}
    return Trial.model_construct(round=round_index, arm=arm, **fields)


@pytest.mark.parametrize(
    "changes",
    [
        {"testbed": Testbed(cpu="Another CPU", cpu_count=2)},
        {"packages": {"vllm": "2"}},
        {"commit": "def"},
        {"image": "sha256:0"},
        {"engine_image": "sha256:0"},
        {"void": "GPU 0 was throttled by heat"},
    ],
)
def test_a_round_is_kept_only_if_every_trial_measured_what_would_be_measured_now(changes):
    alike = [trial(0, "head"), trial(0, "base")]
    unlike = [trial(1, "head"), trial(1, "base", **changes)]
    assert reusable_trials([*alike, *unlike, trial(2, "head")], ARMS, TESTBED) == alike
