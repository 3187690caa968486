"""Find stored commits, and lay what was measured at them side by side."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from django.http import Http404

from dashboard.models import Commit, Point, Project, Series
from dashboard.scheduling.commits import commit_of, fetch_commits
from dashboard.summaries.metrics import scenario_named, shown_metrics
from dashboard.summaries.names import natural_key
from perfci.analysis.overhead import agreeing_reference
from perfci.errors import BadInput
from perfci.metrics import METRICS
from perfci.system.git import WORKTREE, GitError, RemoteError
from perfci.wording import difference_phrase, overhead_phrase
from perfci.wording.phrases import change_pct_between

# Not git's searches by message, such as :/fix, which read the whole history.
_REVISION = re.compile(r"(?!-)(?!.*\^\{/)[^\s:\x00]+")


@dataclass(frozen=True)
class Measurement:
    metric: str
    subject: float
    reference: float | None
    overhead_pct: float | None
    # Such as "6.7% slower than vllm". Empty with no reference.
    overhead: str


@dataclass(frozen=True)
class Figures:
    """Of one commit, in one version of one scenario on one testbed."""

    scenario: str
    testbed: str
    simulated: str
    # The watched metrics, then GPU utilization and the gap between steps.
    measurements: list[Measurement]


@dataclass(frozen=True)
class Difference:
    """Between two track runs, which were not paired, so it is no verdict."""

    scenario: str
    testbed: str
    metric: str
    base: float
    head: float
    change_pct: float | None
    # Such as "6.7% slower".
    change: str
    simulated: str


def stored_commit(project: Project, name: str) -> Commit:
    """By the start of its SHA, or by any revision as of the last fetch. Nothing is written."""
    if name == project.options.branch and (tip := project.tip()):
        return tip
    start = name.lower()
    # A range, since LIKE would not use the index.
    matches = project.commits.filter(sha__gte=start, sha__lt=f"{start}g")
    found = list(matches[:2]) if re.fullmatch("[0-9a-f]{4,64}", start) else []
    if not found and _REVISION.fullmatch(name) and project.mirror.has(name):
        found = list(project.commits.filter(sha=project.mirror.commit(name).sha))
    if not found:
        raise Http404(f'{project.name} has no stored commit "{name}".')
    if len(found) > 1:
        raise BadInput(f'several commits start with "{name}". Give more of the SHA.')
    return found[0]


def any_commit(project: Project, name: str) -> Commit:
    """It fetches what is not known yet, so it is for those who are signed in."""
    with suppress(Http404):
        return stored_commit(project, name)
    unknown = Http404(f'{project.name} has no commit, branch or tag "{name}".')
    if name == WORKTREE or not _REVISION.fullmatch(name):
        raise unknown
    try:
        if not project.mirror.has(name):
            fetch_commits(project)
        return commit_of(project, project.mirror.resolve(name))
    except RemoteError:
        # The revision may well exist, so the outage is what must be told.
        raise
    except GitError as error:
        raise unknown from error


def neighbours_of(commit: Commit) -> tuple[Commit | None, Commit | None]:
    """Its first parent, and the next commit on the branch."""
    commits = Commit.objects.filter(project=commit.project_id)
    parent = commits.filter(sha=commit.parent).first()
    if commit.position is None:
        return parent, None
    return parent, commits.filter(position=commit.position + 1).first()


def figures_at(project: Project, commit: Commit) -> dict[tuple[str, str, str], Figures]:
    """By scenario, testbed and fingerprint."""
    rows = Point.objects.filter(commit=commit).values_list(
        *("series__scenario", "series__testbed__name", "series__fingerprint"),
        *("series__simulated", "series__metric", "series__role", "value"),
    )
    values: dict[tuple[str, str, str], dict[str, dict[str, float]]] = defaultdict(dict)
    simulated = {}
    for scenario, testbed, fingerprint, words, metric, role, value in rows:
        values[scenario, testbed, fingerprint].setdefault(metric, {})[role] = value
        simulated[scenario, testbed, fingerprint] = words
    figures = {}
    for scope in sorted(values, key=lambda scope: (natural_key(scope[0]), scope)):
        by_metric = values[scope]
        scenario, testbed, _ = scope
        known = project.suite.scenarios.get(scenario)
        measurements = [
            measurement_of(project, scenario, metric, by_metric[metric])
            for metric in shown_metrics(known.watch if known else tuple(METRICS))
            if Series.Role.SUBJECT in by_metric.get(metric, {})
        ]
        figures[scope] = Figures(scenario, testbed, simulated[scope], measurements)
    return figures


def measurement_of(
    project: Project, scenario_name: str, metric: str, by_role: dict[str, float]
) -> Measurement:
    subject, reference = by_role[Series.Role.SUBJECT], by_role.get(Series.Role.REFERENCE)
    overhead_pct = by_role.get(Series.Role.OVERHEAD)
    if overhead_pct is None:
        return Measurement(metric, subject, reference, None, "")
    scenario, values = scenario_named(project, scenario_name), None
    if reference is not None:
        offset = scenario.offset_of(metric)
        reference = agreeing_reference(metric, reference, subject, overhead_pct, offset)
        values = (reference, subject)
    against = scenario.reference or "the reference"
    overhead = overhead_phrase(metric, overhead_pct, against, values=values)
    return Measurement(metric, subject, reference, overhead_pct, overhead)


def differences(project: Project, base: Commit, head: Commit) -> list[Difference]:
    """Of the subject's figures, wherever both commits were measured alike."""
    at_base, found = figures_at(project, base), []
    for scope, figures in figures_at(project, head).items():
        if scope not in at_base:
            continue
        before = {each.metric: each.subject for each in at_base[scope].measurements}
        scenario = scenario_named(project, figures.scenario)
        for each in figures.measurements:
            if each.metric in before:
                sides = (each.metric, before[each.metric], each.subject)
                offset = scenario.offset_of(each.metric)
                difference = Difference(
                    figures.scenario,
                    figures.testbed,
                    *sides,
                    change_pct=change_pct_between(*sides, offset),
                    change=difference_phrase(*sides, offset),
                    simulated=figures.simulated,
                )
                found.append(difference)
    return found
