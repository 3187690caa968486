from itertools import count
from pathlib import Path

import pytest

from perfci.suite.model import Scenario, Target
from workers.environments.environment import Environment
from workers.environments.inventory import Inventory
from workers.servers.launch import Host, Setting, Slot
from workers.servers.llumnix import instances_serving, launch


def launch_on(gpus_by_address, known_flags=(), **scenario_keys):
    """Each GPU has an instance. Ports are handed out from 9000."""
    inventory = Inventory({}, {"llumnix"}, set(), set(known_flags), set())
    values = {"python": "python", "model": "org/model", "engine_args": "--max-model-len 512"}
    environment, ports, slots = Environment(Path(), values, {}, inventory, ""), count(9000), []
    for address, gpus in gpus_by_address.items():
        host = Host(address, environment, lambda: next(ports))
        slots += [Slot(host, (gpu,) if gpu else ()) for gpu in gpus]
    scenario = Scenario(name="chat", subject="mine", instances=len(slots), **scenario_keys)
    target = Target(kind="llumnix", args="--dispatch-policy load")
    return launch(Setting(target, scenario, "generate", slots, Path("/tmp/launch")))


def test_the_server_joins_a_private_cluster_and_never_starts_its_own():
    """Llumnix's --launch-ray-cluster would run `ray stop`, which ends every Ray on the host."""
    (head,), others, (server,) = launch_on({"127.0.0.1": ["2", "3"]})

    assert others == []
    assert head.argv[:5] == ["python", "-m", "ray.scripts.scripts", "start", "--block"]
    assert {"--head", "--port=9000", "--temp-dir=/tmp/launch", "--num-gpus=2"} <= set(head.argv)
    assert {"--disable-usage-stats", "--include-dashboard=false"} <= set(head.argv)
    assert " ".join(server.argv) == (
        "python -m llumnix.entrypoints.vllm.api_server --host 127.0.0.1 --port 9007 "
        "--model org/model --initial-instances 2 --ray-cluster-port 9000 --worker-use-ray "
        "--migration-backend rayrpc --max-model-len 512 --dispatch-policy load"
    )
    assert (server.url, server.readiness.path) == ("http://127.0.0.1:9007", "/is_ready")
    assert server.env["CUDA_VISIBLE_DEVICES"] == "2,3"


def test_a_commit_with_a_fixed_port_for_outputs_is_given_a_free_one():
    *_, (server,) = launch_on({"127.0.0.1": ["0"]}, ["--request-output-queue-port"])

    assert "--request-output-queue-port 9008" in " ".join(server.argv)


def test_on_the_simulated_device_each_instance_has_a_logical_gpu():
    (head,), _, _ = launch_on({"127.0.0.1": [None] * 3}, device="simulated")

    assert "--num-gpus=3" in head.argv
    assert head.env["CUDA_VISIBLE_DEVICES"] == "0,1,2"


def test_another_host_joins_the_head_with_a_token_that_is_new_for_each_launch():
    hosts = {"192.0.2.1": ["0", "1"], "192.0.2.2": ["5"]}
    (head,), (node,), (server,) = launch_on(hosts)

    assert {"--address=192.0.2.1:9000", "--node-ip-address=192.0.2.2"} <= set(node.argv)
    assert node.env["CUDA_VISIBLE_DEVICES"] == "5"
    processes = (head, node, server)
    assert {each.env["RAY_AUTH_MODE"] for each in processes} == {"token"}
    (token,) = {each.env["RAY_AUTH_TOKEN"] for each in processes}
    assert token != launch_on(hosts)[0][0].env["RAY_AUTH_TOKEN"]


@pytest.mark.parametrize(
    ("log", "count"),
    [
        (b"INFO api_server.py:9] Uvicorn running", None),
        (b"num_instances: 1, instances: {'a'}\nnum_instances: 2, instances: {'a', 'b'}", 2),
        (b"num_instances: 1, instances: {'a'}\nnum_instances: 0, instances: set()", 0),
        (b"Init Llumnix components done, 3 instances are ready, instance_ids: []", 3),
        # A data-parallel group counts its own members, in a list.
        (b"num_instances: 5, instances: {'a'}\nnum_instances: 1, instances: ['e']", 5),
    ],
)
def test_the_logs_last_word_says_how_many_instances_serve(log, count):
    assert instances_serving(log) == count
