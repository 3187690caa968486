import pytest

from perfci.errors import PerfciError
from tests.support.packages import write_wheel
from tests.support.remotes import serving
from workers.standalone import outages
from workers.standalone.preparing import prepare_commits
from workers.standalone.runner import Standalone

SUITE = """
[targets.mine]
kind = "command"
command = "serve"
install = ["tool", "--index-url URL"]
env.UV_HTTP_RETRIES = "0"

[scenarios.chat]
subject = "mine"
"""


@pytest.fixture
def prepare_after(tmp_path, monkeypatch):
    """Prepare against an index that fails so many requests, and then works."""
    monkeypatch.setattr(outages, "FIRST_PAUSE_S", 0.01)
    wheel = write_wheel(tmp_path, "tool", "1.0", {"tool.py": ""})

    def prepare(failures):
        statuses = [503] * failures

        def answer(path):
            page = f'<a href="/{wheel.name}">{wheel.name}</a>'.encode()
            body = wheel.read_bytes() if path.endswith(".whl") else page
            return statuses.pop() if statuses else 200, body, {"Content-Type": "text/html"}

        with serving(answer) as url:
            (tmp_path / "perfci.toml").write_text(SUITE.replace("URL", url))
            prepare_commits(Standalone(tmp_path / "perfci.toml", [], "none"), [])

    return prepare


def test_prepare_outlasts_a_short_outage(prepare_after, perfci_home):
    prepare_after(failures=2)
    assert list(perfci_home.glob("environments/layer-*/lib/*/site-packages/tool.py"))


def test_prepare_names_an_outage_that_lasts(prepare_after, monkeypatch):
    monkeypatch.setattr(outages, "RETRY_FOR_S", 0.1)
    with pytest.raises(PerfciError, match=r"out of reach.*index 127\.0\.0\.1"):
        prepare_after(failures=1000)
