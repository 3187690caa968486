import json
import shutil

import pytest

from perfci.system.processes import free_port
from tests.support.deployment import bare_environment
from tests.support.nvml import with_simulated_nvml
from tests.support.smtp import Inbox


@pytest.fixture
def doctor(perfci, perfci_home):
    def run(*options, **settings):
        env = bare_environment(PERFCI_HOME=perfci_home, **settings)
        done = perfci("doctor", "--json", *options, env=env)
        checks = json.loads(done.stdout)["checks"]
        assert done.returncode == (2 if any(each["state"] == "failed" for each in checks) else 0)
        return {each["name"]: f"{each['state']} {each['detail']}" for each in checks}

    return run


@pytest.mark.slow
def test_with_nothing_set_up_nothing_fails_and_no_database_is_made(doctor, perfci_home):
    said = doctor()
    assert {"git", "gpus", "ptrace", "sandbox", "disk", "broker", "mail", "github"} <= said.keys()
    assert [line for line in said.values() if line.startswith("failed")] == []
    assert said["database"].startswith("off")
    assert not list(perfci_home.glob("*.sqlite3"))


@pytest.mark.slow
def test_it_names_all_that_is_broken_at_once_and_shows_no_password(doctor, tmp_path):
    said = doctor(
        PATH=tmp_path,
        PERFCI_DATABASE_URL=f"postgresql://me:hidden@127.0.0.1:{free_port()}/perfci",
        PERFCI_BROKER_URL=f"redis://:hidden@127.0.0.1:{free_port()}/0",
        PERFCI_EMAIL_URL=f"smtp://me:hidden@127.0.0.1:{free_port()}",
        PERFCI_SECRET_KEY="hidden",
    )
    remedies = {
        "git": "Install",
        "database": "PERFCI_DATABASE_URL",
        "broker": "PERFCI_BROKER_URL",
        "mail": "PERFCI_EMAIL_URL",
        "settings": "openssl rand",
    }
    for name, remedy in remedies.items():
        assert said[name].startswith("failed")
        assert remedy in said[name]
    assert "Install the package bubblewrap" in said["sandbox"]
    assert "hidden" not in str(said)


@pytest.mark.slow
def test_a_setting_that_cannot_be_read_leaves_the_hosts_checks(doctor):
    said = doctor(PERFCI_LEASE_S="soon", PERFCI_SANDBOX="some")
    assert said["settings"].startswith("failed PERFCI_LEASE_S")
    assert said["sandbox"].startswith("failed PERFCI_SANDBOX")
    assert said["git"].startswith("ok")


@pytest.mark.slow
def test_it_sends_only_when_asked(doctor):
    # Nothing listens there, so a message to Slack could only fail.
    slack_url = f"http://127.0.0.1:{free_port()}/hook"
    with Inbox() as inbox:
        settings = {"PERFCI_EMAIL_URL": inbox.url, "PERFCI_SLACK_URL": slack_url}
        assert doctor(**settings)["slack"].startswith("ok")
        assert inbox.recipients == []

        said = doctor("--mail-to", "me@example.org", "--slack", **settings)

        assert said["slack"].startswith("failed")
        assert inbox.recipients == ["me@example.org"]


@pytest.mark.slow
def test_a_workers_host_reports_its_gpus_and_keeps_no_state_of_a_service(
    doctor, tmp_path, perfci_home
):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, for a stand-in of NVML")
    with_simulated_nvml(tmp_path, tmp_path)

    said = doctor(
        PERFCI_SERVICE_URL=f"http://127.0.0.1:{free_port()}",
        LD_LIBRARY_PATH=tmp_path,
        SIMULATED_NVML=tmp_path,
        PERFCI_LOG_FORMAT="xml",
    )

    assert said["gpus"].startswith("ok 2 x ")
    assert said["driver"].startswith("warning current vLLM is built for CUDA 13")
    assert said["settings"].startswith("failed PERFCI_LOG_FORMAT")
    assert said["service"].startswith("failed cannot reach")
    assert not {"perfci.sqlite3", "secret-key"} & {each.name for each in perfci_home.iterdir()}


@pytest.mark.slow
def test_it_checks_what_a_given_suite_needs(doctor, tmp_path):
    suite = tmp_path / "perfci.toml"
    suite.write_text(
        '[targets.engine]\nkind = "vllm"\ninterpreter = "/nowhere/python"\n'
        '[scenarios.chat]\nsubject = "engine"\nmodel = "org/model"\n'
    )
    said = doctor(suite)
    assert said["suite"].startswith("ok")
    assert said["python"].startswith("failed the interpreter /nowhere/python")
