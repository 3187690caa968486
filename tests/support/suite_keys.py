"""Writes the manual's tables of suite keys from the models and their comments."""

import inspect
import json
import re
from pathlib import Path

from perfci.suite.model import DERIVED_KEYS, ProjectTable, Scenario, Target
from perfci.suite.workload import Workload

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {DOCS / "suites.md": (ProjectTable, Target, Scenario), DOCS / "load.md": (Workload,)}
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


def current(path):
    text = path.read_text()
    for model in PAGES[path]:
        mark = f"<!-- {model.__name__} -->\n"
        assert mark in text
        before, _, after = text.partition(mark)
        text = before + mark + table_of(model) + re.sub(r"\A(\|.*\n)*", "", after)
    return text


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))
