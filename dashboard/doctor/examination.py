"""Which checks a host gets."""

import os
from collections.abc import Iterator

from dashboard.doctor.host import check_host
from dashboard.doctor.joining import check_joining
from perfci.errors import BadInput
from perfci.system.checks import Check


def examine(mail_to: str | None, to_slack: bool) -> Iterator[Check]:
    is_worker_host = bool(os.environ.get("PERFCI_SERVICE_URL") or os.environ.get("PERFCI_TOKEN"))
    if is_worker_host and (mail_to or to_slack):
        raise BadInput(
            "a worker's host sends no messages. Run this on the service's host, with "
            "PERFCI_SERVICE_URL and PERFCI_TOKEN unset."
        )
    yield from check_host()
    if is_worker_host:
        yield from check_joining()
    else:
        # Not before: a worker's host has no use for Django.
        from dashboard.doctor.service import check_service

        yield from check_service(mail_to, to_slack)
