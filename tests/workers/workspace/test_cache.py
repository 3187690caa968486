import os
import threading
from contextlib import ExitStack

import pytest

from perfci.errors import Cancelled
from workers.workspace.cache import Store


def fill(folder):
    (folder / "data").write_bytes(bytes(100))


def test_an_entry_is_built_once_and_a_failed_build_starts_again_from_nothing(tmp_path):
    def break_off(folder):
        (folder / "half").touch()
        raise RuntimeError

    with ExitStack() as held:
        store = Store(tmp_path, held)
        with pytest.raises(RuntimeError):
            store.entry("a", break_off)
        store.entry("a", fill)
        assert [path.name for path in store.entry("a", break_off).iterdir()] == ["data"]


def test_waiting_for_anothers_build_ends_when_the_run_is_cancelled(tmp_path):
    cancelled = threading.Event()
    cancelled.set()
    with ExitStack() as held, pytest.raises(Cancelled):
        Store(tmp_path, held).entry(
            "a", lambda _: Store(tmp_path, held, cancelled).entry("a", fill)
        )


def test_pruning_takes_the_least_recently_used_but_none_in_use(tmp_path):
    with ExitStack() as held:
        for name in ("oldest", "old", "new"):
            Store(tmp_path, held).entry(name, fill)
        Store(tmp_path, held).hold("unfinished").mkdir()
    with ExitStack() as held:
        store = Store(tmp_path, held)
        store.hold("oldest")
        for used_at, name in enumerate(("oldest", "old", "new"), start=1):
            os.utime(tmp_path / f"{name}.size", (used_at, used_at))
        assert store.prune(max_bytes=200) == ["old"]
    assert {path.stem for path in tmp_path.iterdir()} == {"oldest", "new"}
