"""The upload page and the API."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.models import Point, Token, User

PAGE = "/projects/toy/import/"
API = "/api/v1/projects/toy"
BACKEND = "django.contrib.auth.backends.ModelBackend"


def files(*texts):
    return [SimpleUploadedFile(f"file-{n}", text.encode("utf-16")) for n, text in enumerate(texts)]


def result(ttft_ms=12.5):
    return json.dumps({"mean_ttft_ms": ttft_ms, "model_id": "<b>tiny"})


def bearer(scope):
    return {"Authorization": f"Bearer {Token.issue(scope, scope)}"}


@pytest.fixture
def maintainer(client, project):
    client.force_login(User.objects.create(username="keeper", is_maintainer=True), BACKEND)
    return client


def test_only_a_maintainer_may_upload(client, project):
    assert client.get(PAGE).url.startswith("/sign-in/")
    assert client.post(PAGE, {"files": files(result()), "commit": "main"}).status_code >= 302
    client.force_login(User.objects.create(username="viewer"), BACKEND)
    assert client.post(PAGE, {"files": files(result()), "commit": "main"}).status_code == 403
    assert not Point.objects.exists()


def test_the_page_previews_and_then_imports(maintainer):
    preview = maintainer.post(PAGE, {"files": files(result()), "commit": "main", "dry_run": ""})
    assert "12.50 ms" in preview.text
    assert "<b>tiny" not in preview.text
    assert not Point.objects.exists()
    assert (
        "1 point added" in maintainer.post(PAGE, {"files": files(result()), "commit": "main"}).text
    )
    assert Point.objects.get().value == 12.5


@pytest.mark.parametrize(
    ("texts", "fields", "message"),
    [
        ([result(), "hello"], {"commit": "main"}, "file-1: not a result"),
        ([], {"commit": "main"}, "at least one file"),
        ([result()], {}, "which commit"),
        ([result()], {"commit": "main", "scenario": "a\0b"}, "scenario"),
        ([result()], {"commit": "main", "role": "boss"}, "role"),
    ],
)
def test_the_page_refuses_an_upload_whole(maintainer, texts, fields, message):
    response = maintainer.post(PAGE, {"files": files(*texts), **fields})
    assert response.status_code == 400
    assert message in response.text.partition("Nothing was imported")[2].partition("</p>")[0]
    assert not Point.objects.exists()


def test_a_private_project_is_not_exported_to_a_visitor(client, project):
    assert client.get("/projects/toy/export.csv").status_code in (302, 404)
    assert client.get(f"{API}/export").status_code == 401


def test_the_api_imports_with_a_full_token_and_exports_with_any(client, project, shas):
    reader, writer = bearer("read"), bearer("full")

    def post(headers):
        given = {"files": files(result(10), result(20)), "commit": shas[3], "scenario": "chat"}
        return client.post(f"{API}/imports", given, headers=headers)

    assert post(reader).status_code == 403
    answer = post(writer).json()
    assert [each["format"] for each in answer["results"]] == ["vllm-json", "vllm-json"]
    assert answer["stored"]["added"] == 1
    (exported,) = json.loads(client.get(f"{API}/export", headers=reader).getvalue())["results"]
    assert (exported["commit"], exported["metrics"]) == (shas[3], {"ttft_mean_ms": 15})
    assert client.get(f"{API}/export?format=xml", headers=reader).status_code == 422
    assert client.get(f"{API}/export?scenario=nope", headers=reader).status_code == 400


def test_imported_history_and_its_alert_have_pages(maintainer, project, take, shas):
    rows = [f"{sha},{100 + n % 3 + 30 * (n >= 30)}" for n, sha in enumerate(shas)]
    take("\n".join(["commit,ttft_mean_ms", *rows]))
    alert = project.alerts.get()
    investigation = f"/investigations/{alert.investigations.get().pk}/"
    for page in ("/", "/projects/toy/", alert.get_absolute_url(), investigation):
        assert maintainer.get(page).status_code == 200
    assert maintainer.get("/projects/toy/chart.csv").text.count("\n") == 1 + len(shas)


def test_the_list_of_imports_names_a_file_and_not_its_rows(maintainer):
    table = SimpleUploadedFile("h.csv", b"commit,ttft_mean_ms\nmain~1,10\nmain,11\n")
    maintainer.post(PAGE, {"files": table})
    assert Point.objects.count() == 2
    assert ": h.csv</th>" in maintainer.get(PAGE).text
