"""Hold a launch to its number of instances, where one server hides them from perfci."""

import time
from typing import TYPE_CHECKING

from perfci.wire.failures import Stage
from workers.servers.kinds import KINDS
from workers.workspace.workspace import Workspace

if TYPE_CHECKING:
    from workers.runner.launch import Running

# Llumnix opens its port before it has registered every instance, and Ray forwards its log late.
REGISTERING_TIMEOUT_S = 60
NOT_CHECKED = (
    "The server's log does not say how many instances serve, so that was not checked. "
    "Leave its log level at INFO."
)


def wait_for_every_instance(running: "Running", workspace: Workspace) -> None:
    deadline = time.monotonic() + REGISTERING_TIMEOUT_S
    wanted = running.setting.scenario.instances
    while (serving := _serving(running)) is not None and serving < wanted:
        running.fail_if_exited("launch")
        if time.monotonic() > deadline:
            check_instances(running, "launch")
        workspace.cancelled.wait(0.5)
        workspace.stop_if_cancelled()


def check_instances(running: "Running", stage: Stage) -> None:
    serving, wanted = _serving(running), running.setting.scenario.instances
    if serving is None:
        running.notes.append(NOT_CHECKED)
    elif serving < wanted:
        reason = (
            f"only {serving} of {wanted} instances serve. The log says what became of the others; "
            'if they do not fit, lower "instances".'
        )
        raise running.failure(stage, reason)


def _serving(running: "Running") -> int | None:
    setting = running.setting.engine or running.setting
    count_in = KINDS[setting.target.kind].instances_serving
    return count_in(running.sites[0].log()) if count_in else setting.scenario.instances
