import subprocess

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from dashboard.bootstrap import needs_migrating
from perfci.errors import BadInput
from tests.support.deployment import bare_environment
from tests.support.service import PERFCI, postgres_server


@pytest.mark.slow
def test_several_hosts_may_start_on_an_empty_database_at_once(tmp_path):
    with postgres_server() as url:
        hosts = [
            subprocess.Popen(
                [PERFCI, "token", "create", name],
                env=bare_environment(PERFCI_HOME=tmp_path / name, PERFCI_DATABASE_URL=url),
            )
            for name in "abc"
        ]
        assert [host.wait() for host in hosts] == [0, 0, 0]


def test_a_database_of_a_newer_version_is_refused(db):
    assert not needs_migrating()
    MigrationRecorder(connection).record_applied("dashboard", "9999_later")
    with pytest.raises(BadInput, match=r"newer perfci \(migration 9999_later\). Upgrade"):
        needs_migrating()
