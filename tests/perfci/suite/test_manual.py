import pytest

from perfci.suite.standard import standard_tables
from tests.support.suite_keys import DOCS, PAGES, current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_of_keys_are_current(page):
    assert page.read_text() == current(page), "run: python -m tests.support.suite_keys"


def test_every_standard_workload_is_described():
    page = (DOCS / "upgrades.md").read_text()
    assert [name for name in standard_tables() if f"`{name}`" not in page] == []
