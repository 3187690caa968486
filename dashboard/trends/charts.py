"""Which series share a chart, and what the chart and each line are called."""

from collections.abc import Sequence

from dashboard.models import Project, Series
from dashboard.summaries.metrics import scenario_named
from dashboard.summaries.names import natural_key
from dashboard.trends.loading import Chart
from dashboard.trends.selection import Overlay
from perfci.charts.style import OVERLAY_PENS
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS
from perfci.suite.fingerprint import fingerprint
from perfci.wording.phrases import capitalized

MAX_OVERLAID = len(OVERLAY_PENS)
_STATISTICS = ("mean", "p50", "p90", "p99")


def title_of(metric: str, *, overhead: bool = False, overlay: Overlay | None = None) -> str:
    label = METRICS[metric].label
    if overlay == "percentiles" and percentiles_of(metric):
        label = f"{label.partition(' ')[2]} by percentile"
    return f"Overhead in {label}" if overhead else capitalized(label)


def percentiles_of(metric: str) -> list[str]:
    """The mean and the percentiles of the same latency. Empty for any other metric."""
    family = [f"{metric.partition('_')[0]}_{statistic}_ms" for statistic in _STATISTICS]
    return family if metric in family else []


def chart_of(project: Project, series: Sequence[Series], overlay: Overlay | None = None) -> Chart:
    """`series` are one metric's subject and reference, or its overhead."""
    one = series[0]
    title = title_of(one.metric, overhead=one.role == Series.Role.OVERHEAD, overlay=overlay)
    scenario, testbed = f"{project.name}, {one.scenario}", one.testbed.name
    if overlay is None or (overlay == "percentiles" and not percentiles_of(one.metric)):
        return Chart(
            series, [_label_of(project, each) for each in series], title, scenario, testbed
        )
    labelled = _labelled_others(project, one, overlay)
    shown = dict(list(labelled.items())[:MAX_OVERLAID])
    count = f"{len(shown)} of {len(labelled)}" if len(labelled) > len(shown) else str(len(shown))
    if overlay == "scenarios" and len(shown) > 1:
        scenario = f"{project.name}, {count} scenarios"
    if overlay == "testbeds" and len(shown) > 1:
        testbed = f"{count} testbeds"
    is_mixed = len({bool(each.simulated) for each in shown}) > 1
    labels = [
        f"simulated: {label}" if is_mixed and each.simulated else label
        for each, label in shown.items()
    ]
    return Chart(list(shown), labels, title, scenario, testbed, is_overlay=True)


def current_fingerprints(project: Project) -> dict[str, str]:
    suite = project.suite
    return {name: fingerprint(each, suite.targets) for name, each in suite.scenarios.items()}


def _labelled_others(project: Project, one: Series, overlay: Overlay) -> dict[Series, str]:
    """`one`, then the series that differ from it only in what is overlaid."""
    alike = project.series.filter(role=one.role).select_related("testbed")
    same_scenario = alike.filter(scenario=one.scenario, fingerprint=one.fingerprint)
    if overlay == "testbeds":
        labels = {each: each.testbed.name for each in same_scenario.filter(metric=one.metric)}
    elif overlay == "percentiles":
        family = same_scenario.filter(testbed=one.testbed_id, metric__in=percentiles_of(one.metric))
        labels = {each: METRICS[each.metric].label for each in family}
    else:
        current = current_fingerprints(project)
        labels = {one: one.scenario}
        for each in alike.filter(testbed=one.testbed_id, metric=one.metric):
            is_current = each.fingerprint in (current.get(each.scenario), IMPORTED)
            if is_current and each.scenario != one.scenario:
                imported = " (imported)" if each.fingerprint == IMPORTED else ""
                labels[each] = each.scenario + imported
    ordered = sorted(labels, key=lambda each: (each != one, natural_key(labels[each])))
    return {each: labels[each] for each in ordered}


def _label_of(project: Project, series: Series) -> str:
    """The target's name, or the role where the suite no longer says."""
    target = getattr(scenario_named(project, series.scenario), series.role, None)
    return f"{target} ({series.role})" if target else series.role
