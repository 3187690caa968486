"""Limits on what is sent, tried on a real web server where the framing of a body matters."""

import http.client
import socket

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from dashboard.actions.people import add_user
from dashboard.api import allowance
from dashboard.models import Run
from perfci.wire.claims import LockText, Renewal
from perfci.wire.results import RunResult
from tests.support.scripted_worker import api_client
from tests.support.service import Service
from tests.support.site import Site

FORM = "multipart/form-data; boundary=x"
IMPORTS = "/api/v1/projects/toy/imports"


@pytest.fixture
def site(db, repository):
    site = Site(repository)
    site.queue(1)
    return site


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("home")) as service:
        service.up("--no-worker")
        yield service


def status_of(service, path, body, **headers):
    """The body goes as it is, whatever the headers say of it."""
    headers = {"Authorization": f"Bearer {service.token}", "Host": "localhost", **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        connection.shutdown(socket.SHUT_WR)
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        return answer.status


@pytest.mark.slow
def test_a_chunked_or_lying_body_is_refused_and_does_nothing(service):
    body = b'{"name": "new"}'
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)

    def sent(body, **headers):
        return status_of(service, "/api/v1/tokens", body, **headers)

    assert sent(chunked, Transfer_Encoding="chunked") == 411
    assert sent(chunked, Transfer_Encoding="chunked", Content_Type=FORM) == 411
    assert sent(chunked, Transfer_Encoding="chunked", Content_Length=len(body)) == 400
    assert sent(body, Content_Length=5) == sent(body, Content_Length=-1) == 400
    assert sent(body[:5], Content_Length=len(body)) == 400
    assert sent(body, Content_Length=2**40) == 413
    assert len(service.items("tokens")) == 1
    assert sent(body, Content_Length=len(body)) == 200


@pytest.mark.slow
def test_a_token_is_revoked_from_the_command_line_here_or_elsewhere(service, perfci, tmp_path):
    secrets = [service.perfci("token", "create", "twin", "--scope", "read").strip() for _ in "12"]
    first, second = (each["id"] for each in service.items("tokens") if each["name"] == "twin")

    def statuses():
        bearers = ({"Authorization": f"Bearer {secret}"} for secret in secrets)
        return [service.http.get("/api/v1/fleet", headers=each).status_code for each in bearers]

    unclear = perfci("token", "revoke", "twin", env=service.env)
    assert (unclear.returncode, statuses()) == (2, [200, 200])
    assert f"{second}, {first}" in unclear.stderr
    service.perfci("token", "revoke", first)
    assert statuses() == [401, 200]
    assert service.perfci("token", "list").count("twin") == 1
    assert perfci("token", "revoke", "twin", env=service.elsewhere(tmp_path)).returncode == 0
    assert statuses() == [401, 401]
    for path in service.home.glob("perfci.sqlite3*"):
        assert service.token.encode() not in path.read_bytes()


def test_only_those_who_may_import_get_a_large_form_read(site):
    def status(client, size_bytes):
        return client.generic(
            "POST", IMPORTS, b"x", FORM, CONTENT_LENGTH=str(size_bytes)
        ).status_code

    made_up = Client(headers={"Authorization": "Bearer made-up"})
    for client in (site.visitor, site.viewer, made_up, api_client("read"), api_client("worker")):
        assert status(client, 2**17) == 413
    assert status(api_client(), 130 * 2**20) == 413
    file = SimpleUploadedFile("large.txt", b"x" * 2**17)
    assert "large.txt" in api_client().post(IMPORTS, {"files": file}).json()["detail"]


def test_too_many_files_or_a_broken_form_get_a_reason(site):
    files = [SimpleUploadedFile(f"{index}.json", b"{}") for index in range(101)]

    many = api_client().post(IMPORTS, {"files": files})
    broken = api_client().generic("POST", IMPORTS, b"x", "multipart/form-data")

    assert many.status_code == broken.status_code == 400
    assert "number of files" in many.json()["detail"]
    assert "boundary" in broken.json()["detail"]


@pytest.mark.parametrize("depth", [300, 1_000_000])
def test_deeply_nested_json_is_refused(site, depth):
    nested = b'{"state": "done", "more": %s%s}' % (b"[" * depth, b"]" * depth)
    file = SimpleUploadedFile("deep.json", nested)

    assert site.worker.put(site.worker.claim(), "result", nested).status_code == 400
    assert api_client().post(IMPORTS, {"files": file}).status_code == 400


@pytest.mark.parametrize("codec", ["charset=unicode_escape", "Charset=rot13", "charset*=''hex"])
def test_a_strange_charset_is_no_server_error(service, codec):
    form = {"Content-Type": f"application/x-www-form-urlencoded; {codec}"}

    assert service.http.get(r"/sign-in/?next=/\ud800&a=%ff", headers=form).status_code == 200


def test_a_strange_host_is_no_server_error(site, settings):
    settings.LOOPBACK_ONLY = True

    assert site.visitor.get("/", headers={"Host": "[1:2]"}).status_code == 302


def test_a_runs_files_are_limited_in_all_over_its_attempts(site, monkeypatch):
    monkeypatch.setattr(allowance, "MAX_FILES_BYTES", 100)
    monkeypatch.setattr(allowance, "MAX_FILES", 3)
    worker = site.worker
    first = worker.claim()
    assert worker.put(first, "files/0/head/a", b"x" * 60).status_code == 204
    worker.put(first, "result", RunResult(state="cancelled"))
    held = worker.claim()

    def status(name, size_bytes):
        return worker.put(held, f"files/7/base/{name}", b"x" * size_bytes).status_code

    assert [status("b", 41), status("b", 30), status("c", 1), status("d", 1)] == [
        413,
        204,
        204,
        413,
    ]
    worker.carry_out(held)
    assert Run.objects.get().state == "done"


def test_so_are_its_trials_and_locks(site, monkeypatch):
    worker = site.worker
    held = worker.claim()
    trials, lock = worker.simulate(held).trials, LockText(family="ab", text="numpy==2")
    monkeypatch.setattr(allowance, "MAX_TRIALS_BYTES", len(trials[0].model_dump_json()) * 1.5)
    monkeypatch.setattr(allowance, "MAX_LOCKS", 1)

    assert [worker.put(held, "trial", each).status_code for each in trials[:2]] == [204, 413]
    assert [worker.put(held, f"locks/{key}", lock).status_code for key in "ab"] == [200, 413]
    assert worker.put(held, "lease", Renewal()).status_code == 204


def test_changing_headers_or_spelling_gives_no_more_tries_at_a_password(db):
    add_user("first", "", "correct horse", "viewer")

    def status(name, password, turn):
        headers = {"User-Agent": f"browser {turn}", "X-Forwarded-For": f"192.0.2.{turn}"}
        form = {"username": name, "password": password}
        return Client().post("/sign-in/", form, headers=headers).status_code

    spellings = ["first", " first", "first ", "\N{LATIN SMALL LIGATURE FI}rst", "first"]
    assert [status(name, "wrong", turn) for turn, name in enumerate(spellings)][-1] == 429
    assert {status(name, "correct horse", 9) for name in spellings} == {429}
