import json

import pytest

from perfci.diagnose.stacks.profile import read_stacks


@pytest.mark.parametrize(
    ("unit", "weights", "counts"),
    [
        ("none", [800, 50], [800, 50]),
        ("seconds", [8, 0.5], [800, 50]),
        ("milliseconds", [8000, 500], [800, 50]),
        ("seconds", [0.1, 0.1], [1, 1]),
        ("seconds", [0.003, 0.001], [3, 1]),
    ],
)
def test_merged_entries_count_as_the_samples_that_they_stand_for(tmp_path, unit, weights, counts):
    profile = {"type": "sampled", "unit": unit, "samples": [[0], [1]], "weights": weights}
    frames = [{"name": name, "file": "engine.py"} for name in ("step", "schedule")]
    path = tmp_path / "profile.json"
    path.write_text(json.dumps({"shared": {"frames": frames}, "profiles": [profile]}))

    assert list(read_stacks([path]).counts.values()) == counts
