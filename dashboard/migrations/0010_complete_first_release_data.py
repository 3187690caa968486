"""Give what release 0.1.0 stored the form that later releases store.

Its verdicts hold each arm's median beside a change that is a mean of paired ratios, so the two can
disagree. The changes stand, since outcomes rest on them, and so do head's values. The other arms'
values are derived from those. It also kept void rounds only in trials, and no suite's folder.
"""

import copy
import math
import tomllib
from pathlib import Path
from typing import Any

from django.db import migrations

Json = dict[str, Any]

BATCH = 500
HIGHER_IS_BETTER = {
    *("output_tokens_per_s", "requests_per_s", "goodput_per_s"),
    *("gpu_util_mean_pct", "gpu_clock_mean_mhz", "prefix_hit_pct"),
}


def complete_verdicts(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("dashboard", model).objects.using(schema_editor.connection.alias)

    # Later releases always store this key.
    old_runs = rows("Run").exclude(verdict_json=None).exclude(verdict_json__has_key="void_rounds")
    ids = list(old_runs.values_list("pk", flat=True))
    for start in range(0, len(ids), BATCH):
        runs = rows("Run").only("plan_json", "verdict_json", "attempt")
        runs = runs.in_bulk(ids[start : start + BATCH])
        for run in runs.values():
            run.verdict_json = in_agreement(run.plan_json, run.verdict_json) | {"void_rounds": {}}
        trials = rows("Trial").filter(run__in=runs).order_by("round")
        for pk, attempt, trial in trials.values_list("run", "attempt", "result_json"):
            if trial.get("void") and attempt == runs[pk].attempt:
                runs[pk].verdict_json["void_rounds"][str(trial["round"])] = trial["void"]
        rows("Run").bulk_update(runs.values(), ["verdict_json"])
    for alert in list(rows("Alert").exclude(finding_json=None).only("finding_json")):
        rows("Alert").filter(pk=alert.pk).update(finding_json=completed(alert.finding_json))
    for each in list(rows("Investigation").only("findings_json")):
        findings = [completed(finding) for finding in each.findings_json]
        rows("Investigation").filter(pk=each.pk).update(findings_json=findings)


def completed(finding: Json) -> Json:
    if "void_rounds" in finding["verdict"]:
        return finding
    return finding | {"verdict": in_agreement(finding["plan"], finding["verdict"])}


def in_agreement(plan: Json, verdict: Json) -> Json:
    verdict = copy.deepcopy(verdict)
    if not plan.get("base"):
        make_change_and_overhead_one(plan, verdict)
    typical = verdict.get("typical", {})
    for metric, head in typical.get("head", {}).items():
        for arm, ratio in ratios_of_head(plan, verdict, metric).items():
            if metric in typical.get(arm, {}) and ratio > 0 and head > 0:
                derived = head / ratio
                if derived < 1e100 and not math.isclose(derived, typical[arm][metric]):
                    typical[arm][metric] = derived
    return verdict


def make_change_and_overhead_one(plan: Json, verdict: Json) -> None:
    """With no base, a metric's change is its overhead. A track run's chart shows the latter."""
    metrics, overhead_pct = verdict.get("metrics", {}), verdict.get("overhead_pct", {})
    for metric in metrics.keys() & overhead_pct.keys():
        change = metrics[metric]
        if plan["kind"] == "track":
            change["change_pct"] = pct = worse_sign(metric) * overhead_pct[metric]
            for bound, outermost in (("low_pct", min), ("high_pct", max)):
                if change[bound] is not None:
                    change[bound] = outermost(change[bound], pct)
        elif change["change_pct"] is not None:
            overhead_pct[metric] = worse_sign(metric) * change["change_pct"]


def ratios_of_head(plan: Json, verdict: Json, metric: str) -> dict[str, float]:
    """Return head's value over each other arm's, as the verdict's changes have it."""

    def ratio_in(field: str) -> float | None:
        change_pct = verdict.get(field, {}).get(metric, {}).get("change_pct")
        return None if change_pct is None else 1 + change_pct / 100

    ratios: dict[str, float] = {}
    if metric == "error_rate_pct":
        return ratios
    if metric in verdict.get("overhead_pct", {}):
        ratios["head-reference"] = 1 + worse_sign(metric) * verdict["overhead_pct"][metric] / 100
    own, overhead_change = ratio_in("metrics"), ratio_in("overhead_change")
    if own:
        ratios["base" if plan.get("base") else "head-reference"] = own
    if own and overhead_change and "head-reference" in ratios:
        ratios["base-reference"] = own * ratios["head-reference"] / overhead_change
    return ratios


def worse_sign(metric: str) -> int:
    return -1 if metric in HIGHER_IS_BETTER else 1


def record_suite_folders(apps: Any, schema_editor: Any) -> None:
    """Any folder will serve from which the suite's relative "repo" leads where it did."""
    projects = apps.get_model("dashboard", "Project").objects.using(schema_editor.connection.alias)
    for project in list(projects.filter(suite_folder="")):
        repo = Path(project.suite_json["project"]["repo"])
        try:
            written = Path(tomllib.loads(project.suite_text)["project"]["repo"]).expanduser()
        except (tomllib.TOMLDecodeError, KeyError, RuntimeError):
            continue
        if repo.is_absolute() and not written.is_absolute():
            for folder in (repo, *repo.parents, *repo.glob("*/")):
                if (folder / written).resolve() == repo:
                    projects.filter(pk=project.pk).update(suite_folder=str(folder))
                    break


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0009_workers_match_the_service")]

    operations = [
        migrations.RunPython(complete_verdicts, migrations.RunPython.noop),
        migrations.RunPython(record_suite_folders, migrations.RunPython.noop),
    ]
