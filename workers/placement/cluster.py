"""A Ray cluster: a placement group holds the GPUs, and an actor on each host runs its part."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from perfci.errors import BadInput
from perfci.system.logs import announce
from perfci.wire.results import Testbed
from workers.failures import StageFailed, during
from workers.placement.agent import Agent, node_testbed
from workers.placement.base import Share, gpus_per_instance
from workers.placement.site import Site
from workers.servers.arms import Prepared
from workers.workspace.env_vars import NO_USAGE_REPORTS

CONNECT_TIMEOUT_S = 10
SURVEY_TIMEOUT_S = 300
POLL_S = 0.5
CLOSE_TIMEOUT_S = 10
# A cloud takes some minutes to start a node with GPUs.
AUTOSCALER_TIMEOUT_S = 15 * 60
# Ray does not tell how far its autoscaler may go, so a run of up to this size may ask it.
EXPECTED_MAX_GPUS = 64
EXPECT_GROWTH_AFTER_S = 3600


class ClusterPlacement:
    """This host must be a node of the cluster, and every node must have perfci installed."""

    def __init__(self, address: str) -> None:
        _connect(address)
        if not _gpu_nodes():
            _wait_for_a_gpu_node(address)
        self._surveyed = set(_gpu_nodes())
        self.testbed = _common_testbed(self._surveyed)
        self._expect_growth()

    def occupations(self) -> list[str]:
        """Ray chooses the GPUs, so whether they are free shows only once a run holds them."""
        return []

    @contextmanager
    def reserve(self, prepared: Prepared, wait: Callable[[], None]) -> Iterator[list[Share]]:
        scenario = prepared.plan.scenario
        each = gpus_per_instance(scenario, len(self.gpus))
        with ExitStack() as held:
            # A bundle cannot be empty, so an instance with no GPU asks for a CPU.
            bundle = {"GPU": float(each)} if each else {"CPU": 1.0}
            group = placement_group([bundle] * scenario.instances, strategy="PACK")
            held.callback(remove_placement_group, group)
            self._wait_for(group, scenario.instances, each, wait)
            agents = [_agent_in(group, index, each) for index in range(scenario.instances)]
            held.callback(_close_agents, agents)
            check = prepared.workspace.stop_if_cancelled
            places = [_answer(agent.node_and_gpus.remote(), check) for agent in agents]
            if each:
                self._check_new_nodes({node for node, _ in places})
            yield _shares(prepared, agents, places)

    def _expect_growth(self) -> None:
        self.gpus = tuple(range(max(EXPECTED_MAX_GPUS, sum(_gpu_nodes().values()))))

    def _wait_for(
        self, group: PlacementGroup, instances: int, each: int, wait: Callable[[], None]
    ) -> None:
        """Wait for the placement group. While it is pending, the autoscaler adds nodes for it."""
        deadline = time.monotonic() + AUTOSCALER_TIMEOUT_S
        while not group.wait(POLL_S * 4):
            room = _room_for_instances(each)
            if room >= instances:
                # The nodes are there, and others are using them.
                deadline = time.monotonic() + AUTOSCALER_TIMEOUT_S
            elif time.monotonic() > deadline:
                # For a while this worker leaves such runs to others, and does those that fit.
                self.gpus = tuple(range(max(1, sum(_gpu_nodes().values()))))
                timer = threading.Timer(EXPECT_GROWTH_AFTER_S, self._expect_growth)
                timer.daemon = True
                timer.start()
                raise StageFailed(
                    "placement",
                    f"after {AUTOSCALER_TIMEOUT_S // 60} min the cluster has room for {room} of "
                    f"the {instances} instances, and an instance cannot span hosts. Add nodes, "
                    "raise the autoscaler's max_workers, or lower instances.",
                    cause="no-room",
                )
            wait()

    def _check_new_nodes(self, nodes: set[str]) -> None:
        if new := nodes - self._surveyed:
            with during("placement"):
                _common_testbed(new, {self.testbed})
            self._surveyed |= new


class _RemoteSite:
    def __init__(self, agent: Any, check: Callable[[], None]) -> None:
        self._agent, self._check = agent, check

    def __getattr__(self, method: str) -> Callable[..., Any]:
        # A cancelled run must still be able to end its launch.
        check = (lambda: None) if method == "end" else self._check
        return lambda *args: _answer(self._agent.on_site.remote(method, *args), check)


def _shares(
    prepared: Prepared, agents: list[Any], places: list[tuple[str, tuple[str, ...]]]
) -> list[Share]:
    workspace, nodes = prepared.workspace, [node for node, _ in places]
    leads = {node: agents[nodes.index(node)] for node in nodes}
    opening = [
        lead.open_site.remote(
            prepared.plan,
            prepared.locks,
            tuple(gpu for where, gpus in places if where == node for gpu in gpus),
            workspace.temp,
            workspace.sandbox,
        )
        for node, lead in leads.items()
    ]
    for reference in opening:
        if error := _answer(reference, workspace.stop_if_cancelled):
            raise error
    sites = {
        node: cast(Site, _RemoteSite(lead, workspace.stop_if_cancelled))
        for node, lead in leads.items()
    }
    return [Share(sites[node], gpus) for node, gpus in places]


def _agent_in(group: PlacementGroup, bundle: int, gpus: int) -> Any:
    # No restarts or retries: a trial that silently ran twice is a wrong measurement.
    options = {"num_cpus": 0, "num_gpus": gpus, "max_restarts": 0, "max_task_retries": 0}
    strategy = PlacementGroupSchedulingStrategy(group, bundle)
    return ray.remote(Agent).options(**options, scheduling_strategy=strategy).remote()


def _answer(reference: Any, check: Callable[[], None]) -> Any:
    try:
        while not ray.wait([reference], timeout=POLL_S)[0]:
            check()
        return ray.get(reference)
    except RayError as error:
        said = str(error).strip().splitlines()[-1]
        if isinstance(error, RayTaskError):
            raise StageFailed("worker", f"a Ray node failed: {said}") from error
        raise StageFailed("worker", f"a Ray node was lost: {said}", cause="node-lost") from error


def _close_agents(agents: list[Any]) -> None:
    closing = [agent.close.remote() for agent in agents]
    ray.wait(closing, num_returns=len(closing), timeout=CLOSE_TIMEOUT_S)
    for agent in agents:
        ray.kill(agent)


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        # Ray itself would go on trying for many minutes.
        socket.create_connection((host, int(port)), CONNECT_TIMEOUT_S).close()
        os.environ.update(NO_USAGE_REPORTS)
        # Ray prints a node's death to standard output, which may be carrying JSON. It has no
        # public switch for that.
        ray._private.worker._worker_logs_enabled = False
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise BadInput(
            f'--ray: cannot join the cluster at "{address}": {error}. Give its head as HOST:PORT, '
            "from one of its nodes."
        ) from error


def _gpu_nodes() -> dict[str, int]:
    alive = (node for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
    return {n["NodeID"]: int(gpus) for n in alive if (gpus := n["Resources"].get("GPU", 0)) >= 1}


def _room_for_instances(gpus_each: int) -> int:
    if not gpus_each:
        return int(ray.cluster_resources().get("CPU", 0))
    return sum(gpus // gpus_each for gpus in _gpu_nodes().values())


def _wait_for_a_gpu_node(address: str) -> None:
    """Ask the autoscaler for a GPU node, since the testbed can be read only on one."""
    announce(f"the cluster at {address} has no GPUs yet, so waiting for its autoscaler")
    group = placement_group([{"GPU": 1.0}])
    try:
        if not group.wait(AUTOSCALER_TIMEOUT_S):
            raise BadInput(
                f"--ray: the cluster at {address} got no GPUs within "
                f"{AUTOSCALER_TIMEOUT_S // 60} min. Start nodes that have some."
            )
    finally:
        remove_placement_group(group)


def _common_testbed(nodes: Set[str], known: Set[Testbed] = frozenset()) -> Testbed:
    survey = ray.remote(num_cpus=0, max_retries=0)(node_testbed)
    on_each_node = (NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes)
    asked = [survey.options(scheduling_strategy=each).remote() for each in on_each_node]
    try:
        testbeds: set[Testbed] = {*known, *ray.get(asked, timeout=SURVEY_TIMEOUT_S)}
    except RayError as error:
        said = str(error).strip().splitlines()[-1]
        raise BadInput(f"--ray: a node cannot run perfci: {said}. Install it there.") from error
    if len(testbeds) > 1:
        names = "; ".join(sorted(each.name for each in testbeds))
        raise BadInput(f"--ray: the nodes differ ({names}). Use a cluster of one kind.")
    return testbeds.pop()
