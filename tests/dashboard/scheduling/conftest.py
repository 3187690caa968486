import pytest

from dashboard.actions.projects import save_project
from tests.support.stored import suite_text


@pytest.fixture
def add(db, repository):
    """Add the project, or update its suite, over a repository that has one commit so far."""
    repository.commit("first")
    return lambda **suite: save_project(suite_text(repository, **suite), "perfci.toml", None)[0]
