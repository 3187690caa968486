"""Give each stored failure its one cause, in place of three flags and a stage."""

from typing import Any

from django.db import migrations

OUTAGES = ("remote", "index", "hub", "registry")


def cause_of(failure: dict[str, Any], column: str) -> str:
    if failure.get("outage"):
        return str(failure["outage"])
    if failure.get("not_published"):
        return "not-published"
    if failure.get("timed_out"):
        return "time-limit"
    if column == "waiting_for_json":
        return "busy-host"
    if failure["stage"] in ("placement", "worker"):
        return "worker"
    if not failure.get("arm") and failure["stage"] == "measure":
        return "suite"
    return "build" if failure["stage"] == "build" else "commit"


def with_cause(failure: dict[str, Any], column: str) -> dict[str, Any]:
    kept = failure.keys() - {"outage", "not_published", "timed_out"}
    return {key: failure[key] for key in kept} | {"cause": cause_of(failure, column)}


def with_flags(failure: dict[str, Any], column: str) -> dict[str, Any]:
    cause = failure["cause"]
    return {key: value for key, value in failure.items() if key != "cause"} | {
        "outage": cause if cause in OUTAGES else None,
        "not_published": cause == "not-published",
        "timed_out": cause == "time-limit",
    }


def rewriting(convert: Any) -> Any:
    def rewrite(apps: Any, schema_editor: Any) -> None:
        runs = apps.get_model("dashboard", "Run").objects.using(schema_editor.connection.alias)
        for column in ("failure_json", "waiting_for_json"):
            for pk, failure in list(runs.exclude(**{column: None}).values_list("pk", column)):
                runs.filter(pk=pk).update(**{column: convert(failure, column)})

    return rewrite


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0010_complete_first_release_data")]

    operations = [
        migrations.RunPython(rewriting(with_cause), rewriting(with_flags)),
    ]
