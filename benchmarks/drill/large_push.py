"""Many commits at once, to a suite of many scenarios that no worker may take."""

from contextlib import suppress

import httpx

from benchmarks.drill.rig import patiently
from benchmarks.webhooks import add_commits
from tests.support.repositories import Repository

COMMITS, SCENARIOS = 50, 10
# With those of the first commit.
RUNS = (COMMITS + 1) * SCENARIOS

_SUITE = """
project = {{ name = "{name}", repo = "{repo}", poll_s = 1 }}
targets.toy = {{ kind = "command", command = "true" }}
"""
_SCENARIO = 'scenarios.chat-{number} = {{ subject = "toy", labels = ["nowhere"] }}\n'
_COUNTS = """
    SELECT followed_sha, count(r.id) AS runs, count(DISTINCT (commit_id, scenario)) AS unlike
    FROM dashboard_project p LEFT JOIN dashboard_run r ON p.id = project_id
    WHERE name = %s GROUP BY 1
"""


def push_many_commits(faults, chance):
    """Its project is removed afterwards, since its runs would never end."""
    rig, name = faults.rig, f"large-{len(faults.large_pushes)}"
    repository = Repository(rig.outside.repositories / name)
    root = repository.commit(name)
    scenarios = "".join(_SCENARIO.format(number=number) for number in range(SCENARIOS))
    rig.post("projects", {"suite": _SUITE.format(name=name, repo=repository.path) + scenarios})

    def counts():
        return rig.execute(_COUNTS, name)[0]

    patiently(lambda: counts().runs >= SCENARIOS and counts().followed_sha == root)
    tip = add_commits(repository, "refs/heads/main", root, COMMITS)[-1]
    patiently(lambda: counts().followed_sha == tip)
    queued = counts()
    faults.large_pushes.append((queued.runs, queued.unlike))
    patiently(lambda: _remove(rig, name))
    return name


def _remove(rig, name):
    with suppress(httpx.HTTPError):
        # 404 if an earlier call did it, whose answer was lost.
        return rig.service.http.delete(f"/api/v1/projects/{name}").status_code in (204, 404)
