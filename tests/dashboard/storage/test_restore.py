"""A restore that cannot finish says why, and leaves all as it was."""

import gzip
import io
import json
import tarfile

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.models import Project, Run, Token
from dashboard.storage import archive, rows, staging
from perfci.errors import BadInput, PerfciError
from tests.support.archives import MANIFEST, files_in, packed
from tests.support.damage import any_bytes, damaged_value, or_refused

TRIAL = "trials/0000/4/1-0-head"
RUNS = "rows/dashboard_run.0.jsonl"


def with_manifest(files, **fields):
    return files | {MANIFEST: json.dumps(json.loads(files[MANIFEST]) | fields).encode()}


def member(name, **fields):
    header = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(header, field, value)
    return header


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def state_of(home):
    kept = {name: data for name, data in files_in(home).items() if not name.endswith(".lock")}
    return kept, Project.objects.count(), Run.objects.count()


HARMS = {
    "empty": (lambda files: b"", "not a perfci backup"),
    "a database": (lambda files: b"SQLite format 3\0" * 99, "not a perfci backup"),
    "other gzip": (lambda files: gzip.compress(b"text\n" * 999), "not a perfci backup"),
    "other tar": (lambda files: packed({"notes.txt": b"hello"}), "not a perfci backup"),
    "cut early": (lambda files: packed(files)[:40], "cut short"),
    "cut in half": (lambda files: packed(files)[:12_000], "cut short"),
    "last byte lost": (lambda files: packed(files)[:-1], "cut short"),
    "checksum": (lambda files: flipped(packed(files), -6), "damaged (CRC"),
    "two joined": (lambda files: packed(files) * 2, "follows its end"),
    "later format": (lambda files: {MANIFEST: b'{"format": 2}'}, "newer perfci"),
    "later release": (lambda files: with_manifest(files, migration="9999_x"), "Upgrade perfci"),
    "manifest": (lambda files: with_manifest(files, made_at=None), f"{MANIFEST} cannot be read"),
    "way out": (lambda files: files | {"../outside": b"x"}, "does not belong"),
    "way out below": (lambda files: files | {f"{TRIAL}/../../../../x": b"x"}, "does not belong"),
    "git hook": (lambda files: files | {f"mirrors/{'0' * 16}.git/hooks/x": b""}, "does not belong"),
    "other table": (lambda files: files | {"rows/django_session.0.jsonl": b""}, "does not belong"),
    "twice": (lambda files: packed(files, member("secret-key")), "does not belong"),
    "link": (
        lambda files: packed(files, member(f"{TRIAL}/x", type=tarfile.SYMTYPE, linkname="..")),
        "not a plain file",
    ),
    "huge part": (
        lambda files: gzip.compress(
            gzip.decompress(packed({MANIFEST: files[MANIFEST]}))[:1024]
            + member(RUNS, size=2**32).tobuf()
        ),
        "is over",
    ),
    "bundle": (lambda files: files | {f"mirrors/{'0' * 16}.bundle": b"x"}, "git cannot read"),
    "columns": (lambda files: files | {RUNS: b'["id"]\n[1]\n'}, "other columns"),
    "row": (lambda files: files | {RUNS: files[RUNS] + b"[1]\n"}, "row of dashboard_run"),
    "same rows": (lambda files: files | {RUNS.replace("0", "1"): files[RUNS]}, "refuses a row"),
    "lost table": (lambda files: {k: v for k, v in files.items() if k != RUNS}, "is missing"),
}


@pytest.mark.slow
def test_a_bad_archive_is_refused_by_name_and_changes_nothing(restored, snapshot, perfci_home):
    perfci_home.mkdir(exist_ok=True)
    (perfci_home / "secret-key").write_text("the earlier key")
    before = state_of(perfci_home)

    for name, (harm, message) in HARMS.items():
        with pytest.raises(BadInput, match=r"given\.tar\.gz: ") as refusal:
            restored(harm(snapshot))
        assert message in str(refusal.value), name
        assert state_of(perfci_home) == before, name

    assert not (perfci_home.parent / "outside").exists()
    restored(snapshot)
    assert (perfci_home / "secret-key").read_bytes() == snapshot["secret-key"]


def test_a_database_with_data_is_left_alone(restored, snapshot):
    Token.issue("mine")
    with pytest.raises(BadInput, match="already holds data"):
        restored(snapshot)
    assert [token.name for token in Token.objects.all()] == ["mine"]


@pytest.mark.parametrize("name", [f"{TRIAL}/server.log", "trials/0000/999/1-0-head/server.log"])
def test_files_of_another_history_are_left_alone(restored, snapshot, perfci_home, name):
    (perfci_home / name).parent.mkdir(parents=True)
    (perfci_home / name).write_text("another log")
    before = state_of(perfci_home)
    with pytest.raises(BadInput, match="move trials/ away"):
        restored(snapshot)
    assert state_of(perfci_home) == before


def test_files_move_back_if_the_commit_fails(restored, snapshot, perfci_home, monkeypatch):
    perfci_home.mkdir(exist_ok=True)
    (perfci_home / "secret-key").write_text("the earlier key")
    before = state_of(perfci_home)

    def interrupt():
        assert (perfci_home / TRIAL).exists()
        raise OperationalError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(connection, "commit", interrupt)
        with pytest.raises(OperationalError, match="disk full"):
            restored(snapshot)

    assert state_of(perfci_home) == before


def test_files_stay_if_ctrl_c_comes_after_the_commit(restored, snapshot, perfci_home, monkeypatch):
    def commit_slowly(commit=connection.commit):
        commit()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(connection, "commit", commit_slowly)
        with pytest.raises(KeyboardInterrupt):
            restored(snapshot)
    call_command("migrate", verbosity=0, skip_checks=True)

    assert Run.objects.get(pk=4).trials.get(round=0, arm="head").files()


def test_it_stops_before_it_fills_the_disk(restored, snapshot, perfci_home, monkeypatch):
    monkeypatch.setattr(staging, "MIN_FREE_BYTES", 2**62)
    with pytest.raises(PerfciError, match="has no room"):
        restored(snapshot)
    assert state_of(perfci_home) == ({}, 0, 0)


def members_of(data):
    _, members = archive.read_archive(io.BytesIO(data))
    return {each.name: each.read(2**22) for each in members}


names = st.from_regex(r"[a-z]{1,100}/[\w.-]{1,25}", fullmatch=True)
sizes = st.sampled_from([0, 1, 511, 512, 513, 2**20 + 1])


@settings(max_examples=25)
@given(st.dictionaries(names, sizes.map(lambda size: b"\1" * size), max_size=4))
def test_an_archive_reads_back_and_tar_reads_it_too(snapshot, files):
    manifest = archive.Manifest.model_validate_json(snapshot[MANIFEST])
    with archive.Writer(file := io.BytesIO(), manifest) as writer:
        for name, data in files.items():
            writer.add(name, io.BytesIO(data))
    assert members_of(file.getvalue()) == files
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as tar:
        assert tar.getnames() == [MANIFEST, *files]


@given(st.data())
def test_no_damage_to_an_archive_goes_unnoticed(snapshot, data):
    files = {"secret-key": b"a key", RUNS: snapshot[RUNS][:900]}
    whole = packed({MANIFEST: snapshot[MANIFEST], **files})
    at = data.draw(st.integers(0, len(whole) - 1))
    harmed = whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + data.draw(sizes) :]
    with or_refused("backup"):
        assert members_of(harmed) == files


@given(st.data())
def test_any_header_gives_members_or_a_refusal(snapshot, data):
    plain = bytearray(gzip.decompress(packed({MANIFEST: snapshot[MANIFEST], "secret-key": b"k"})))
    start = data.draw(st.sampled_from([0, 1024]))
    field, written = (
        data.draw(st.sampled_from([0, 100, 124, 136, 156, 345])),
        data.draw(st.binary()),
    )
    plain[start + field : start + field + len(written[:12])] = written[:12]
    # With a checksum that fits, as one made on purpose has.
    checksum = tarfile.calc_chksums(plain[start : start + 512])[0]
    plain[start + 148 : start + 156] = b"%06o\0 " % checksum
    with or_refused("backup"):
        assert len(members_of(gzip.compress(plain))) <= 1


@pytest.mark.django_db
@pytest.mark.parametrize("model", [Run, Token])
def test_any_rows_are_loaded_or_refused(snapshot, model):
    lines = snapshot[f"rows/{model._meta.db_table}.0.jsonl"].decode().splitlines()[:2]
    row = json.loads(lines[1])
    flat = [{} if isinstance(value, dict) else value for value in row]
    harmed = damaged_value(flat).map(lambda row: f"{lines[0]}\n{json.dumps(row)}".encode())

    @given(harmed | any_bytes("\n".join(lines)))
    def load(part):
        with or_refused(model._meta.db_table), transaction.atomic():
            rows.load_part(model, part)
            assert len(list(model.objects.all())) == len(part.splitlines()) - 1
            transaction.set_rollback(True)

    load()
