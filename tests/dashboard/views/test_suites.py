import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.models import Project
from tests.support.site import words_of
from tests.support.stored import suite_text


def upload(site, data, url="/add-project/"):
    return site.maintainer.post(url, {"file": SimpleUploadedFile("mine.toml", data)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_uploaded_suite_adds_a_private_project(site, encoding):
    site.repository.commit("first", {"a.py": ""})
    text = suite_text(site.repository)

    answer = upload(site, text.replace("\n", "\r\n").encode(encoding))

    project = Project.objects.get()
    assert (answer.url, project.public, project.suite_text) == ("/projects/toy/", False, text)


def test_a_fault_is_named_and_the_text_is_kept(site):
    site.add(1)
    typed = f"{site.suite}\nrunds = 3"

    answer = site.maintainer.post("/projects/toy/settings/", {"text": typed})

    assert answer.status_code == 400
    assert 'did you mean "rounds"' in words_of(answer)
    assert "runds = 3" in answer.text
    assert Project.objects.get().suite_text == site.suite


@pytest.mark.parametrize(
    ("data", "words"), [(b"#" * 2**19, "larger than the limit"), (b"\x89PNG\0\0", "not a text")]
)
def test_a_file_that_is_no_suite_is_refused(site, data, words):
    answer = upload(site, data)

    assert answer.status_code == 400
    assert f"mine.toml: {words}" in words_of(answer)


def test_the_wrong_file_replaces_no_suite(site):
    site.add(1)
    other = suite_text(site.repository, name="other").encode()

    assert upload(site, other, "/projects/toy/settings/").status_code == 400
    assert upload(site, suite_text(site.repository).encode()).status_code == 400
    assert Project.objects.get().suite_text == site.suite


def test_an_update_takes_effect(site):
    site.add(1)

    upload(site, f"{site.suite}\nrounds = 7".encode(), "/projects/toy/settings/")

    assert Project.objects.get().suite.scenarios["chat"].rounds == 7


def test_a_huge_upload_is_refused_before_it_is_read(site):
    huge = {"CONTENT_LENGTH": str(2**30), "content_type": "multipart/form-data; boundary=x"}

    assert site.maintainer.generic("POST", "/add-project/", b"x", **huge).status_code == 413
