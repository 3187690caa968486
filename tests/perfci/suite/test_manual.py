import re

import pytest

from perfci.metrics import METRICS
from perfci.suite.standard import standard_tables
from tests.support.suite_keys import DOCS, PAGES, current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_of_keys_are_current(page):
    assert page.read_text() == current(page), "run: python -m tests.support.suite_keys"


def test_every_setting_and_metric_of_the_code_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    folders = (DOCS.parent / name for name in ("perfci", "workers", "dashboard"))
    source = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    # perfci sets these itself, for the processes that it starts.
    own = re.compile(r"LISTEN|COUNTS|STEP_\w*|DRAFT_\w+|GC_\w+")
    settings = {name for name in re.findall(r'"PERFCI_(\w+)"', source) if not own.fullmatch(name)}
    metrics = {
        name
        for name, metric in METRICS.items()
        if not (metric.part_of or name.startswith(("ttft_", "tpot_", "itl_", "e2e_")))
    }
    named = set(re.findall(r"(?:`?PERFCI_|`)(\w+)", manual))
    assert (settings | metrics) - named == set()


def test_every_standard_workload_is_described():
    page = (DOCS / "upgrades.md").read_text()
    assert [name for name in standard_tables() if f"`{name}`" not in page] == []
