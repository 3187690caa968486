"""Store results whole or not at all, or tell what storing them would do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dashboard.imports.points import Changes, Contribution, Destination, apply_changes, changes_in
from dashboard.imports.revisions import commit_ids
from dashboard.imports.summary import ImportSummary
from dashboard.imports.unconfirmed import review_imported
from dashboard.models import Import, ImportedResult, Project, Series, Testbed, User
from perfci.errors import BadInput
from perfci.formats.placing import IMPORTED
from perfci.formats.result import Result, Settings
from perfci.formats.settings import kept_apart

MAX_SCENARIOS = 500
FILES_NAMED = 5
COMMITS_NAMED = 5


class Outcome(NamedTuple):
    # Under the scenarios that they were, or would be, stored in.
    results: list[Result]
    summary: ImportSummary


def store(
    project: Project,
    results: Sequence[Result],
    *,
    replace: bool = False,
    dry_run: bool = False,
    user: User | None = None,
) -> Outcome:
    """`results` are placed. With `replace`, they take the place of earlier imports' figures.

    A dry run is refused, and warns, wherever the import would.
    """
    ids = commit_ids(project, results)
    if dry_run:
        plan = _Plan.of(project, results, ids, replace)
        return Outcome(plan.results, plan.summary())
    with project.locked():
        plan = _Plan.of(project, results, ids, replace)
        origin = plan.carry_out(user) if plan.changes_anything else None
    # Also where nothing changed, which finishes an import that was interrupted here.
    alerts = review_imported(project, plan.changes.keys(), is_correction=replace)
    done = {"alerts": tuple(alert.url for alert in alerts), "import_id": origin and origin.pk}
    return Outcome(plan.results, plan.summary().model_copy(update=done))


@dataclass(frozen=True)
class _Plan:
    project: Project
    results: list[Result]
    replaces: bool
    # Not yet saved.
    rows: dict[Destination, list[ImportedResult]]
    changes: dict[Destination, Changes]
    notes: list[str]

    @classmethod
    def of(
        cls, project: Project, given: Sequence[Result], ids: Mapping[str, int], replaces: bool
    ) -> "_Plan":
        results = _apart_from_earlier(project, given, ids)
        rows, changes = {}, {}
        for destination, own in _destinations_of(results).items():
            rows[destination] = [_row_of(each, ids[each.commit]) for each in own]
            commits = {row.commit_id for row in rows[destination]}
            arriving = Contribution(rows[destination], replaces)
            changes[destination] = changes_in(project, destination, commits, arriving)
        notes = [*_notes_on_names(given, results), *_notes_on_commits(project, set(ids.values()))]
        return cls(project, results, replaces, rows, changes, notes)

    @property
    def changes_anything(self) -> bool:
        return any(each.added or each.changed for each in self.changes.values())

    def carry_out(self, user: User | None) -> Import:
        origin = self.project.imports.create(
            files=list(dict.fromkeys(each.source for each in self.results))[:FILES_NAMED],
            scenarios=list(dict.fromkeys(each.scenario for each in self.rows)),
            result_count=sum(map(len, self.rows.values())),
            replaces=self.replaces,
            user=user,
        )
        for destination, rows in self.rows.items():
            testbed, _ = Testbed.objects.get_or_create(name=destination.testbed)
            for row in rows:
                row.origin, row.testbed = origin, testbed
            ImportedResult.objects.bulk_create(rows, batch_size=500)
            apply_changes(self.project, destination, self.changes[destination])
        return origin

    def summary(self) -> ImportSummary:
        changes = self.changes.values()
        changed = [key for each in changes for key in each.changed]
        pooled = 0 if self.replaces else sum(key.role != Series.Role.OVERHEAD for key in changed)
        return ImportSummary(
            added=sum(len(each.added) for each in changes),
            changed=len(changed),
            unchanged=sum(each.unchanged for each in changes),
            pooled=pooled,
            notes=(*_notes_on_pooling(pooled), *self.notes),
        )


def _destinations_of(results: Sequence[Result]) -> dict[Destination, list[Result]]:
    found: defaultdict[Destination, list[Result]] = defaultdict(list)
    # A file that is given twice counts once.
    for result in {each.model_dump_json(): each for each in results}.values():
        fingerprint = result.fingerprint or IMPORTED
        found[Destination(result.scenario, fingerprint, result.testbed)].append(result)
    if len(found) > MAX_SCENARIOS:
        raise BadInput(
            f"these results name {len(found):,} scenarios and testbeds, and one import takes "
            f"{MAX_SCENARIOS}. Check the scenario column, or import them in parts."
        )
    return found


def _apart_from_earlier(
    project: Project, results: Sequence[Result], ids: Mapping[str, int]
) -> list[Result]:
    """A run whose settings differ from those of earlier imports gets a scenario of its own."""
    names = {each.settings.scenario for each in results}
    stored = ImportedResult.objects.filter(origin__project=project, settings__scenario__in=names)
    columns = ("scenario", "commit", "testbed__name", "role", "settings")
    earlier = (
        Result.model_construct(
            format="",
            metrics={},
            scenario=scenario,
            commit=str(commit),
            testbed=testbed,
            role=role,
            settings=Settings.model_construct(**settings),
        )
        for scenario, commit, testbed, role, settings in stored.order_by("pk").values_list(*columns)
    )
    by_id = [each.model_copy(update={"commit": str(ids[each.commit])}) for each in results]
    return [
        result.model_copy(update={"scenario": apart.scenario})
        for result, apart in zip(results, kept_apart(by_id, earlier), strict=True)
    ]


def _row_of(result: Result, commit_id: int) -> ImportedResult:
    return ImportedResult(
        commit_id=commit_id,
        scenario=result.scenario,
        fingerprint=result.fingerprint or IMPORTED,
        role=result.role or Series.Role.SUBJECT,
        simulated=result.simulated,
        metrics=result.metrics,
        rounds=result.rounds,
        settings=result.settings.model_dump(exclude_defaults=True),
    )


def _notes_on_pooling(pooled: int) -> list[str]:
    if not pooled:
        return []
    points = "1 point already has" if pooled == 1 else f"{pooled:,} points already have"
    return [
        f"{points} an import with other figures. Both count, as repeats of one benchmark. "
        "If this is a correction, replace the earlier figures."
    ]


def _notes_on_names(given: Sequence[Result], stored: Sequence[Result]) -> list[str]:
    pairs = ((a.scenario, b.scenario) for a, b in zip(given, stored, strict=True))
    return [
        f'Earlier imports of "{name}" had other settings, so these go to "{new_name}".'
        for name, new_name in dict.fromkeys(pairs)
        if name != new_name
    ]


def _notes_on_commits(project: Project, ids: set[int]) -> list[str]:
    rows = project.commits.filter(position=None).values_list("pk", "sha")
    shas = [sha[:7] for pk, sha in rows if pk in ids]
    if not shas:
        return []
    listed = ", ".join(shas[:COMMITS_NAMED])
    if len(shas) > COMMITS_NAMED:
        listed += " and more"
    line = f"the first-parent line of {project.options.branch}"
    return [f"Not charted while off {line}: {listed}."]
