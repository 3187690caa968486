"""Llumnix on Ray: a private cluster, then one server in front of all the instances.

A new cluster for each launch is the only clean slate, since Llumnix leaves detached actors.
"""

import secrets
from dataclasses import replace

from perfci.suite.placeholders import fill_line
from workers.servers.launch import Launch, Process, Setting, Slot
from workers.servers.readiness import HttpAnswer, OpenPort, WrittenFile

_RAY_PORT_FLAGS = (
    *("--object-manager-port", "--runtime-env-agent-port", "--metrics-export-port"),
    *("--dashboard-agent-listen-port", "--dashboard-agent-grpc-port"),
)
# For the manager and its helpers. With too few logical CPUs, start-up hangs for half an hour.
SPARE_LOGICAL_CPUS = 3
# Only commits that accept this flag use a fixed port for outputs.
_QUEUE_PORT_FLAG = "--request-output-queue-port"


def launch(setting: Setting) -> Launch:
    lead, *others = setting.whole_hosts()
    ray_port = lead.host.free_port()
    steps = [
        [_ray_node(setting, lead, lead, ray_port)],
        [_ray_node(setting, slot, lead, ray_port) for slot in others],
        [_server(setting, lead, ray_port)],
    ]
    # Whoever reaches a Ray port can run code. Older versions of Ray ignore these.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    return [[replace(process, env=process.env | token) for process in step] for step in steps]


def _variables(slot: Slot, lead: Slot) -> dict[str, str]:
    # Llumnix has no CPU mode. With no GPUs given, as on a simulated device, Ray's are logical.
    return {"HEAD_NODE_IP": lead.host.address, **(slot.device_variables if slot.gpus else {})}


def _ray_node(setting: Setting, slot: Slot, lead: Slot, ray_port: int) -> Process:
    host, port, is_head = slot.host, slot.host.free_port(), slot is lead
    instances = sum(each.host is host for each in setting.slots)
    gpus = len(slot.gpus) or instances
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
            *(f"--num-gpus={gpus}", f"--num-cpus={instances + gpus + SPARE_LOGICAL_CPUS}"),
        ],
        values=slot.values(port),
        env=_variables(slot, lead),
        readiness=(
            WrittenFile(setting.temp / "ray_current_cluster")
            if is_head
            else OpenPort(host.address, port)
        ),
    )


def _server(setting: Setting, lead: Slot, ray_port: int) -> Process:
    host, port = lead.host, lead.host.free_port()
    values = lead.values(port)
    fixed_queue_port = _QUEUE_PORT_FLAG in host.environment.inventory.llumnix_flags
    return Process(
        name="Llumnix",
        host=host,
        argv=[
            *(host.environment.python, "-m", "llumnix.entrypoints.vllm.api_server"),
            *("--host", host.address, "--port", str(port), "--model", values["model"]),
            *("--initial-instances", str(setting.scenario.instances)),
            *("--ray-cluster-port", str(ray_port), "--worker-use-ray"),
            # The default backend is set up even with migration off, and needs undeclared packages.
            *("--migration-backend", "rayrpc"),
            *([_QUEUE_PORT_FLAG, str(host.free_port())] if fixed_queue_port else []),
            *fill_line(f"{{engine_args}} {setting.target.args}", values),
        ],
        values=values,
        env=_variables(lead, lead),
        readiness=HttpAnswer(host.address, port, setting.target.ready or "/is_ready"),
        stop=setting.target.stop,
        url=lead.url(port),
    )
