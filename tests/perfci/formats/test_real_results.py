"""Files that people committed to public repositories, against their manifest."""

import json

import pytest

from perfci.formats.reader import read_file

# The manifest lists each of these wherever a file has it.
ALWAYS_LISTED = {
    *("ttft_mean_ms", "ttft_p90_ms", "tpot_mean_ms", "itl_mean_ms", "e2e_mean_ms"),
    *("output_tokens_per_s", "requests_per_s", "gpu_util_mean_pct"),
}


def test_every_real_file_gives_the_figures_of_the_manifest(shared):
    folder = shared / "data" / "results"
    entries = json.loads((folder / "manifest.json").read_text())
    assert entries
    for entry in entries:
        results = read_file(folder / entry["file"], "timestamp,utilization.gpu,memory.used")
        expected, first = dict(entry["expect"]), results[0]
        assert (first.format, len(results)) == (entry["format"], expected.pop("results"))
        found = {k: v for k, v in first.metrics.items() if k in ALWAYS_LISTED or k in expected}
        assert found == pytest.approx(expected, rel=1e-5), entry["file"]
