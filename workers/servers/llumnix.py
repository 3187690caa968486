"""Llumnix on Ray: a private cluster, then one server in front of all the instances.

A new cluster for each launch is the only clean slate, since Llumnix leaves detached actors.
"""

import re
from dataclasses import replace

from workers.servers.launch import Launch, Process, Setting, Slot, engine_server
from workers.servers.readiness import OpenPort, WrittenFile

_RAY_PORT_FLAGS = (
    *("--object-manager-port", "--runtime-env-agent-port", "--metrics-export-port"),
    *("--dashboard-agent-listen-port", "--dashboard-agent-grpc-port"),
)
# Commits differ in how many of Ray's logical CPUs they need. With too few, start-up hangs for half
# an hour or leaves instances out. An instance needs these, and one more for each of its GPUs.
LOGICAL_CPUS_PER_INSTANCE = 2
LOGICAL_CPUS_FOR_THE_MANAGER = 3
# The global scheduler prints the first whenever an instance comes or goes.
_INSTANCE_COUNT = re.compile(
    rb"num_instances: (\d{1,4}), instances: (?:\{|set\()|(\d{1,4}) instances are ready"
)
# Only commits that accept this flag use a fixed port for outputs.
_QUEUE_PORT_FLAG = "--request-output-queue-port"


def launch(setting: Setting) -> Launch:
    lead, *others = setting.whole_hosts()
    ray_port = lead.host.free_port()
    return [
        [_ray_node(setting, lead, lead, ray_port)],
        [_ray_node(setting, slot, lead, ray_port) for slot in others],
        [_server(setting, lead, ray_port)],
    ]


def instances_serving(log: bytes) -> int | None:
    counts = _INSTANCE_COUNT.findall(log)
    return int(b"".join(counts[-1])) if counts else None


def _variables(setting: Setting, slot: Slot, lead: Slot) -> dict[str, str]:
    # Ray would fold similar lines of the log into one, the instances' count among them.
    variables = {"HEAD_NODE_IP": lead.host.address, "RAY_DEDUP_LOGS": "0", **setting.ray_variables}
    # Llumnix has no CPU mode. With no GPUs given, as on a simulated device, Ray's are logical.
    if slot.gpus:
        return variables | slot.device_variables
    if setting.scenario.is_simulated:
        logical = tuple(str(index) for index in range(len(setting.slots)))
        return variables | Slot(slot.host, logical).device_variables
    return variables


def _ray_node(setting: Setting, slot: Slot, lead: Slot, ray_port: int) -> Process:
    host, port, is_head = slot.host, slot.host.free_port(), slot is lead
    instances = sum(each.host is host for each in setting.slots)
    gpus = len(slot.gpus) or instances
    cpus = LOGICAL_CPUS_PER_INSTANCE * instances + gpus + LOGICAL_CPUS_FOR_THE_MANAGER
    role = [f"--address={lead.host.address}:{ray_port}"]
    if is_head:
        role = ["--head", f"--port={ray_port}", f"--temp-dir={setting.temp}"]
        role.append("--include-dashboard=false")
    return Process(
        name="the Ray head" if is_head else f"the Ray node on {host.address}",
        host=host,
        argv=[
            *(host.environment.python, "-m", "ray.scripts.scripts", "start", "--block", *role),
            *(f"--node-ip-address={host.address}", f"--node-manager-port={port}"),
            *(f"{flag}={host.free_port()}" for flag in _RAY_PORT_FLAGS),
            *("--min-worker-port=0", "--max-worker-port=0", "--disable-usage-stats"),
            *(f"--num-gpus={gpus}", f"--num-cpus={cpus}"),
        ],
        values=slot.values(port),
        env=_variables(setting, slot, lead),
        suite_env=setting.target.env,
        readiness=(
            WrittenFile(setting.temp / "ray_current_cluster")
            if is_head
            else OpenPort(host.address, port)
        ),
    )


def _server(setting: Setting, lead: Slot, ray_port: int) -> Process:
    host, port = lead.host, lead.host.free_port()
    argv = [
        *(host.environment.python, "-m", "llumnix.entrypoints.vllm.api_server"),
        *("--host", host.address, "--port", str(port), "--model", host.environment.values["model"]),
        *("--initial-instances", str(setting.scenario.instances)),
        *("--ray-cluster-port", str(ray_port), "--worker-use-ray"),
        # The default backend is set up even with migration off, and needs undeclared packages.
        *("--migration-backend", "rayrpc"),
    ]
    if _QUEUE_PORT_FLAG in host.environment.inventory.llumnix_flags:
        argv += [_QUEUE_PORT_FLAG, str(host.free_port())]
    server = engine_server("Llumnix", setting, lead, port, argv, ready="/is_ready")
    return replace(server, env=_variables(setting, lead, lead))
