"""A server that prints every secret that it was given leaves none in what is kept."""

import gzip

import pytest

from perfci.wire.masking import Secrets
from tests.support.plans import TOY_SUITE, plan_for, speeds
from workers import failures
from workers.placement.local import LocalPlacement
from workers.runner import profiles
from workers.runner.round_loop import Order
from workers.runner.rounds import run_rounds

SUITE = (
    TOY_SUITE.replace("rounds = 2", "rounds = 1")
    .replace('{port}"\n', '{port} speed.json --api-key hush-flag"\n')
    .replace('ready = "/health"', 'env = { DB_PASSWORD = "hush-env", DB = "x://me:hush-url@db" }')
)
BLURT = "import os, sys; said = f'{dict(os.environ)} {sys.argv} hush-url'; print(said)\n"


@pytest.fixture
def kept(toy_repository, monkeypatch):
    """The result, and all that a run gives out, as text."""
    monkeypatch.setenv("HF_TOKEN", "hush-host")
    monkeypatch.setattr(profiles, "MIN_SAMPLING_S", 0)
    server = (toy_repository.path / "server.py").read_text().replace('"planted failure"', "said")

    def run(text=SUITE, then="", kind="track", **settings):
        files = {**speeds(**settings), "server.py": BLURT + then + server}
        plan, parts = plan_for(toy_repository, toy_repository.commit(files=files), text, kind), []

        def on_trial(trial, paths):
            parts.extend(
                gzip.decompress(p.read_bytes()) for p in paths.values() if p.suffix == ".gz"
            )
            parts.append(paths["server.log"].read_text())

        (result,) = run_rounds([Order(plan, on_trial)], LocalPlacement(()))
        return result, f"{parts} {result.model_dump_json()}"

    return run


@pytest.mark.parametrize("kind", ["track", "profile"])
@pytest.mark.slow
def test_logs_commands_errors_and_profiles_hold_none(kept, kind):
    result, text = kept(kind=kind, fail_every=4)

    assert (result.state, result.trials[0].failed) == ("done", 1)
    assert "hush" not in text
    assert "'HF_TOKEN': '***'" in text.replace("\\", "")


@pytest.mark.parametrize(
    ("stage", "options"),
    [
        ("build", {"text": SUITE.replace("env =", 'build = "{python} server.py"\nenv =')}),
        ("launch", {"then": "raise ValueError(os.environ['HF_TOKEN'])\n"}),
        ("measure", {"fail_every": 1}),
    ],
)
def test_nor_does_a_failure(kept, stage, options):
    result, text = kept(**options)

    assert result.failure.stage == stage
    assert "hush" not in text
    assert "***" in result.failure.log_tail


def test_cutting_a_long_log_leaves_no_half_of_one(tmp_path):
    secrets, half = Secrets(), failures.MAX_LOG_BYTES // 2
    secrets.learn([], {"HF_TOKEN": "hush-hush-hush"})
    (tmp_path / "log").write_text(
        "hush-hush-hush".join(["." * (half - 7), "...", "." * (half - 7)])
    )

    assert b"hush" not in failures.clipped_log(tmp_path / "log", secrets)
