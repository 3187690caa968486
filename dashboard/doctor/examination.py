"""Which checks a host gets."""

import os
from collections.abc import Iterator
from pathlib import Path

from dashboard.doctor.host import check_as_a_worker, check_host
from dashboard.doctor.joining import check_joining
from perfci.errors import BadInput
from perfci.suite.model import Suite
from perfci.suite.reader import read_suite
from perfci.system.checks import HostCheck


def examine(suite_path: Path | None, mail_to: str | None, to_slack: bool) -> Iterator[HostCheck]:
    is_worker_host = bool(os.environ.get("PERFCI_SERVICE_URL") or os.environ.get("PERFCI_TOKEN"))
    if is_worker_host and (mail_to or to_slack):
        raise BadInput(
            "a worker's host sends no messages. Run this on the service's host, with "
            "PERFCI_SERVICE_URL and PERFCI_TOKEN unset."
        )
    yield from check_host()
    projects: dict[str, Suite] = {}
    if is_worker_host:
        yield from check_joining()
    else:
        # This is imported late, since a worker's host has no use for Django.
        from dashboard.doctor.service import check_service, project_suites

        for check in check_service(mail_to, to_slack):
            yield check
            if (check.name, check.state) == ("database", "ok"):
                projects = project_suites()
    given = None
    if suite_path is None:
        yield HostCheck(
            "suite", "off", "there is no perfci.toml here. Name one to check its needs."
        )
    else:
        try:
            given = read_suite(suite_path)
        except BadInput as error:
            yield HostCheck("suite", "failed", str(error))
        else:
            yield HostCheck("suite", "ok", f"{suite_path} is valid.")
    yield from check_as_a_worker(given, projects)
