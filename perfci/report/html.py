"""A comparison as one HTML file that loads nothing and runs no script."""

import base64
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from perfci.charts.render import to_svg
from perfci.charts.trials import rounds_figure
from perfci.diagnose.html import DIAGNOSIS_CSS, render_diagnosis
from perfci.metrics import GPU_UTILIZATION
from perfci.report.comparison import Comparison, ScenarioResult
from perfci.report.grid import grid_summary
from perfci.report.reproduce import command_for, shell_line
from perfci.report.summary import summary_of
from perfci.wire.results import whole_rounds
from perfci.wording.phrases import arm_label, figure_text, metric_label

MAX_EMBEDDED_BYTES = 2 * 2**20


@dataclass(frozen=True)
class Attachment:
    name: str
    path: Path
    # Empty for a file too large to embed.
    data_url: str


def render_report(comparison: Comparison) -> str:
    jinja = Environment(
        loader=PackageLoader("perfci.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return jinja.get_template("report.html").render(
        comparison=comparison,
        diagnosis_css=Markup(DIAGNOSIS_CSS),
        diagnosis_html=lambda diagnosis: Markup(render_diagnosis(diagnosis)),
        command_for=command_for,
        shell_line=shell_line,
        charts_of=_charts,
        downloads_of=_downloads,
        summary_of=summary_of,
        grid_summary=grid_summary,
        arm_label=arm_label,
        figure_text=figure_text,
        metric_label=metric_label,
    )


def _charts(found: ScenarioResult) -> list[Markup]:
    rounds, scenario = whole_rounds(found.result.trials), found.plan.scenario
    if found.result.verdict is None or not rounds:
        return []
    labels = {arm: arm_label(found.plan, arm) for arm in sorted(rounds[0])}
    charts = []
    for metric in dict.fromkeys([*scenario.watch, GPU_UTILIZATION]):
        if metric in rounds[0]["head"].metrics:
            figure = rounds_figure(metric, rounds, labels, scenario.simulated or "")
            label = f"{metric_label(metric)} in each round; the table of trials has the figures"
            charts.append(Markup(to_svg(figure, label, themed=True)))
    return charts


def _downloads(found: ScenarioResult) -> list[Attachment]:
    """List the raw profiles, which speedscope and Perfetto open."""
    paths = sorted(found.profile_files.glob("*/*.gz")) if found.profile_files else []
    return [
        Attachment(f"{path.parent.name.removeprefix('0-')}-{path.name}", path, _data_url(path))
        for path in paths
    ]


def _data_url(path: Path) -> str:
    if path.stat().st_size > MAX_EMBEDDED_BYTES:
        return ""
    return f"data:application/gzip;base64,{base64.b64encode(path.read_bytes()).decode()}"
