"""The Ray actor that holds one instance's GPUs, and may act as its host's site."""

import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray

from perfci.errors import PerfciError
from perfci.system.processes import reap_leftovers
from perfci.wire.results import Plan, Testbed
from workers.environments.locks import KnownLocks, LocalLocks
from workers.failures import StageFailed
from workers.placement.local import LocalPlacement, locked_gpus
from workers.placement.site import Site
from workers.probes.gpus import find_gpus, gpu_named
from workers.servers.arms import prepare
from workers.workspace.workspace import open_workspace


def node_testbed() -> Testbed:
    # Use all the GPUs, though Ray hides them from a task that holds none.
    return LocalPlacement(list(find_gpus())).testbed


class Agent:
    """When Ray ends this process, for whatever reason, its servers end with it."""

    def __init__(self) -> None:
        self._held = ExitStack()

    def node_and_gpus(self) -> tuple[str, tuple[str, ...]]:
        node = ray.get_runtime_context().get_node_id()
        # Ray hands back whatever its node's CUDA_VISIBLE_DEVICES held.
        names = [str(name) for name in ray.get_gpu_ids()]
        return node, tuple(gpu.cuda_name if (gpu := gpu_named(name)) else name for name in names)

    def open_site(
        self, plan: Plan, locks: dict[str, str], gpus: tuple[str, ...], temp: Path, sandbox: bool
    ) -> StageFailed | None:
        """Errors are returned, so that Ray does not wrap them in its own."""
        try:
            reap_leftovers()
            workspace = self._held.enter_context(
                open_workspace(
                    trusted=plan.trusted, cancelled=threading.Event(), temp=temp, sandbox=sandbox
                )
            )
            prepared = prepare(plan, workspace, KnownLocks(LocalLocks(), locks), print)
        except StageFailed as error:
            return error
        except (PerfciError, OSError) as error:
            return StageFailed("worker", str(error))
        # A worker outside the cluster may share this host.
        self._held.enter_context(locked_gpus(gpus, len(gpus), lambda: time.sleep(1)))
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self._site = Site(prepared, gpus, address)
        return None

    def on_site(self, method: str, *args: Any) -> Any:
        return getattr(self._site, method)(*args)

    def close(self) -> None:
        self._held.close()
