import re

import pytest

from perfci.suite.standard import standard_tables
from perfci.system.settings import SETTINGS
from tests.support.manual_tables import DOCS, PAGES, current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_current(page):
    assert page.read_text() == current(page), "run: python -m tests.support.manual_tables"


def test_every_variable_that_the_code_reads_is_in_the_table_of_settings():
    folders = (DOCS.parent / name for name in ("perfci", "workers", "dashboard"))
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    # perfci sets these for the processes that it starts, and `perfci load --help` names the last.
    own = re.compile(r"PERFCI_(LISTEN|COUNTS|STEP_\w*|DRAFT_\w+|GC_\w+|LOAD_API_KEY)")
    read = {name for name in re.findall(r'"(PERFCI_\w+)"', source) if not own.fullmatch(name)}
    assert read - SETTINGS.keys() == set()


def test_every_standard_workload_is_described():
    page = (DOCS / "upgrades.md").read_text()
    assert [name for name in standard_tables() if f"`{name}`" not in page] == []
