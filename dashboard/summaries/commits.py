"""Find stored commits, and lay what was measured at them side by side."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from django.http import Http404

from dashboard.models import Commit, Point, Project, Series
from dashboard.scheduling.commits import commit_of, fetch_commits
from dashboard.summaries.metrics import scenario_named, scenario_order, shown_metrics
from perfci.analysis.overhead import agreeing_reference
from perfci.errors import BadInput
from perfci.metrics import GAP_INSTRUCTIONS, METRICS
from perfci.system.git import WORKTREE, GitError, RemoteError
from perfci.wording.phrases import difference_phrase, overhead_phrase

# This excludes git's searches by message, such as :/fix, which read the whole history.
_REVISION = re.compile(r"(?!-)(?!.*\^\{/)[^\s:\x00]+")


class _Scope(NamedTuple):
    scenario: str
    fingerprint: str
    testbed: str
    simulated: str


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
    """What was measured at one commit, in one version of one scenario on one testbed."""

    scenario: str
    fingerprint: str
    testbed: str
    simulated: str
    # The watched metrics, then GPU utilization and the gap between steps.
    measurements: list[Measurement]


@dataclass(frozen=True)
class Difference:
    """A change between two figures that were not measured in pairs, so it is no verdict."""

    scenario: str
    fingerprint: str
    testbed: str
    metric: str
    base: float
    head: float
    change_pct: float | None
    # Such as "6.7% slower".
    change: str
    simulated: str


def stored_commit(project: Project, name: str) -> Commit:
    """Find a commit by the start of its SHA, or by any revision as of the last fetch."""
    if name == project.options.branch and (tip := project.tip()):
        return tip
    found = _with_sha(project, name)
    if not found and _REVISION.fullmatch(name) and project.mirror.has(name):
        found = list(project.commits.filter(sha=project.mirror.commit(name).sha))
    if not found:
        raise Http404(f'{project.name} has no stored commit "{name}".')
    if len(found) > 1:
        raise BadInput(f'several commits start with "{name}". Give more of the SHA.')
    return found[0]


def current_commits(project: Project, *names: str) -> list[Commit]:
    """Return the commits that the names mean now. It may fetch, so it is not for visitors."""
    for name in names:
        if name == WORKTREE or not _REVISION.fullmatch(name):
            raise _unknown(project, name)
    # A branch or a tag may have moved since the last fetch, but a SHA cannot.
    if not all(_with_sha(project, name) for name in names):
        fetch_commits(project)
    return [_fetched_commit(project, name) for name in names]


def _fetched_commit(project: Project, name: str) -> Commit:
    with suppress(Http404):
        return stored_commit(project, name)
    try:
        return commit_of(project, project.mirror.resolve(name))
    except RemoteError:
        # The revision may well exist, so report the outage instead.
        raise
    except GitError as error:
        raise _unknown(project, name) from error


def _with_sha(project: Project, name: str) -> list[Commit]:
    """Return up to two commits whose SHAs start with the name."""
    start = name.lower()
    # A range uses the index, which LIKE would not.
    matches = project.commits.filter(sha__gte=start, sha__lt=f"{start}g")
    return list(matches[:2]) if re.fullmatch("[0-9a-f]{4,64}", start) else []


def _unknown(project: Project, name: str) -> Http404:
    return Http404(f'{project.name} has no commit, branch or tag "{name}".')


def neighbours_of(commit: Commit) -> tuple[Commit | None, Commit | None]:
    """Return its first parent, and the next commit on the branch."""
    commits = Commit.objects.filter(project=commit.project_id)
    parent = commits.filter(sha=commit.parent).first()
    if commit.position is None:
        return parent, None
    return parent, commits.filter(position=commit.position + 1).first()


def figures_at(project: Project, commit: Commit) -> list[Figures]:
    figures = []
    for scope, by_metric in _values_at(project, commit).items():
        references = _of_role(by_metric, Series.Role.REFERENCE)
        measurements = [
            measurement_of(project, scope.scenario, metric, by_metric[metric], references)
            for metric in _metrics_of(project, scope.scenario)
            if Series.Role.SUBJECT in by_metric.get(metric, {})
        ]
        figures.append(Figures(**scope._asdict(), measurements=measurements))
    return figures


def _metrics_of(project: Project, scenario: str) -> tuple[str, ...]:
    """A scenario that is not in the suite has no watched metrics, so it shows them all."""
    known = project.suite.scenarios.get(scenario)
    return shown_metrics(known.watch if known else tuple(METRICS))


def _values_at(project: Project, commit: Commit) -> dict[_Scope, dict[str, dict[str, float]]]:
    """Return the commit's points by scope, metric and role, with the scenarios in order."""
    rows = Point.objects.filter(commit=commit).values_list(
        *("series__scenario", "series__fingerprint", "series__testbed__name"),
        *("series__simulated", "series__metric", "series__role", "value"),
    )
    values: dict[tuple[str, str, str], dict[str, dict[str, float]]] = defaultdict(dict)
    simulated: dict[tuple[str, str, str], str] = {}
    for scenario, measured, testbed, words, metric, role, value in rows:
        key = (scenario, measured, testbed)
        values[key].setdefault(metric, {})[role] = value
        simulated[key] = simulated.get(key) or words
    order = scenario_order(project)
    keys = sorted(values, key=lambda key: (order(key[0]), key))
    return {_Scope(*key, simulated[key]): values[key] for key in keys}


def _of_role(by_metric: dict[str, dict[str, float]], role: str) -> dict[str, float]:
    return {metric: values[role] for metric, values in by_metric.items() if role in values}


def measurement_of(
    project: Project,
    scenario_name: str,
    metric: str,
    by_role: dict[str, float],
    references: dict[str, float] | None = None,
) -> Measurement:
    """`references` are the reference's other figures, which give a counted gap its scale."""
    subject, reference = by_role[Series.Role.SUBJECT], by_role.get(Series.Role.REFERENCE)
    overhead_pct = by_role.get(Series.Role.OVERHEAD)
    if overhead_pct is None:
        return Measurement(metric, subject, reference, None, "")
    scenario, values = scenario_named(project, scenario_name), None
    if reference is not None:
        if references or metric != GAP_INSTRUCTIONS:
            offset = scenario.offset_of(metric, references)
            reference = agreeing_reference(metric, reference, subject, overhead_pct, offset)
        values = (reference, subject)
    against = scenario.reference or "the reference"
    overhead = overhead_phrase(metric, overhead_pct, against, values=values)
    return Measurement(metric, subject, reference, overhead_pct, overhead)


def differences(project: Project, base: Commit, head: Commit) -> list[Difference]:
    """Compare the subject's figures, wherever both commits were measured alike."""
    at_base, found = _values_at(project, base), []
    for scope, by_metric in _values_at(project, head).items():
        before = _of_role(at_base.get(scope, {}), Series.Role.SUBJECT)
        after = _of_role(by_metric, Series.Role.SUBJECT)
        for metric in _metrics_of(project, scope.scenario):
            if metric in before and metric in after:
                offset = scenario_named(project, scope.scenario).offset_of(metric, before)
                sides = (metric, before[metric], after[metric], offset)
                difference = Difference(
                    **scope._asdict(),
                    metric=metric,
                    base=before[metric],
                    head=after[metric],
                    change_pct=METRICS[metric].change_pct(*sides[1:]),
                    change=difference_phrase(*sides),
                )
                found.append(difference)
    return found
