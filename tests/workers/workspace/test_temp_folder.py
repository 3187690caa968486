import subprocess
import sys

from workers.workspace import temp_folder as module
from workers.workspace.temp_folder import temp_folder

KILLED_IN_A_RUN = """
import os, pathlib, sys
from workers.workspace import temp_folder
temp_folder.ROOT = pathlib.Path(sys.argv[1])
with temp_folder.temp_folder():
    os._exit(0)
"""


def test_the_next_run_removes_a_killed_runs_folder_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "ROOT", tmp_path)
    users = tmp_path / "perfci-results"
    users.mkdir()
    with temp_folder() as living:
        subprocess.run([sys.executable, "-c", KILLED_IN_A_RUN, tmp_path], check=True)
        assert len(list(tmp_path.iterdir())) == 3

        with temp_folder() as latest:
            assert set(tmp_path.iterdir()) == {users, living, latest}

    assert list(tmp_path.iterdir()) == [users]
