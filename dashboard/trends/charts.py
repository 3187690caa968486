"""Which series share a chart, and what the chart and each line are called."""

from collections.abc import Iterable, Sequence

from dashboard.models import Project, Series
from dashboard.summaries.metrics import (
    natural_key,
    scenario_named,
    scenario_order,
    source_of,
)
from dashboard.trends.loading import Chart
from dashboard.trends.selection import Overlay
from perfci.charts.style import OVERLAY_PENS
from perfci.formats.placing import IMPORTED
from perfci.metrics import METRICS
from perfci.text import first_few
from perfci.wording.phrases import capitalized

MAX_OVERLAID = len(OVERLAY_PENS)
_STATISTICS = ("mean", "p50", "p90", "p99")


def title_of(metric: str, *, overhead: bool = False, overlay: Overlay | None = None) -> str:
    label = METRICS[metric].label
    if overlay == "percentiles" and percentiles_of(metric):
        label = f"{label.partition(' ')[2]} by percentile"
    return f"Overhead in {label}" if overhead else capitalized(label)


def percentiles_of(metric: str) -> list[str]:
    """Return the mean and the percentiles of the same latency, or none for another metric."""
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
    omissions = []
    if crowded_out := list(labelled.values())[MAX_OVERLAID:]:
        omissions.append(f"{MAX_OVERLAID} lines fit, which leaves out {first_few(crowded_out)}.")
    count = f"{len(shown)} of {len(labelled)}" if crowded_out else str(len(shown))
    if overlay == "scenarios":
        scenario = f"{project.name}, {count} scenarios" if len(shown) > 1 else scenario
        lacking = project.suite.scenarios.keys() - {each.scenario for each in labelled}
        if lacking:
            names = sorted(lacking, key=scenario_order(project))
            omissions.append(f"It has not been measured in {first_few(names)}.")
    if (testbeds := len({each.testbed_id for each in shown})) > 1:
        testbed = f"{count if overlay == 'testbeds' else testbeds} testbeds"
    is_mixed = len({bool(each.simulated) for each in shown}) > 1
    labels = [
        f"simulated: {label}" if is_mixed and each.simulated else label
        for each, label in shown.items()
    ]
    return Chart(list(shown), labels, title, scenario, testbed, True, omissions)


def _labelled_others(project: Project, one: Series, overlay: Overlay) -> dict[Series, str]:
    """Return `one`, and then the series that differ from it in what is overlaid."""
    alike = project.series.filter(role=one.role).select_related("testbed")
    same_scenario = alike.filter(scenario=one.scenario, fingerprint=one.fingerprint)
    if overlay == "scenarios":
        return _labelled_scenarios(project, one, alike.filter(metric=one.metric))
    if overlay == "testbeds":
        labels = {each: each.testbed.name for each in same_scenario.filter(metric=one.metric)}
    else:
        family = same_scenario.filter(testbed=one.testbed_id, metric__in=percentiles_of(one.metric))
        labels = {each: METRICS[each.metric].label for each in family}
    ordered = sorted(labels, key=lambda each: (each != one, natural_key(labels[each])))
    return {each: labels[each] for each in ordered}


def _labelled_scenarios(
    project: Project, one: Series, alike: Iterable[Series]
) -> dict[Series, str]:
    """A scenario that was never measured on this testbed is drawn from its latest other one."""
    chosen = {}
    for each in sorted(
        alike, key=lambda each: (each.testbed_id == one.testbed_id, each.updated_at)
    ):
        if each == one or source_of(project, each.scenario, each.fingerprint) != "earlier_suite":
            chosen[each.scenario, each.fingerprint] = each
    order = scenario_order(project)
    labels = {}
    for each in sorted(chosen.values(), key=lambda each: (each != one, order(each.scenario))):
        labels[each] = each.scenario
        if each.fingerprint == IMPORTED:
            labels[each] += ", imported"
        elif each.testbed_id != one.testbed_id:
            labels[each] += f", on {each.testbed.name}"
    return labels


def _label_of(project: Project, series: Series) -> str:
    """Name the target, or only the role where the suite does not say what was measured."""
    if series.fingerprint == IMPORTED:
        return f"{series.role}, imported"
    target = getattr(scenario_named(project, series.scenario), series.role, None)
    return f"{target} ({series.role})" if target else series.role
