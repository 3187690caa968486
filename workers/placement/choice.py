"""From a command's flags to a placement."""

from importlib.util import find_spec

from perfci.errors import BadInput
from workers.placement.base import Placement
from workers.placement.local import LocalPlacement, parse_gpus
from workers.workspace.ports import guards_ports
from workers.workspace.sandbox import sandboxes_all_code


def placement_for(gpus: str | None, ray_address: str | None) -> Placement:
    # These raise on a bad setting now, or a worker would fail every run in the queue.
    sandboxes_all_code()
    guards_ports()
    if ray_address is None:
        return LocalPlacement(None if gpus is None else parse_gpus(gpus))
    if gpus is not None:
        raise BadInput("--gpus and --ray exclude each other: the cluster says which GPUs it has.")
    if find_spec("ray") is None:
        raise BadInput('--ray needs Ray, at the version of the cluster: pip install ".[ray]".')
    from workers.placement.cluster import ClusterPlacement

    return ClusterPlacement(ray_address)
