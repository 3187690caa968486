import shutil

import pytest

from perfci.errors import BadInput
from tests.support.plans import TOY_SUITE
from workers.standalone.runner import Standalone


def host_of(tmp_path, text):
    (tmp_path / "perfci.toml").write_text(text)
    return Standalone(tmp_path / "perfci.toml", (), "none")


@pytest.mark.parametrize(
    ("table", "line", "words"),
    [
        ("[targets.plain]", 'repo = "absent"', "cannot fetch the repository"),
        ("[targets.plain]", 'rev = "v9"', 'unknown revision "v9"'),
        ("[targets.plain]", 'interpreter = "./absent"', "absent is not on this host"),
        ("[scenarios.chat.workload]", 'dataset = "absent.json"', "cannot be read"),
        ("[scenarios.chat.workload]", 'dataset = "perfci.toml"', "not JSON"),
    ],
)
def test_what_a_suite_names_in_vain_is_bad_input(repository, tmp_path, table, line, words):
    repository.commit()
    with pytest.raises(BadInput, match=words):
        host_of(tmp_path, TOY_SUITE.replace(table, f"{table}\n{line}"))


def test_a_remote_repository_that_was_fetched_serves_with_no_network(
    repository, tmp_path, monkeypatch, capsys
):
    head, url = repository.commit(), "https://example.invalid/toy"
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{repository.path}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", url)
    remote = TOY_SUITE.replace('"repo"', f'"{url}"')
    assert host_of(tmp_path, remote).commit(None) == host_of(tmp_path, TOY_SUITE).commit(None)
    shutil.rmtree(repository.path)
    assert host_of(tmp_path, remote).commit(None) == head
    assert "what was fetched before" in capsys.readouterr().err
    with pytest.raises(BadInput, match="cannot fetch"):
        host_of(tmp_path, TOY_SUITE).commit(None)
