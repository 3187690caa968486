"""Who may use each route, and a request that it accepts."""

from typing import NamedTuple

from perfci.wire.results import Progress
from tests.support.stocked import NAME, PASSWORD, RESULTS_FILE

MAINTAINER = {"maintainer"}
PEOPLE = {"viewer", "maintainer"}
FULL = {"full token"}
READ = {"read token", *FULL}
HOLDER = {"the run's worker"}
WORK = {"another worker", *HOLDER, *FULL}
NOBODY = set()
ANYONE = {"anonymous", "disabled account", "revoked token", "made-up token", *PEOPLE, *READ, *WORK}
# And anyone, where the project is public.
READERS = PEOPLE | READ


class Rule(NamedTuple):
    allowed: set
    status: int = 200
    # A form, a query or, for the API, JSON; or a function of the site that gives one.
    sent: object = None


def each(allowed, text, prefix=""):
    return {f"GET {prefix}{path}": Rule(allowed) for path in text.split()}


def pair(site):
    return dict(zip(("base", "head"), site.commits, strict=True))


def results_file(site):
    return {"files": RESULTS_FILE.open("rb"), "commit": site.commits[0]}


def a_trial(site):
    command = {"argv": ["serve"], "env": {"A": "b"}}
    more = {"commands": [command], "errors": {"refused": 1}, "failed": 1, "spent_s": {"stop": 1}}
    return site.trial.result_json | more


def a_result(site):
    diagnosis = site.project.runs.get(kind="profile").diagnosis_json
    return {"state": "done", "verdict": site.alert.run.verdict_json, "diagnosis": diagnosis}


def takes_json(row):
    return API in row and not row.endswith("/imports")


_PROGRESS = Progress(activity="round 1", trials_planned=2, remaining_s=1)
_DISPATCHER = {
    **{"identity": "d", "name": "slurm", "cluster": "Slurm", "session": "0" * 32},
    **{"max_jobs": 1, "max_gpus_per_job": 1},
}

PROJECT, RUN, API = "/projects/{name}/", "/runs/{pk}/", "/api/v1/"
API_PROJECT, ATTEMPT = f"{API}projects/{{name}}", f"{API}runs/{{run}}/attempts/{{attempt}}/"

PAGES = {
    **each(ANYONE, "/sign-in/ /alerts/ /diagnosis.css /api/v1/docs /api/v1/openapi.json"),
    **each(READERS, "/ /alerts/{pk}/ /alerts/{pk}/report.md /investigations/{pk}/"),
    **each(READERS, f"{PROJECT} {RUN} {RUN}report.md {RUN}charts/{{name}}.{{format}}"),
    **each(READERS, "/runs/{run}/trials/{pk}/ /runs/{run}/trials/{pk}/{name}"),
    **each(READERS, "runs/ alerts/ commits/{sha}/ compare/ badge.svg", PROJECT),
    **each(READERS, "chart.{format} export.{format}", PROJECT),
    **each(READERS, f"{PROJECT}pulls/ {PROJECT}pulls/{{number}}/ {RUN}failure.log"),
    **each(ANYONE, "/password-reset/ /password-reset/sent/ /password-reset/{uidb64}/{token}/"),
    **each(PEOPLE, f"/fleet/ /account/ /account/password/ {PROJECT}commits/{{sha}}/diff"),
    **each(MAINTAINER, "suites/{pk}/ remove/ imports/{pk}/withdraw/", PROJECT),
    **each(MAINTAINER, "/workers/{pk}/forget/ /tokens/{pk}/revoke/"),
    **each(MAINTAINER, f"/people/ /add-project/ {PROJECT}settings/ {PROJECT}import/"),
    **each(MAINTAINER | READ, "/outbox/ /deliveries/"),
    # A visitor's metrics are of public projects alone. A token that may not read is told so.
    "GET /metrics": Rule({"anonymous", "disabled account", *PEOPLE, *READ}),
    # No scheduler runs here.
    "GET /healthz": Rule(ANYONE, 503),
    "POST /sign-in/": Rule(ANYONE, 302, {"username": "spare", "password": PASSWORD}),
    "POST /sign-out/": Rule(ANYONE, 302),
    "POST /password-reset/": Rule(ANYONE, 302, {"email": "viewer@example.org"}),
    # This link is not valid, and its page says so.
    "POST /password-reset/{uidb64}/{token}/": Rule(ANYONE),
    # With no fields, the form comes back.
    "POST /account/password/": Rule(PEOPLE),
    f"POST {PROJECT}subscription/": Rule(PEOPLE, 302, {"subscribed": "yes"}),
    "POST /add-project/": Rule(
        MAINTAINER, 302, lambda site: {"text": site.suite.replace(f'"{NAME}"', '"second"')}
    ),
    f"POST {PROJECT}settings/": Rule(MAINTAINER, 302, lambda site: {"text": site.suite}),
    f"POST {PROJECT}visibility/": Rule(MAINTAINER, 302, {"public": "yes"}),
    **{
        f"POST {PROJECT}{path}/": Rule(MAINTAINER, 302)
        for path in [
            "pause",
            "resume",
            "remove",
            "suites/{pk}",
            "imports/{pk}/replace",
            "imports/{pk}/withdraw",
        ]
    },
    f"POST {RUN}diagnose/": Rule(MAINTAINER, 302),
    "POST /workers/{pk}/forget/": Rule(MAINTAINER, 302),
    "POST /outbox/{pk}/resend/": Rule(MAINTAINER, 302),
    f"POST {PROJECT}compare/": Rule(MAINTAINER, 302, pair),
    f"POST {PROJECT}track/": Rule(MAINTAINER, 302, {"revisions": "main"}),
    f"POST {PROJECT}import/": Rule(MAINTAINER, 200, results_file),
    f"POST {RUN}cancel/": Rule(MAINTAINER, 302),
    f"POST {RUN}retry/": Rule(MAINTAINER, 302),
    "POST /alerts/{pk}/": Rule(MAINTAINER, 302, {"state": "accepted"}),
    "POST /workers/{pk}/drain/": Rule(MAINTAINER, 302),
    "POST /workers/{pk}/resume/": Rule(MAINTAINER, 302),
    "POST /tokens/": Rule(MAINTAINER, 200, {"name": "new", "scope": "full"}),
    "POST /tokens/{pk}/revoke/": Rule(MAINTAINER, 302),
    "POST /people/": Rule(MAINTAINER, 302, {"name": "new", "password": PASSWORD}),
    "POST /people/{pk}/": Rule(MAINTAINER, 302, {"role": "maintainer"}),
    "POST /outbox/retry/": Rule(MAINTAINER, 302),
    "POST /outbox/{pk}/discard/": Rule(MAINTAINER, 302),
}
# A signature is the proof here, whoever brings it. These deliveries have none.
SIGNED = {
    "GET /unsubscribe/{token}/": Rule(ANYONE),
    "POST /unsubscribe/{token}/": Rule(ANYONE),
    "POST /webhooks/github": Rule(NOBODY),
    "POST /webhooks/github/": Rule(NOBODY),
}
OPERATIONS = {
    **each(READ, "projects fleet queue alerts/{id} runs/{id} series/{id}/points", API),
    **each(READ, f"{API_PROJECT} {API}runs/{{id}}/trials/{{trial}}/files/{{name}}"),
    **each(READ, "/runs /alerts /investigations /series /chart.{format} /export", API_PROJECT),
    **each(FULL, f"{API}tokens {API}users {API_PROJECT}/suite"),
    **each(READ, "/moves /commits/{sha} /pulls /pulls/{number} /imports", API_PROJECT),
    **each(READ, "outbox runs/{id}/failure.log", API),
    **each(FULL, "/suites /recipients /connections", API_PROJECT),
    f"DELETE {API_PROJECT}": Rule(FULL, 204),
    f"POST {API_PROJECT}/pause": Rule(FULL, 204),
    f"POST {API_PROJECT}/resume": Rule(FULL, 204),
    f"POST {API_PROJECT}/suites/{{id}}/restore": Rule(FULL),
    f"POST {API_PROJECT}/imports/{{id}}/replace": Rule(FULL, 204),
    f"DELETE {API_PROJECT}/imports/{{id}}": Rule(FULL),
    f"DELETE {API}workers/{{id}}": Rule(FULL, 204),
    f"POST {API}runs/{{id}}/diagnose": Rule(FULL),
    f"POST {API}users/{{id}}/password-reset": Rule(FULL, 204),
    f"POST {API}outbox/{{id}}/discard": Rule(FULL, 204),
    f"POST {API}outbox/{{id}}/resend": Rule(FULL, 204),
    f"GET {API_PROJECT}/compare": Rule(READ, 200, pair),
    f"POST {API}projects": Rule(FULL, 200, lambda site: {"suite": site.suite}),
    f"PATCH {API_PROJECT}": Rule(FULL, 200, {"public": True}),
    f"POST {API_PROJECT}/track": Rule(FULL, 200, {"revisions": "main"}),
    f"POST {API_PROJECT}/compare": Rule(FULL, 200, pair),
    f"POST {API_PROJECT}/imports": Rule(FULL, 200, results_file),
    f"PUT {API_PROJECT}/subscription": Rule(FULL, 204),
    f"DELETE {API_PROJECT}/subscription": Rule(FULL, 204),
    f"POST {API}runs/{{id}}/cancel": Rule(FULL),
    f"POST {API}runs/{{id}}/retry": Rule(FULL),
    f"PATCH {API}alerts/{{id}}": Rule(FULL, 200, {"state": "accepted"}),
    f"POST {API}workers/{{id}}/drain": Rule(FULL, 204),
    f"POST {API}workers/{{id}}/resume": Rule(FULL, 204),
    f"POST {API}tokens": Rule(FULL, 200, {"name": "new"}),
    f"DELETE {API}tokens/{{id}}": Rule(FULL, 204),
    f"POST {API}users": Rule(FULL, 200, {"name": "new", "password": PASSWORD}),
    f"PATCH {API}users/{{id}}": Rule(FULL, 200, {"role": "maintainer"}),
    f"POST {API}claims": Rule(
        WORK, 204, lambda site: site.worker.offer.model_dump() | {"identity": "0"}
    ),
    f"POST {API}dispatch": Rule(WORK, 200, _DISPATCHER),
    f"PUT {ATTEMPT}lease": Rule(HOLDER, 204, {"progress": _PROGRESS.model_dump()}),
    f"PUT {ATTEMPT}files/{{round}}/{{arm}}/{{name}}": Rule(HOLDER, 204, {}),
    f"PUT {ATTEMPT}failure-log": Rule(HOLDER, 204, {}),
    f"PUT {ATTEMPT}resumed": Rule(HOLDER, 204, {"attempt": 1, "rounds": []}),
    f"PUT {ATTEMPT}trial": Rule(HOLDER, 204, a_trial),
    f"PUT {ATTEMPT}result": Rule(HOLDER, 204, a_result),
    f"PUT {ATTEMPT}locks/{{key}}": Rule(HOLDER, 200, {"family": "cd", "text": "numpy==2"}),
    f"GET {ATTEMPT}locks/{{key}}": Rule(HOLDER, 204),
    f"GET {ATTEMPT}lock-families/{{family}}": Rule(HOLDER, 204),
}
RULES = PAGES | SIGNED | OPERATIONS
# django-ninja's root, which is not found whatever the method.
EMPTY = {API}
