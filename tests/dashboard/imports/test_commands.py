import json
from pathlib import Path

import pytest

from tests.support.service import Service
from tests.support.stored import suite_text

VLLM = Path(__file__).parents[3] / "fixtures" / "results" / "vllm.json"


def test_reading_alone_makes_no_database(perfci, perfci_home):
    for options in ([], ["--project", "absent", "--dry-run"]):
        (result,) = json.loads(perfci("import", VLLM, "--json", *options).stdout)["results"]
        assert (result["format"], result["metrics"]["ttft_mean_ms"]) == ("vllm-json", 120)
    assert not perfci_home.exists()


def test_a_file_that_is_not_understood_is_bad_input(perfci):
    done = perfci("import", VLLM, __file__, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Supported: vLLM" in done.stderr


@pytest.mark.slow
def test_import_and_export_work_here_and_from_another_host(perfci, repository, tmp_path):
    first, second = repository.commit(), repository.commit()
    suite = tmp_path / "perfci.toml"
    suite.write_text(suite_text(repository, project="poll_s = 0"))
    with Service(tmp_path / "service") as service:
        service.perfci("project", "add", suite)
        assert "9 points added" in service.perfci(
            "import", VLLM, "--project=toy", "--commit", first
        )
        service.up("--no-worker")
        far = service.elsewhere(tmp_path / "far")

        def send(commit):
            return perfci("import", VLLM, "--project=toy", "--commit", commit, env=far)

        assert "Nothing changed" in send(first).stdout
        assert "9 points added" in send(second).stdout
        refused = send("f" * 40)
        assert refused.returncode == 2
        assert "vllm.json: unknown revision" in refused.stderr
        for form in ("--json", "--csv"):
            text = perfci("export", "toy", form, env=far).stdout
            assert text == service.perfci("export", "toy", form)
            assert text.index(first) < text.index(second)
    assert not (tmp_path / "far").exists()
