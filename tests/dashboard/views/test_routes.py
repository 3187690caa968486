"""Who may do what, for every route. A new one fails here until it has a row."""

import json
import re
from contextlib import contextmanager

import pytest
from django.contrib.messages import ERROR, get_messages
from django.db import connection
from django.test import Client

from dashboard.api import api
from dashboard.models import Project, Token, User
from tests.support.route_rules import (
    ANYONE,
    EMPTY,
    OPERATIONS,
    PAGES,
    READERS,
    RULES,
    takes_json,
)
from tests.support.stocked import NAME, Stocked, routes, undone

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
CSRF = "c" * 32


@pytest.fixture
def site(db, repository, settings):
    settings.GITHUB_WEBHOOK_SECRET = "not sent"
    return Stocked(repository)


@pytest.fixture
def callers(site):
    """What each one sends with every request."""

    def session(user):
        client = Client()
        client.force_login(user)
        return {"Cookie": f"sessionid={client.cookies['sessionid'].value}"}

    def bearer(secret):
        return {"Authorization": f"Bearer {secret}"}

    maintainer, gone = User.objects.get(is_maintainer=True), User.objects.create(username="gone")
    revoked = Token.issue("revoked", "full")
    known = {
        "anonymous": {},
        "viewer": session(User.objects.get(username="viewer")),
        "maintainer": session(maintainer),
        "disabled account": session(gone),
        "read token": bearer(Token.issue("read", "read")),
        "full token": bearer(Token.issue("full", "full", maintainer)),
        "the run's worker": {"Authorization": site.worker.http.defaults["HTTP_AUTHORIZATION"]},
        "another worker": bearer(Token.issue("another", "worker")),
        "revoked token": bearer(revoked),
        # What the database holds of a token is no token.
        "made-up token": bearer(Token.objects.get(name="full").digest),
    }
    Token.matching(revoked).revoke()
    User.objects.filter(pk=gone.pk).update(is_active=False, is_maintainer=True)
    assert known.keys() == ANYONE
    return known


@contextmanager
def noted_writes():
    """The statements that changed something, other than when a token was last used."""
    writes = []

    def note(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        is_write = re.match(r"\s*(INSERT|UPDATE|DELETE)", sql) and 'SET "last_used_at"' not in sql
        if is_write and ("INSERT" in sql or context["cursor"].rowcount):
            writes.append(sql)
        return result

    with connection.execute_wrapper(note):
        yield writes


class Browser:
    """Enforces CSRF, and undoes whatever a request changed."""

    def __init__(self, site):
        self._site, self._client = site, Client(enforce_csrf_checks=True)
        self._urls = {route: route.format(**site.values_for(route)) for route in routes()}

    def ask(self, row, headers, sent=None, csrf=CSRF):
        """Return the answer, with its `body` and the `writes` that it made."""
        method, route = row.split()
        sent, url = sent(self._site) if callable(sent) else sent, self._urls[route]
        cookie = f"csrftoken={CSRF}; {headers.get('Cookie', '')}"
        headers = {**headers, "Cookie": cookie, "X-CSRFToken": csrf}
        with undone(), noted_writes() as writes:
            if method == "GET" or (method == "POST" and not takes_json(row)):
                answer = getattr(self._client, method.lower())(url, sent, headers=headers)
            else:
                body = json.dumps(sent)
                answer = self._client.generic(
                    method, url, body, "application/json", headers=headers
                )
            answer.body = answer.getvalue().decode(errors="replace")
        answer.writes = writes
        return answer


def is_refusal(answer):
    to_sign_in = answer.status_code == 302 and answer.url.startswith("/sign-in/")
    return (to_sign_in or answer.status_code in (401, 403, 404, 405)) and not answer.writes


def test_every_route_and_operation_has_a_rule():
    described = api.get_openapi_schema()["paths"]

    assert routes() - EMPTY == {row.split()[1] for row in RULES}
    assert OPERATIONS.keys() == {f"{m.upper()} {p}" for p in described for m in described[p]}


@pytest.mark.parametrize("public", [False, True], ids=["private", "public"])
@pytest.mark.slow
def test_each_route_serves_those_in_its_rule_and_refuses_the_rest(site, callers, public):
    Project.objects.update(public=public)
    browser, wrong = Browser(site), []

    for row, rule in RULES.items():
        allowed = ANYONE if public and rule.allowed is READERS else rule.allowed
        for caller, headers in callers.items():
            answer = browser.ask(row, headers, rule.sent)
            errors = [each for each in get_messages(answer.wsgi_request) if each.level == ERROR]
            if caller in allowed:
                is_right = answer.status_code == rule.status and not (is_refusal(answer) or errors)
            else:
                is_right = is_refusal(answer)
            # A refusal may repeat the address that was asked for, and what was typed.
            repeated = f"projects(/|%2F){NAME}|<textarea.*?</textarea>"
            told = NAME in re.sub(repeated, "", answer.body, flags=re.DOTALL)
            if not is_right or (told and not public and caller not in READERS and row in PAGES):
                wrong.append(f"{row} as {caller}: {answer.status_code}, {answer.writes[:1]}")

    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
def test_a_method_with_no_rule_does_nothing_for_anyone(site, callers):
    browser, everything = Browser(site), callers["maintainer"] | callers["full token"]
    unstated = {f"{method} {route}" for method in METHODS for route in routes()} - RULES.keys()
    # These answer any method as they answer GET, or PUT as they answer POST.
    lenient = re.compile(
        r"\w+ (/healthz|/api/v1/(docs|openapi.json)|/password-reset/{uidb64}/{token}/)"
        r"|PUT /(sign-in|account/password|password-reset.*)/"
    )

    for row in sorted(unstated):
        answer = browser.ask(row, everything)
        assert not answer.writes if lenient.fullmatch(row) else is_refusal(answer), row


@pytest.mark.parametrize(
    ("csrf", "headers"), [("", {}), ("x" * 32, {}), (CSRF, {"Origin": "https://example.org"})]
)
@pytest.mark.slow
def test_no_form_can_be_sent_from_another_site(site, callers, csrf, headers):
    browser = Browser(site)

    for row in (row for row in PAGES if row.startswith("POST")):
        answer = browser.ask(row, callers["maintainer"] | headers, PAGES[row].sent, csrf)
        assert (answer.status_code, answer.writes) == (403, []), row


@pytest.mark.slow
def test_every_answer_forbids_inline_code_other_hosts_and_frames(site, callers):
    browser, everything = Browser(site), callers["maintainer"] | callers["full token"]

    for row in (row for row in RULES if row.startswith("GET")):
        for headers in (everything, {}):
            answer = browser.ask(row, headers, RULES[row].sent)
            policy = dict(
                each.split(" ", 1) for each in answer["Content-Security-Policy"].split("; ")
            )
            assert policy["default-src"] == policy["frame-ancestors"] == "'none'", row
            assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "data:"}, row
            assert (policy["script-src"], answer["X-Content-Type-Options"]) == ("'self'", "nosniff")


@pytest.mark.slow
def test_on_ones_own_machine_a_visitor_reads_pages_and_changes_nothing(site, settings):
    settings.LOOPBACK_ONLY, browser = True, Browser(site)
    User.objects.all().delete()

    for row, rule in (PAGES | OPERATIONS).items():
        answer = browser.ask(row, {"Host": "127.0.0.1:8000"}, rule.sent)
        is_for_insiders = re.fullmatch("GET (/(fleet|outbox|deliveries)/|.*/diff)", row)
        if rule.allowed is READERS or is_for_insiders:
            assert answer.status_code == 200, row
        elif "anonymous" not in rule.allowed:
            assert is_refusal(answer), row
