"""`perfci project add` asks before it gives a project an unrelated repository."""

import pytest
from click.testing import CliRunner

from dashboard.commands.project import command
from dashboard.models import Project, Token
from perfci.errors import BadInput
from tests.support.repositories import Repository
from tests.support.stored import suite_text


@pytest.fixture
def add(db, repository, tmp_path, monkeypatch):
    monkeypatch.setattr("dashboard.bootstrap.start_django", lambda: None)

    def add(source, *options, answer=""):
        (tmp_path / "perfci.toml").write_text(suite_text(source))
        return CliRunner().invoke(command, ["add", str(tmp_path), *options], input=answer)

    repository.commit("Ours")
    assert add(repository).exit_code == 0
    return add


@pytest.fixture
def stranger(tmp_path):
    other = Repository(tmp_path / "other")
    other.commit("Theirs")
    return other


def watched():
    return Project.objects.get().options.repo


@pytest.mark.parametrize("consent", [([], "y\n"), (["--yes"], "")])
def test_it_switches_only_with_consent(add, repository, stranger, consent):
    for answer in ("", "n\n"):
        declined = add(stranger, answer=answer)
        assert isinstance(declined.exception, BadInput)
        assert "shares no history" in declined.output
        assert watched() == str(repository.path)
    assert add(stranger, *consent[0], answer=consent[1]).exit_code == 0
    assert watched() == str(stranger.path)


def test_a_clone_needs_no_consent(add, repository, tmp_path):
    repository.git("clone", "-q", ".", str(tmp_path / "clone"))
    assert add(Repository(tmp_path / "clone")).exit_code == 0
    assert watched() == str(tmp_path / "clone")


def test_the_api_answers_409_without_consent(add, client, stranger):
    headers = {"Authorization": f"Bearer {Token.issue('script')}"}
    for consent, status in [(False, 409), (True, 200)]:
        body = {"suite": suite_text(stranger), "switch_repository": consent}
        answer = client.post("/api/v1/projects", body, "application/json", headers=headers)
        assert answer.status_code == status
