"""Writes the manual's tables of suite keys, settings and metrics from the code."""

import inspect
import json
import re
from collections import defaultdict
from pathlib import Path

from perfci.metrics import METRICS
from perfci.suite.model import DERIVED_KEYS, ProjectTable, Scenario, Target
from perfci.suite.workload import Workload
from perfci.system.settings import SETTINGS

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / f"{name}.md" for name in ("suites", "load", "operating", "interfaces")]
# The reader turns these into other keys, so no model has them.
EXPANDED = {
    Target: {"`extends`": "Another target: `env` merges, `args` appends, and other keys replace."},
    Scenario: {"`workloads`": '`"standard"`, or a list of [their names](upgrades.md#workloads).'},
}


def table_of(model):
    rows, comment = [], []
    for line in (
        inspect.getsource(model).partition("\n    @")[0].partition("\n    def ")[0].splitlines()
    ):
        name = line.strip().partition(":")[0]
        if line.startswith("    # "):
            comment.append(line.removeprefix("    # "))
        elif name in model.model_fields and not (model is Scenario and name in DERIVED_KEYS):
            if comment:
                rows.append(([], " ".join(comment)))
            rows[-1][0].append(_key(name, model.model_fields[name]))
            comment = []
    cells = {", ".join(keys): meaning for keys, meaning in rows} | EXPANDED.get(model, {})
    return "| key (default) | |\n|---|---|\n" + "".join(f"|{k}|{m}|\n" for k, m in cells.items())


def _key(name, field):
    if field.is_required():
        return f"**`{name}`**"
    default = field.default
    if not isinstance(default, bool | int | float) and (not default or name == "workload"):
        return f"`{name}`"
    shown = ", ".join(default) if isinstance(default, tuple) else json.dumps(default)
    return f"`{name}` ({shown})"


def settings_table():
    rows = [
        f"|`{name}`{f' ({default})' if default else ''}|{meaning}|\n"
        for name, default, meaning in sorted(SETTINGS.values())
    ]
    return "| `PERFCI_` (default) | |\n|---|---|\n" + "".join(rows)


def metrics_table():
    names = defaultdict(list)
    for metric in METRICS.values():
        names[metric.higher_is_worse, metric.is_counted].append(f"`{metric.name}`")
    rows = [
        f"|{'lower' if higher_is_worse else 'higher'}|{'yes' if is_counted else 'no'}"
        f"|{', '.join(each)}|\n"
        for (higher_is_worse, is_counted), each in names.items()
    ]
    return "| better | counted | names |\n|---|---|---|\n" + "".join(rows)


def current(path):
    """Return the page with a fresh table under each comment that names one."""
    tables = {each.__name__: table_of(each) for each in (ProjectTable, Target, Scenario, Workload)}
    tables |= {"settings": settings_table(), "metrics": metrics_table()}
    text, replaced = re.subn(
        r"(<!-- (\w+) -->\n)(\|.*\n)*", lambda mark: mark[1] + tables[mark[2]], path.read_text()
    )
    assert replaced, f"{path} marks no table"
    return text


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))
