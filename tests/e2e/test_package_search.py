"""`perfci bisect` over a package's releases, and over a commit that moves several pins."""

import json

import pytest

from tests.support.packages import write_wheel
from tests.support.plans import TOY_SUITE

SUITE = TOY_SUITE.replace('reference = "plain"', "").replace(
    'command = "{python} server.py {port}"',
    """command = "{python} start.py {port}"
install = ["-r requirements.txt", "--no-index", "--find-links INDEX"]""",
)
# The server takes its speed from a file of the installed release.
START = """
import pathlib, runpy, sys, pace
sys.argv.append(str(pathlib.Path(pace.__file__).with_suffix(".json")))
runpy.run_path("server.py", run_name="__main__")
"""


@pytest.fixture
def bisect(perfci, tmp_path):
    (index := tmp_path / "index").mkdir()
    for version, tpot_ms in (("1.0", 5), ("1.1", 5), ("1.2", 40), ("1.10", 40)):
        files = {"pace.py": "", "pace.json": json.dumps({"tpot_ms": tpot_ms})}
        write_wheel(index, "pace", version, files)
        write_wheel(index, "bystander", version, {})
    (tmp_path / "perfci.toml").write_text(SUITE.replace("INDEX", str(index)))

    def finding(*args):
        done = perfci("bisect", tmp_path / "perfci.toml", "--json", *args)
        assert done.returncode == 1, done.stderr
        (found,) = json.loads(done.stdout)["findings"]
        return found

    return finding


def test_the_first_slow_release_is_the_culprit(bisect, toy_repository):
    toy_repository.commit(files={"start.py": START, "requirements.txt": "pace"})
    assert bisect("--package", "pace", "--good", "1.0", "--bad", "1.10")["culprit"] == "pace==1.2"


def test_of_a_commits_pins_the_guilty_one_is_named(bisect, toy_repository):
    before = {"start.py": START, "requirements.txt": "bystander==1.0\npace==1.1"}
    good = toy_repository.commit(files=before)
    bad = toy_repository.commit(files={"requirements.txt": "bystander==1.10\npace==1.2"})
    finding = bisect("--good", good, "--bad", bad)
    assert (finding["culprit"], finding["package"]) == (bad, "pace==1.2")
