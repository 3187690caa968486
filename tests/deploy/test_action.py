"""The Action's own steps, in a clone as actions/checkout leaves it. GitHub's steps are left out."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.support.clusters import tool
from tests.support.deployment import DEPLOY, bare_environment
from tests.support.slowdown import SUITE, slow_files

ROOT = DEPLOY.parent
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXAMPLE = DEPLOY / "github" / "perfci.yml"
# As under Ubuntu 24.04's AppArmor, no step can make a user namespace, or any other.
WITHOUT_NAMESPACES = [
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all "$@"',
    "sh",
]


def test_actionlint_passes_the_example_and_the_actions_own_steps(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    (tmp_path / "action.yml").write_text((ROOT / "action.yml").read_text())
    (workflows / "example.yml").write_text(EXAMPLE.read_text())
    (workflows / "local.yml").write_text(EXAMPLE.read_text().replace("your-org/perfci@main", "./"))
    # actionlint reads no steps of an action, so it is given them as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))

    done = subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")


def check_out(origin, workspace):
    workspace.mkdir()
    for words in (
        "init --quiet",
        f"remote add origin file://{origin}",
        "fetch --quiet --no-tags --depth=1 origin +refs/pull/7/merge:refs/remotes/pull/7/merge",
        "checkout --quiet --force refs/remotes/pull/7/merge",
    ):
        subprocess.run(["git", *words.split()], cwd=workspace, check=True)


def run_steps(workspace, temp):
    """Return the last step's exit status."""
    values = {f"inputs.{name}": each["default"] for name, each in ACTION["inputs"].items()}
    values |= {"inputs.base": "main", "steps.python.outputs.python-path": sys.executable}
    output, summary = temp / "output", temp / "summary.md"
    runner = {"RUNNER_TEMP": temp, "GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary}
    steps = [step for step in ACTION["runs"]["steps"] if "run" in step and "if" not in step]
    for step in steps:
        env = {
            name: re.sub(r"\$\{\{ (\S+) }}", lambda match: values[match[1]], text)
            for name, text in step.get("env", {}).items()
        }
        output.write_text("")
        status = subprocess.run(
            [*WITHOUT_NAMESPACES, "bash", "--noprofile", "--norc", "-eo", "pipefail"],
            input=f"{{\n{step['run']}\n}} </dev/null",
            text=True,
            cwd=workspace,
            env=bare_environment(**runner, **env, GITHUB_ACTION_PATH=ROOT),
        ).returncode
        assert status == 0 or step is steps[-1], step["name"]
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            values[f"steps.{step['id']}.outputs.{name}"] = value
    return status


@pytest.mark.slow
def test_a_slow_pull_request_fails_with_a_summary_and_a_report(toy_repository, tmp_path):
    if subprocess.run([*WITHOUT_NAMESPACES, "true"]).returncode:
        pytest.skip("needs a user namespace, within which to forbid others")
    suite = SUITE.replace('repo = "repo"', f'repo = "file://{toy_repository.path}"')
    toy_repository.commit("Serve", {"speed.json": '{"tpot_ms": 15}', "perfci.toml": suite})
    toy_repository.git("switch", "-qc", "change")
    toy_repository.commit("Audit every token", slow_files(toy_repository))
    toy_repository.git("switch", "-q", "main")
    base = toy_repository.commit("Say more", {"README": "More."})
    toy_repository.git("switch", "-q", "--detach")
    toy_repository.git("merge", "-q", "--no-edit", "change")
    toy_repository.git("update-ref", "refs/pull/7/merge", "HEAD")
    toy_repository.git("switch", "-q", "main")
    check_out(toy_repository.path, tmp_path / "workspace")
    # The branch moves on while the job waits for a runner.
    toy_repository.commit("Say less", {"README": "Less."})
    temp = tmp_path / "temp"
    temp.mkdir()

    status = run_steps(tmp_path / "workspace", temp)

    summary, report = (temp / "summary.md").read_text(), temp / "perfci" / "report"
    assert status == 1
    assert f"--base {base}" in summary
    assert "Regressed: median TPOT" in summary
    assert "audit_every_token" in (report / "report.html").read_text()
    assert json.loads((report / "result.json").read_text())["outcome"] == "regressed"
