"""`perfci prepare --package`, and then the search with no index and no project."""

import json
from pathlib import Path

from tests.support.packages import write_wheel
from tests.support.remotes import serving

SERVER = Path(__file__).parents[1] / "support" / "toy_server.py"
# As LiteLLM's proxy does, it moves one of its own installed files as it starts.
START = f"""
import pathlib, runpy, sys
here = pathlib.Path(__file__).parent
sys.argv.append(str((here / "pace.json").rename(here / "moved.json")))
runpy.run_path({str(SERVER)!r}, run_name="__main__")
"""
SUITE = """
[targets.mine]
kind = "command"
command = "{python} -m pace {port}"
install = ["pace", "--index-url INDEX"]
env = { UV_HTTP_RETRIES = "0" }

[scenarios.chat]
subject = "mine"
gpus_per_instance = 0
min_effect_pct = 25
watch = ["tpot_p50_ms"]
workload = { concurrency = 2, requests = 2, warmup_requests = 0, output_tokens = 8 }
"""


def test_prepared_releases_are_searched_against_the_good_one(perfci, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    for version, tpot_ms in (("1.0", 5), ("1.1", 80)):
        files = {"pace.py": START, "pace.json": json.dumps({"tpot_ms": tpot_ms})}
        write_wheel(wheels, "pace", version, files)

    def index(path):
        if path.endswith(".whl"):
            return 200, (wheels / Path(path).name).read_bytes(), {}
        links = "".join(f'<a href="/{each.name}">{each.name}</a>' for each in wheels.iterdir())
        return 200, links.encode(), {"Content-Type": "text/html", "Cache-Control": "no-store"}

    search = (tmp_path / "perfci.toml", "--package", "pace", "--good", "1.0", "--bad", "1.1")
    with serving(index) as url:
        (tmp_path / "perfci.toml").write_text(SUITE.replace("INDEX", url))
        prepared = perfci("prepare", *search)
        assert prepared.returncode == 0, prepared.stderr

    done = perfci("bisect", *search)

    assert done.returncode == 1, done.stderr
    assert "Regressed at pace==1.1" in done.stdout
    assert "reference" not in done.stdout
    assert "not measured" not in done.stdout
    assert "mine with pace==1.0" in done.stderr
