"""No request gets a 500, and nothing that was taken in makes a page fail afterwards.

For a longer search set FUZZ_DEPTH=10, and for PostgreSQL PERFCI_DATABASE_URL as well.
"""

import json
import os
import random
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import product
from urllib.parse import quote, urlencode

import pytest
import requests
import schemathesis
from django.db import transaction
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable

from dashboard.api import api
from dashboard.models import Token, User
from tests.support.route_rules import OPERATIONS, RULES, takes_json
from tests.support.stocked import NAME, Stocked, undone

pytestmark = pytest.mark.slow

DEPTH = int(os.environ.get("FUZZ_DEPTH", "1"))

AWKWARD_TEXT = [
    *("", " ", "\0", "a\0b", "\ud800", "\n", "x" * 5000, "..", "-", "é🐢", "²", "%", "$\\x$", "{"),
    *("-1", str(2**31), str(2**63), "9" * 400, "1e999", "nan", "all", "main", "breached"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-01-01T00:00:00"),
]
AWKWARD_VALUES = [*AWKWARD_TEXT, None, [], {}, 0, -1, 2**31, 2**63, 10**400, 1e308, -1e308, 5e-324]
QUERY_NAMES = """before state kind scenario metric testbed fingerprint last from to overhead width
base head limit offset format next""".split()  # noqa: SIM905
MORE_FIELDS = ("scenario", "testbed", "role", "columns", "note", "issue_url", "email")


class Visitor:
    """A maintainer with the token of the run's worker, who notes each fault and goes on."""

    def __init__(self, site):
        Token.objects.update(scope="full", user=User.objects.get(is_maintainer=True))
        self.site, self.faults, self.sent, self.accepted = site, {}, 0, Counter()
        self._client = Client(raise_request_exception=False, **site.worker.http.defaults)
        self._session = site.maintainer.cookies["sessionid"].value

    def __repr__(self):
        return "\n".join(f"{fault}: {request}" for fault, request in self.faults.items())

    def tries(self, method, url, body=b"", content_type="application/json"):
        self.sent += 1
        with undone():
            told = f"{method} {url:.200} {body!r:.1500}"
            if self._is_accepted(told, method, url, body, content_type):
                self.accepted[method] += 1
                for page in self._pages() if method != "GET" else ():
                    self._is_accepted(f"{page} after {told}", "GET", page)

    def _is_accepted(self, told, *request):
        self._client.cookies["sessionid"] = self._session
        with transaction.atomic():
            answer = self._client.generic(*request)
            answer.getvalue()
            if answer.exc_info:
                self.faults.setdefault(repr(answer.exc_info[1])[:80], told)
                transaction.set_rollback(True)
        return answer.status_code < 400

    def _pages(self):
        run = self.site.project.runs.filter(pk=self.site.held.run).first()
        if run is None:
            # The request removed the project.
            return ["/", "/fleet/"]
        page = run.get_absolute_url()
        return [
            *("/", "/fleet/", f"/projects/{NAME}/runs/", f"/api/v1/runs/{run.pk}", page),
            *(f"{page}trials/{each.pk}/" for each in run.trials.all()),
        ]


@pytest.fixture
def visitor(db, repository, monkeypatch):
    # Whatever a generated suite may name, git stays on this disk.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    visitor = Visitor(Stocked(repository))
    yield visitor
    print(f"{visitor.sent} requests, {visitor.accepted.total()} accepted\n{visitor}")


def some(cases, count):
    cases = list(cases)
    return random.Random(0).sample(cases, min(len(cases), count * DEPTH))


def test_schemathesis_finds_no_server_error(visitor):
    schema = schemathesis.openapi.from_dict(json.loads(json.dumps(api.get_openapi_schema())))
    options = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    tried = set()

    def send(case):
        tried.add(case.operation.label)
        # Of some cases no request can be made.
        with suppress(UnicodeError):
            sent = requests.Request(**case.as_transport_kwargs("http://testserver")).prepare()
            kind = sent.headers.get("Content-Type", "")
            visitor.tries(sent.method, sent.path_url, sent.body or b"", kind)

    for operation in (each.ok() for each in schema.get_all_operations()):
        stored = visitor.site.values_for(operation.path)
        strategies = [
            operation.as_strategy(mode, **fixed)
            for mode in schemathesis.GenerationMode
            for fixed in ({"path_parameters": stored}, {})
        ]
        for strategy, count in zip(strategies, (4, 1, 3, 1), strict=True):
            with suppress(Unsatisfiable):
                settings(max_examples=count * DEPTH, **options)(given(strategy)(send))()

    assert not visitor.faults, visitor
    assert tried == OPERATIONS.keys()
    assert visitor.accepted.keys() == {"GET", "POST", "PUT", "PATCH", "DELETE"}


def spoiled(value, awkward):
    """The value with one of its parts, at any depth, made awkward."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: each} for each in spoiled(item, awkward))
        for item in list(value.values())[:1]:
            yield from ({**value, key: item} for key in ("\0", "\ud800", "unheard_of"))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in spoiled(value[0], awkward))
    yield from awkward


def as_utf8(text):
    return text.encode(errors="surrogatepass")


def good_requests(site):
    """The last of each is a function, since a file can be sent only once."""
    for row, rule in RULES.items():
        method, route = row.split()
        sent = partial(rule.sent, site) if callable(rule.sent) else partial(dict, rule.sent or {})
        yield row, method, route, site.values_for(route), sent


def test_no_awkward_part_of_a_good_body_causes_one(visitor):
    for row, method, route, stored, sent in good_requests(visitor.site):
        if method != "GET" and takes_json(row) and sent():
            for body in some(spoiled(sent(), AWKWARD_VALUES), 50 if "/attempts/" in row else 10):
                visitor.tries(method, route.format(**stored), json.dumps(body))

    assert not visitor.faults, visitor
    assert visitor.accepted["PUT"] > 20


def test_no_awkward_field_of_a_good_form_causes_one(visitor):
    for row, method, route, stored, sent in good_requests(visitor.site):
        if method == "POST" and not takes_json(row):
            fields = [*sent(), *(MORE_FIELDS if sent() else ())]
            for name, text in some(product(fields, AWKWARD_TEXT), 8):
                form = encode_multipart(BOUNDARY, sent() | {name: "AWKWARD"})
                body = form.replace(b"AWKWARD", as_utf8(text))
                visitor.tries(method, route.format(**stored), body, MULTIPART_CONTENT)

    assert not visitor.faults, visitor
    assert visitor.accepted["POST"] > 20


def test_no_awkward_address_causes_one(visitor):
    urls = []
    for _, method, route, stored, sent in good_requests(visitor.site):
        for text in map(as_utf8, AWKWARD_TEXT):
            urls += [(method, route.format(**stored | {name: quote(text)})) for name in stored]
            for name in QUERY_NAMES if method == "GET" and "/attempts/" not in route else ():
                query = urlencode({**sent(), name: text})
                urls.append((method, f"{route.format(**stored)}?{query}"))

    for method, url in some(urls, 400):
        visitor.tries(method, url)

    assert not visitor.faults, visitor
    assert visitor.accepted["GET"] > 100
