"""A replacement leaves nothing of what it corrects, and an import is whole or absent."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.imports import points, storing
from dashboard.imports.revising import (
    imports_locked,
    withdraw_import,
    withdraw_unfinished_imports,
)
from dashboard.models import Import, ImportedResult, Point, Series
from tests.support.site import signed_in


@pytest.fixture
def upload(project):
    client = signed_in("keeper", is_maintainer=True)

    def upload(text, **fields):
        file = SimpleUploadedFile("given", text.encode())
        page = client.post("/projects/toy/import/", {"files": file, **fields})
        assert page.status_code == 200
        return page.text

    return upload


def stored():
    columns = ("series__scenario", "commit__position", "series__metric", "value")
    return sorted(Point.objects.values_list(*columns))


def vllm(ttft_ms, prompt_tokens, **more):
    totals = {"completed": 1, "total_input_tokens": prompt_tokens}
    return json.dumps({"model_id": "m", "mean_ttft_ms": ttft_ms, **totals, **more})


def test_a_wrong_first_file_is_replaced_and_later_files_join_the_right_one(upload, shas):
    upload(vllm(999, 4000, mean_tpot_ms=99), commit=shas[0])
    page = upload(vllm(10, 100), commit=shas[0], replace="on")
    upload(vllm(11, 100), commit=shas[1])

    assert stored() == [("m", 0, "ttft_mean_ms", 10), ("m", 1, "ttft_mean_ms", 11)]
    assert Series.objects.count() == 1
    assert 'name="replace" checked' not in page


def test_replacing_one_variant_leaves_the_other(upload, shas):
    upload(vllm(10, 100, lb="a") + vllm(20, 100, lb="b"), commit=shas[0])
    upload(vllm(21, 100, lb="b"), commit=shas[0], replace="on")
    assert [(name, value) for name, *_, value in stored()] == [("m lb=a", 10), ("m lb=b", 21)]


def test_a_blank_cell_removes_its_figure_and_an_absent_column_does_not(upload, shas):
    upload(f"commit,ttft_mean_ms,tpot_p50_ms\n{shas[0]},10,5\n{shas[1]},999,6\n{shas[2]},999,7")
    before = stored()
    corrected = f"commit,ttft_mean_ms\n{shas[0]},10\n{shas[1]},\n{shas[2]},n/a\nsee notes,"
    assert "Nothing changed" in upload(corrected)

    assert "2 removed" in upload(corrected, replace="on")

    assert stored() == [row for row in before if row[-1] != 999]
    withdraw_import(Import.objects.latest("pk"))
    assert stored() == before


def test_an_import_whose_process_died_is_withdrawn(project, take, shas, monkeypatch):
    take(f"commit,ttft_mean_ms\n{shas[0]},10")
    before, make_point = stored(), points._point
    with monkeypatch.context() as dying:
        dying.setattr(points, "ROWS_PER_WRITE", 2)
        dying.setattr(points, "_point", lambda *it: make_point(*it) if it[2][0] < 25 else 1 / 0)
        dying.setattr(storing, "withdraw_while_locked", lambda origin: None)
        with pytest.raises(ZeroDivisionError):
            take("commit,ttft_mean_ms\n" + "\n".join(f"{shas[n]},{20 + n}" for n in range(9)))
    assert stored() != before

    with imports_locked(project):
        withdraw_unfinished_imports()
        assert stored() != before
    withdraw_unfinished_imports()

    assert stored() == before
    assert Import.objects.count() == ImportedResult.objects.count() == 1
