"""Store results whole, or not at all."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from django.db import transaction

from dashboard.alerts.suspicions import review
from dashboard.imports.grounds import ground_of
from dashboard.imports.points import write_points
from dashboard.imports.revisions import commit_ids
from dashboard.imports.unconfirmed import update_alerts
from dashboard.models import Project, Testbed
from perfci.errors import BadInput
from perfci.formats.placing import IMPORTED
from perfci.formats.result import Result
from perfci.formats.summary import Stored

MAX_SCENARIOS = 500


def store(project: Project, results: Sequence[Result], *, replace: bool = False) -> Stored:
    """`results` are placed. With `replace`, they take the place of earlier imports' figures."""
    by_ground: defaultdict[tuple[str, str, str], list[Result]] = defaultdict(list)
    # A file that is given twice counts once.
    for result in {each.model_dump_json(): each for each in results}.values():
        by_ground[result.scenario, result.fingerprint or IMPORTED, result.testbed].append(result)
    if len(by_ground) > MAX_SCENARIOS:
        raise BadInput(
            f"these results name {len(by_ground):,} scenarios and testbeds, and one import takes "
            f"{MAX_SCENARIOS}. Check the scenario column, or import them in parts."
        )
    ids = commit_ids(project, results)
    counts, moved = Counter[str](), []
    with transaction.atomic():
        project.lock()
        for (scenario, fingerprint, testbed_name), own in by_ground.items():
            testbed, _ = Testbed.objects.get_or_create(name=testbed_name)
            where = (project, scenario, fingerprint, testbed)
            written = write_points(ground_of(*where), own, ids, replace=replace)
            counts += written
            if written["added"] or written["changed"]:
                # What is watched depends on which metrics it now has.
                moved.append(ground_of(*where))
                review(moved[-1], None)
        # Workers pursue the steps of a restored export of their own series.
        alerts = update_alerts(project, [each for each in moved if each.fingerprint == IMPORTED])
    urls = tuple(alert.url for alert in alerts)
    return Stored(**counts, alerts=urls, notes=_off_branch(project, set(ids.values())))


def _off_branch(project: Project, ids: set[int]) -> tuple[str, ...]:
    rows = project.commits.filter(position=None).values_list("pk", "sha")
    shas = [sha[:7] for pk, sha in rows if pk in ids]
    if not shas:
        return ()
    listed = ", ".join(shas[:5]) + " and more" * (len(shas) > 5)
    line = f"the first-parent line of {project.options.branch}"
    return (f"Stored, but not charted while off {line}: {listed}.",)
