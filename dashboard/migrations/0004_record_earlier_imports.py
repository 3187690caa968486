"""Points imported before imports were recorded become one import for each scenario and testbed."""

from collections import defaultdict
from typing import Any

from django.db import migrations

PLACE = ("project_id", "scenario", "fingerprint", "testbed_id")


def record(apps: Any, schema_editor: Any) -> None:
    Import, ImportedResult, Point, Series = (
        apps.get_model("dashboard", name)
        for name in ("Import", "ImportedResult", "Point", "Series")
    )
    imported = Point.objects.filter(run=None)
    by_place = defaultdict(list)
    for series in Series.objects.filter(pk__in=imported.values("series")).order_by("pk"):
        by_place[tuple(getattr(series, column) for column in PLACE)].append(series)
    for (project_id, scenario, fingerprint, testbed_id), all_series in by_place.items():
        results: dict[tuple[int, str], Any] = {}
        for series in all_series:
            points = imported.filter(series=series).values_list("commit", "value", "rounds")
            for commit_id, value, rounds in points:
                if (commit_id, series.role) not in results:
                    results[commit_id, series.role] = ImportedResult(
                        commit_id=commit_id,
                        scenario=scenario,
                        fingerprint=fingerprint,
                        testbed_id=testbed_id,
                        role=series.role,
                        simulated=series.simulated,
                        metrics={},
                    )
                result = results[commit_id, series.role]
                result.metrics[series.metric] = value
                if rounds:
                    result.rounds[series.metric] = rounds
        origin = Import.objects.create(
            project_id=project_id,
            scenarios=[scenario],
            result_count=len(results),
            created_at=max(series.updated_at for series in all_series),
        )
        for result in results.values():
            result.origin = origin
        ImportedResult.objects.bulk_create(results.values(), batch_size=500)


def forget(apps: Any, schema_editor: Any) -> None:
    apps.get_model("dashboard", "Import").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0003_pulls_imports_and_earlier_suites")]

    operations = [migrations.RunPython(record, forget)]
