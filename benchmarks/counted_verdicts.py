"""What a counted verdict costs, through the commands that users run.

Usage: python -m benchmarks.counted_verdicts search [PERCENT] | verdict

"search" bisects 64 commits of a light engine, one of which adds PERCENT of work (default 20), and
prints its launches. "verdict" times a comparison of real vLLM, with its cause, on a quiet host: run
tests/engines/setup.sh first, and this in a network namespace.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.engines import ENGINES, MODEL
from tests.support.repositories import Repository

ENGINE = Path(__file__).resolve().parents[1] / "fixtures" / "planted_faults" / "steady_engine.py"
COMMITS, CULPRIT = 64, 41
# The light engine takes about this many turns of an empty loop for each token.
LOOP_TURNS_PER_TOKEN = 510
SUITE = """
[project]
name = "counted"
repo = "repository"
[targets.server]
kind = "command"
{target}
[scenarios.chat]
subject = "server"
device = "simulated"
{model}
watch = ["instructions_per_token", "gap_instructions"]
workload = {{ concurrency = 12, requests = 24, output_tokens = 48 }}
"""


def perfci(*arguments: object) -> dict:
    argv = [Path(sys.executable).with_name("perfci"), *map(str, arguments), "--json"]
    return json.loads(
        subprocess.run(argv, stdout=subprocess.PIPE, timeout=3600, check=False).stdout
    )


def search(folder: Path, added_pct: float) -> bool:
    repository, source = Repository(folder / "repository"), ENGINE.read_text()
    turns = round(LOOP_TURNS_PER_TOKEN * added_pct / 100)
    loop = f"def chunk(event):\n    for _ in range({turns}):\n        pass\n"
    slow = source.replace("def chunk(event):\n", loop)
    shas = [
        repository.commit(files={"engine.py": f"{slow if n >= CULPRIT else source}# {n}\n"})
        for n in range(COMMITS + 1)
    ]
    target = 'command = "{python} engine.py {port}"'
    (folder / "perfci.toml").write_text(SUITE.format(target=target, model=""))
    found = perfci("bisect", folder, "--good", shas[0], "--bad", shas[-1])
    is_right = [each["culprit"] for each in found["findings"]] == [shas[CULPRIT]]
    print(f"culprit found: {is_right}, in {found['trials']} launches (target: 8)")
    return is_right and found["trials"] <= 8


def verdict(folder: Path) -> bool:
    repository = Repository(folder / "repository")
    line = 'exec "$1" -m vllm.entrypoints.cli.main serve "$2" --host 127.0.0.1 --port "$3"'
    base, head = (
        repository.commit(files={"serve.sh": f"{line} --max-model-len 512 {flag}\n"})
        for flag in ("", "--no-async-scheduling")
    )
    target = (
        f'interpreter = "{ENGINES}/current"\ncommand = "sh serve.sh {{python}} {{model}} {{port}}"'
    )
    (folder / "perfci.toml").write_text(SUITE.format(target=target, model=f'model = "{MODEL}"'))
    began = time.monotonic()
    (found,) = perfci("compare", folder, "--base", base, "--head", head)["scenarios"]
    took_s = time.monotonic() - began
    kinds = [cause["kind"] for cause in found["causes"]]
    print(f"{found['outcome']}, with causes {kinds}, in {took_s:.0f} s (target: 90 s)")
    return found["outcome"] == "regressed" and bool(kinds) and took_s <= 90


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["search", *size]:
                sys.exit(not search(Path(scratch), float(size[0]) if size else 20))
            case ["verdict"]:
                sys.exit(not verdict(Path(scratch)))
            case _:
                sys.exit(__doc__)
