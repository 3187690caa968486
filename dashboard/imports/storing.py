"""Store results whole or not at all, or say what storing them would do."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from dataclasses import replace as changed
from typing import NamedTuple

from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet

from dashboard.imports.points import (
    COMMITS_PER_STEP,
    ROWS_PER_WRITE,
    Contribution,
    Destination,
    ImportedColumns,
    changes_in,
    rebuild_points,
)
from dashboard.imports.revising import imports_locked, withdraw_unfinished, withdraw_while_locked
from dashboard.imports.unconfirmed import review_imported
from dashboard.models import Import, ImportedResult, Project, Series, Testbed, User
from dashboard.scheduling.batches import in_batches, yielding_to_writers
from dashboard.scheduling.commits import commit_of, fetch_commits
from perfci.errors import BadInput
from perfci.formats.placing import IMPORTED, Place, placed
from perfci.formats.reader import MAX_BYTES, read_results
from perfci.formats.result import BenchmarkResult, Settings, within_limits
from perfci.formats.settings import split_unlike_runs
from perfci.formats.summary import ImportSummary
from perfci.system.git import WORKTREE, GitError
from perfci.system.text_files import decode_text

MAX_SCENARIOS = 500
FILES_NAMED = 5
COMMITS_NAMED = 5

_SHA = re.compile(r"[0-9a-f]{7,64}", re.I)
# A result's source ends in its place, such as ", line 2", where its file holds several.
_PLACE_IN_FILE = re.compile(r"(, [a-z]+ [0-9]+)+$")

# The results of each destination, by the id of their commit.
_Grouped = dict[Destination, dict[int, list[BenchmarkResult]]]


class ImportOutcome(NamedTuple):
    # Each result names the scenario that it was, or would be, stored in.
    results: list[BenchmarkResult]
    summary: ImportSummary


def read_uploads(
    files: Sequence[UploadedFile], place: Place, columns: str
) -> list[BenchmarkResult]:
    if not files:
        raise BadInput("Choose at least one file.")
    if sum(file.size or 0 for file in files) > MAX_BYTES:
        raise BadInput(f"One upload takes {MAX_BYTES // 2**20} MiB. Send these files in parts.")
    return placed(
        within_limits(each for file in files for each in _read_upload(file, columns)), place
    )


def _read_upload(file: UploadedFile, columns: str) -> list[BenchmarkResult]:
    name = file.name or "upload"
    return read_results(decode_text(file.read(), name), name, columns, blank_rows=True)


def store(
    project: Project,
    results: Sequence[BenchmarkResult],
    *,
    replace: bool = False,
    dry_run: bool = False,
    user: User | None = None,
) -> ImportOutcome:
    """Store results whose commit, scenario and testbed are known.

    With `replace`, they take the place of earlier figures. A dry run gives the same errors and
    warnings as the import would.
    """
    ids = _commit_ids(project, results)
    given = [each for each in results if each.commit in ids]
    with imports_locked(project):
        withdraw_unfinished(project)
        named = _separate_by_settings(project, given, ids, replace)
        grouped = _grouped(project, named, ids)
        summary = _preview(project, grouped, replace)
        renamed = {a.scenario: b.scenario for a, b in zip(given, named, strict=True) if a is not b}
        notes = (*summary.notes, *_notes_on_names(renamed), *_notes_on_commits(project, ids))
        done: dict[str, object] = {"notes": notes, "renamed": renamed}
        shown = [each for each in named if not each.is_blank_row]
        if not dry_run:
            if summary.added or summary.changed or summary.removed:
                done["import_id"] = _save(project, grouped, shown, replace, user).pk
            # Review even if nothing changed, to finish an import that was interrupted here.
            alerts = review_imported(project, grouped, is_correction=replace)
            done["alerts"] = tuple(alert.url for alert in alerts)
    return ImportOutcome(shown, summary.model_copy(update=done))


def _preview(project: Project, grouped: _Grouped, replaces: bool) -> ImportSummary:
    counts: Counter[str] = Counter()
    for destination, by_commit in grouped.items():
        for commits in in_batches(by_commit, COMMITS_PER_STEP):
            arriving = [
                _columns_of(each, commit) for commit in commits for each in by_commit[commit]
            ]
            given = {(it.commit_id, it.role, name) for it in arriving for name in it.metrics}
            changes = changes_in(project, destination, commits, Contribution(arriving, replaces))
            counts.update(
                added=len(changes.added),
                changed=len(changes.changed),
                removed=len(changes.removed_ids),
                unchanged=sum(key in given or key.role == "overhead" for key in changes.unchanged),
                pooled=0 if replaces else sum(key.role != "overhead" for key in changes.changed),
            )
    return ImportSummary.model_validate({**counts, "notes": _notes_on_pooling(counts["pooled"])})


def _save(
    project: Project,
    grouped: _Grouped,
    results: list[BenchmarkResult],
    replaces: bool,
    user: User | None,
) -> Import:
    """Save in short transactions, so that other writers get their turn, and undo it on a fault."""
    origin = project.imports.create(
        state=Import.State.STORING,
        files=list(dict.fromkeys(_PLACE_IN_FILE.sub("", it.source) for it in results))[
            :FILES_NAMED
        ],
        scenarios=list(dict.fromkeys(each.scenario for each in grouped)),
        result_count=len(results),
        replaces=replaces,
        user=user,
    )
    try:
        for rows in yielding_to_writers(in_batches(_rows(origin, grouped), ROWS_PER_WRITE)):
            ImportedResult.objects.bulk_create(rows)
        rebuild_points(project, grouped)
    except BaseException:
        withdraw_while_locked(origin)
        raise
    origin.state = Import.State.STORED
    origin.save(update_fields=["state"])
    return origin


def _rows(origin: Import, grouped: _Grouped) -> Iterator[ImportedResult]:
    for destination, by_commit in grouped.items():
        testbed, _ = Testbed.objects.get_or_create(name=destination.testbed)
        for commit, results in by_commit.items():
            for each in results:
                yield ImportedResult(
                    origin_id=origin.pk,
                    scenario=destination.scenario,
                    fingerprint=destination.fingerprint,
                    testbed_id=testbed.pk,
                    simulated=each.simulated,
                    settings={key: value for key, value in asdict(each.settings).items() if value},
                    **_columns_of(each, commit)._asdict(),
                )


def _columns_of(result: BenchmarkResult, commit_id: int) -> ImportedColumns:
    role = result.role or Series.Role.SUBJECT
    return ImportedColumns(
        commit_id, role, result.format, result.metrics, result.rounds, result.blank
    )


def _grouped(
    project: Project, results: Sequence[BenchmarkResult], ids: Mapping[str, int]
) -> _Grouped:
    grouped: _Grouped = defaultdict(lambda: defaultdict(list))
    for each in _without_repeats(results):
        destination = Destination(each.scenario, each.fingerprint or IMPORTED, each.testbed)
        grouped[destination][ids[each.commit]].append(each)
    if len(grouped) > MAX_SCENARIOS:
        raise BadInput(
            f"these results name {len(grouped):,} scenarios and testbeds, and one import takes "
            f"{MAX_SCENARIOS}. Check the scenario column, or import them in parts."
        )
    # A destination with only blank rows matters only if it has figures for them to remove.
    return {
        destination: by_commit
        for destination, by_commit in grouped.items()
        if not all(each.is_blank_row for own in by_commit.values() for each in own)
        or project.series.filter(**destination.filters).exists()
    }


def _without_repeats(results: Sequence[BenchmarkResult]) -> Iterator[BenchmarkResult]:
    """A file that is given twice counts once."""
    repeated = {source for source, n in Counter(each.source for each in results).items() if n > 1}
    seen: defaultdict[str, list[BenchmarkResult]] = defaultdict(list)
    for each in results:
        if each.source not in repeated:
            yield each
        elif each not in seen[each.source]:
            seen[each.source].append(each)
            yield each


def _separate_by_settings(
    project: Project, results: Sequence[BenchmarkResult], ids: Mapping[str, int], replaces: bool
) -> list[BenchmarkResult]:
    """A run whose settings differ from those of earlier imports gets a scenario of its own."""
    of_scenario = defaultdict(list)
    for index, each in enumerate(results):
        if each.settings.scenario:
            of_scenario[each.settings.scenario].append(index)
    stored = ImportedResult.objects.filter(origin__project=project)
    known = set(stored.values_list("settings__scenario", flat=True).distinct())
    named = list(results)
    for scenario, indices in of_scenario.items():
        arriving = [changed(results[at], commit=str(ids[results[at].commit])) for at in indices]
        rows = stored.filter(settings__scenario=scenario) if scenario in known else stored.none()
        earlier = _earlier_runs(rows, arriving if replaces else [])
        for at, apart in zip(indices, split_unlike_runs(arriving, earlier), strict=True):
            if apart.scenario != results[at].scenario:
                named[at] = changed(results[at], scenario=apart.scenario)
    return named


def _earlier_runs(
    rows: QuerySet[ImportedResult], replacements: list[BenchmarkResult]
) -> list[BenchmarkResult]:
    """List the kinds of run that each point holds. One that has been replaced no longer counts."""
    runs: defaultdict[tuple[str, ...], dict[str, list[BenchmarkResult]]] = defaultdict(dict)
    last_origin: dict[tuple[str, ...], int] = {}
    columns = ("origin", "origin__replaces", "scenario", "commit", "testbed__name", "role")
    for origin, replaces, scenario, commit, testbed, role, settings in (
        rows.order_by("pk").values_list(*columns, "settings").iterator()
    ):
        place = (str(commit), testbed, role)
        if replaces and last_origin.get((*place, scenario)) != origin:
            runs[place][scenario] = []
        last_origin[*place, scenario] = origin
        run = BenchmarkResult(
            format="",
            metrics={},
            scenario=scenario,
            commit=str(commit),
            testbed=testbed,
            role=role,
            settings=Settings(**settings),
        )
        if run not in runs[place].setdefault(scenario, []):
            runs[place][scenario].append(run)
    # A replacement takes the place of a commit's only kind of run, however unlike the two are.
    for each in reversed(replacements):
        by_scenario = runs.get((each.commit, each.testbed, each.role or ""), {})
        if len(by_scenario) == 1:
            [scenario] = by_scenario
            by_scenario[scenario] = [changed(each, scenario=scenario)]
    return [run for by_scenario in runs.values() for own in by_scenario.values() for run in own]


def _commit_ids(project: Project, results: Sequence[BenchmarkResult]) -> dict[str, int]:
    """Find the commit of each revision. It may fetch, so call it outside a transaction."""
    sources = {each.commit: each.source for each in reversed(results) if not each.is_blank_row}
    for unusable in {"", WORKTREE} & sources.keys():
        raise BadInput(
            f"{sources[unusable]}: which commit did it measure? Name one with the import, "
            "or add a commit column."
        )
    found = _stored_commits(project, list(sources))
    if len(found) < len(sources):
        fetch_commits(project)
        found = _stored_commits(project, list(sources))
    for revision in reversed(sources):
        try:
            if revision not in found:
                found[revision] = commit_of(project, revision).pk
        except GitError as error:
            raise BadInput(f"{sources[revision]}: {error} Nothing was imported.") from error
    # A blank row may be a spreadsheet's footnote, so one that names no commit is not refused.
    of_blank_rows = {each.commit for each in results} - found.keys() - {WORKTREE}
    found |= _stored_commits(project, list(of_blank_rows))
    for revision in of_blank_rows - found.keys():
        with suppress(GitError):
            found[revision] = commit_of(project, revision).pk
    return found


def _stored_commits(project: Project, revisions: list[str]) -> dict[str, int]:
    """Asking git about each commit of a long history would take minutes."""
    ids = dict(project.commits.values_list("sha", "pk"))
    shas, found = sorted(ids), {}
    for revision in filter(_SHA.fullmatch, revisions):
        at = bisect_left(shas, prefix := revision.lower())
        matches = [sha for sha in shas[at : at + 2] if sha.startswith(prefix)]
        if len(matches) == 1:
            found[revision] = ids[matches[0]]
    return found


def _notes_on_pooling(pooled: int) -> list[str]:
    if not pooled:
        return []
    points = "1 point already has" if pooled == 1 else f"{pooled:,} points already have"
    return [
        f"{points} an import with other figures. Both count, as repeats of one benchmark. "
        "If this is a correction, replace the earlier figures."
    ]


def _notes_on_names(renamed: Mapping[str, str]) -> list[str]:
    return [
        f'Earlier imports of "{name}" had other settings, so these go to "{new_name}". If the '
        "earlier ones were wrong, withdraw them."
        for name, new_name in renamed.items()
    ]


def _notes_on_commits(project: Project, ids: Mapping[str, int]) -> list[str]:
    rows, imported = project.commits.filter(position=None), set(ids.values())
    shas = [sha[:7] for pk, sha in rows.values_list("pk", "sha") if pk in imported]
    if not shas:
        return []
    listed = ", ".join(shas[:COMMITS_NAMED])
    if len(shas) > COMMITS_NAMED:
        listed += " and more"
    line = f"the first-parent line of {project.options.branch}"
    return [f"Not charted while off {line}: {listed}."]
