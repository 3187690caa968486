import pytest

from dashboard.imports.storing import store
from perfci.formats.placing import Place, placed
from perfci.formats.reader import read_results
from tests.support.stored import stored_project


@pytest.fixture
def shas(repository):
    """Sixty commits of today, oldest first."""
    script = 'for n in $(seq 60); do git commit -q --allow-empty -m "change $n"; done'
    repository.git("-c", f"alias.fill=!{script}", "fill")
    return repository.git("rev-list", "--reverse", "main").split()


@pytest.fixture
def project(db, repository, shas):
    return stored_project(repository, project='notify = ["perf@example.org"]')


@pytest.fixture
def take(project):
    def take(text, into=project, replace=False, dry_run=False, **place):
        results = placed(read_results(text, "given.csv"), Place(**place))
        return store(into, results, replace=replace, dry_run=dry_run).summary

    return take
