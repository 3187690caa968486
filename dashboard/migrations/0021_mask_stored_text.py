"""Mask suites' values in the diagnoses, failures and request errors of earlier releases.

Their workers masked only what had a secret's name. This uses today's rule, and not a copy of it,
since the aim is that old text shows no more than new text does. Going back leaves the masks.
"""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

from django.db import migrations

from perfci.suite.secret_names import MASK
from perfci.wire.masking import Secrets
from perfci.wire.results import Plan

# By model: the way to its project, and the columns that may quote a server or a suite.
COLUMNS = {
    "Run": ("project", ("diagnosis_json", "failure_json", "waiting_for_json")),
    "Trial": ("run__project", ("result_json",)),
    "Alert": ("project", ("causes_json", "finding_json")),
    "Investigation": ("project", ("findings_json", "note")),
    "Notice": ("project", ("detail",)),
}
# Other keys hold names and fixed words, which a mask would make unreadable to the code.
PROSE = {"headline", "summary", "evidence", "advice", "notes", "reason", "log_tail", "answers"}
# A diagnosis cut a setting's value to this length, and half a secret is not known for one.
CUT_AT_CHARS = 200


class Masker:
    def __init__(self) -> None:
        self.secrets = Secrets()
        self.suites: set[str] = set()
        # By a setting's name: its masked values. A cause quotes them, however short they are.
        self.masks: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def learn(self, plan: dict[str, Any]) -> None:
        suite = json.dumps([plan["repo"], plan["scenario"], plan["targets"]])
        if suite not in self.suites:
            self.suites.add(suite)
            # One plan that no longer parses must not keep the service from starting.
            with suppress(ValueError):
                self.secrets.learn_plan(Plan.model_validate(plan))

    def masked(self, stored: Any, is_prose: bool = True) -> Any:
        if isinstance(stored, str):
            return self.secrets.masked(stored) if is_prose else stored
        if isinstance(stored, list):
            return [self.masked(each, is_prose) for each in stored]
        if not isinstance(stored, dict):
            return stored
        # A diagnosis's settings come before the causes that quote them.
        done: dict[str, Any] = {
            key: [self.masked_difference(each) for each in stored[key]]
            for key in ("settings", "engine")
            if key in stored and "causes" in stored
        }
        if isinstance(stored.get("summary"), str) and stored.get("setting") in self.masks:
            stored = stored | {
                "summary": self.without_setting(stored["summary"], stored["setting"])
            }
        if "errors" in stored and "completed" in stored:
            errors: Counter[str] = Counter()
            for words, count in stored["errors"].items():
                errors[self.secrets.masked(words)] += count
            done["errors"] = dict(errors)
        # A run is repeated from its plan, which is masked whenever it is shown.
        done |= {key: stored[key] for key in ("plan", "profile_plan", "commands") if key in stored}
        return {
            key: done[key] if key in done else self.masked(each, key in PROSE)
            for key, each in stored.items()
        }

    def masked_difference(self, difference: dict[str, Any]) -> dict[str, Any]:
        name, shown = difference["name"], {}
        for side in ("base", "head"):
            if value := difference[side]:
                whole_words = re.sub(r"^…[^\s,]*", f"…{MASK}", value)
                if len(value) == CUT_AT_CHARS:
                    whole_words = re.sub(r"[^\s,]+$", MASK, whole_words)
                # No name is given, since those of an engine's figures say nothing of secrets.
                shown[side] = self.secrets.masked_setting("", whole_words)
                if shown[side] != value:
                    self.masks[name][value] = shown[side]
        return difference | shown

    def without_setting(self, summary: str, name: str) -> str:
        before, found, values = summary.partition(name)
        for value in sorted(self.masks[name], key=len, reverse=True):
            values = values.replace(value, self.masks[name][value])
        return before + found + values


def mask_stored_text(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("dashboard", model).objects.using(schema_editor.connection.alias)

    for project in list(rows("Project").values_list("pk", flat=True)):
        masker, runs = Masker(), rows("Run").filter(project=project)
        for plan in runs.values_list("plan_json", flat=True).iterator():
            masker.learn(plan)
        for model, (to_project, columns) in COLUMNS.items():
            for column in columns:
                filled = rows(model).filter(**{to_project: project, f"{column}__isnull": False})
                # SQLite cannot be written to while a table is being read.
                changes = {
                    pk: masked
                    for pk, stored in filled.values_list("pk", column).iterator(200)
                    if (masked := masker.masked(stored)) != stored
                }
                for pk, masked in changes.items():
                    rows(model).filter(pk=pk).update(**{column: masked})


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0020_import_state_and_blanks")]

    operations = [migrations.RunPython(mask_stored_text, migrations.RunPython.noop)]
