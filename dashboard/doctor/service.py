"""The service's own settings and database, which are read and never changed."""

from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core import checks
from django.db import connection

from dashboard.bootstrap import (
    explaining_database_errors,
    needs_migrating,
    read_settings,
    refuse_stale_database,
)
from dashboard.config.checks import TAG, in_words
from perfci.errors import PerfciError
from perfci.suite.model import Suite
from perfci.system.checks import CheckOutcome, HostCheck, run_checks


def check_service(mail_to: str | None, to_slack: bool) -> Iterator[HostCheck]:
    try:
        read_settings()
    except (PerfciError, OSError) as error:
        yield HostCheck("settings", "failed", f"{error} The other checks wait for that.")
        return
    unsafe = checks.run_checks(tags=[TAG])
    for message in unsafe:
        yield HostCheck(
            "settings", "failed" if message.is_serious() else "warning", in_words(message)
        )
    if not unsafe:
        yield HostCheck("settings", "ok", "they are valid, and safe on any address.")

    [database] = run_checks({"database": _database})
    yield database
    # Models can be imported only now.
    from dashboard.doctor.channels import check_github, check_messages

    if database.state == "ok":
        yield from run_checks(
            {"accounts": _accounts, "repositories": _repositories, "outbox": _outbox}
        )
    yield from check_messages(mail_to, to_slack)
    yield from check_github(has_database=database.state == "ok")


def project_suites() -> dict[str, Suite]:
    from dashboard.models import Project

    return {project.name: project.suite for project in Project.objects.order_by("name")}


def _database() -> CheckOutcome:
    name = connection.settings_dict["NAME"]
    with explaining_database_errors():
        refuse_stale_database()
    if connection.vendor == "sqlite" and not Path(name).exists():
        if not Path(name).parent.is_dir():
            return "failed", f"{name} has no folder. Create it, or correct PERFCI_DATABASE_URL."
        return "off", f"there is none yet. `perfci up` creates {name}."
    with explaining_database_errors():
        if needs_migrating():
            return "warning", f"{name} answers, and is not migrated yet. `perfci up` does that."
    return "ok", f"{connection.display_name}, {name}."


def _accounts() -> CheckOutcome:
    from dashboard.models import User

    if count := User.objects.count():
        return "ok", f"{count}, so private pages need a sign-in."
    return "warning", (
        f"there are none, so pages are open on loopback, which a proxy reaches too. Before others "
        f"use {settings.PUBLIC_URL}, run `perfci user add NAME`."
    )


def _outbox() -> CheckOutcome:
    from dashboard.models import Outbox
    from dashboard.summaries.problems import undeliverable_mail

    for problem in undeliverable_mail():
        return "failed", f"{problem.headline}. {problem.detail}"
    if stuck := Outbox.stuck().order_by("id").first():
        return "warning", f"a message is stuck: {stuck.last_error}"
    return "ok", "no message is stuck."


def _repositories() -> CheckOutcome:
    from dashboard.models import Project

    if failing := [each for each in Project.objects.order_by("name") if each.fails_to_poll]:
        return "failed", " ".join(f"{each.name}: {each.poll_error}" for each in failing)
    if count := Project.objects.count():
        return "ok", f"{count}, and none failed its last poll."
    return "off", "there is no project. Run `perfci init`, then `perfci project add perfci.toml`."
