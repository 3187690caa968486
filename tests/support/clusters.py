"""A real Slurm and a real Kubernetes control plane, on a network that has nothing but loopback.

The GPUs of both are only counted. Of Kubernetes, the kubelet alone is a stand-in: it runs a pod's
arguments as a local `perfci`, with no image, volumes or limits.
"""

import base64
import contextlib
import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from perfci.system.periodic import every
from perfci.system.processes import ProcessTree
from tests.support.deployment import bare_environment
from tests.support.processes import eventually
from tests.support.service import PATIENCE_S, PERFCI

CLONE_NEWNET = 0x40000000
TOOLS = os.pathsep.join(
    [os.environ["PATH"], "/usr/sbin", os.path.expanduser("~/.cache/perfci-clusters/bin")]  # noqa: PTH111
)


def tool(name):
    return shutil.which(name, path=TOOLS) or pytest.skip(f"needs {name}; .ci/run installs it")


@contextlib.contextmanager
def private_network():
    """Move this thread, and the threads and processes that it starts, off every network."""
    libc, ip = ctypes.CDLL(None), tool("ip")
    with Path("/proc/thread-self/ns/net").open() as usual:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip("needs the right to make network namespaces")
        try:
            # Slurm resolves no name, and Kubernetes serves nothing, on a host with loopback alone.
            for line in ("link set lo up", "address add 192.0.2.1/32 dev lo"):
                subprocess.run([ip, *line.split()], check=True)
            yield
        finally:
            libc.setns(usual.fileno(), CLONE_NEWNET)


@contextlib.contextmanager
def _daemons():
    """Yields a folder with a short path, as sockets need, and a function that starts a daemon."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name, contextlib.ExitStack() as held:

        def start(program, *args, env=os.environ):
            log = Path(name, f"{program}.log")
            argv = [tool(program), *map(str, args)]
            held.enter_context(ProcessTree(argv, env=env, log_path=log, stop_grace_s=1))

        try:
            yield Path(name), start
        except AssertionError:
            for log in Path(name).glob("*.log"):
                print(f"==== {log.name}\n{log.read_text()[-2000:]}")
            raise


SLURM_CONF = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2
PartitionName=gpu Nodes=node Default=YES State=UP
PartitionName=closed Nodes=node State=DOWN
"""


class Slurm:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *argv):
        done = subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True)
        return done.stdout.strip()

    def active_jobs(self):
        return self("squeue", "--noheader", "--format=%j").split()

    def all_jobs(self):
        return self("squeue", "--noheader", "--states=all", "--format=%j").split()

    def kill_jobs(self):
        self("scancel", "--me", "--full", "--signal=KILL")

    def preempt_jobs(self):
        self("scancel", "--me")


@contextlib.contextmanager
def slurm():
    """One node with two GPUs. Call it within `private_network`."""
    with _daemons() as (folder, start):
        cluster = Slurm(folder)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))
        (folder / "munge.key").chmod(0o600)
        (folder / "spool").mkdir()
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D", "-i", env=os.environ | cluster.env)
        start("slurmd", "-D", "-N", "node", env=os.environ | cluster.env)
        eventually(lambda: "idle\n" in cluster("sinfo", "-h", "-o%T") + "\n" or time.sleep(0.3))
        try:
            yield cluster
        finally:
            cluster.kill_jobs()
            eventually(lambda: not cluster.active_jobs() or time.sleep(0.3))


API_SERVER = "https://127.0.0.1:6443"
NAMESPACE = "perfci-jobs"


class Kubernetes:
    def __init__(self, folder, token):
        self.folder = folder
        self.http = httpx.Client(
            base_url=API_SERVER,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=folder / "apiserver.crt"),
            trust_env=False,
            timeout=60,
        )
        self.admin = self.kubeconfig("admin", token)
        self.kubelet = Kubelet(self.http, folder)

    def kubeconfig(self, name, token):
        server = {"server": API_SERVER, "certificate-authority": str(self.folder / "apiserver.crt")}
        context = {"cluster": "tests", "user": name, "namespace": NAMESPACE}
        settings = {
            **{"apiVersion": "v1", "kind": "Config", "current-context": "tests"},
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": context}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(settings))
        return path

    def kubectl(self, *args):
        own = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache"]
        argv = [tool("kubectl"), *own, *map(str, args)]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def items(self, kind, group="api/v1"):
        return self.http.get(f"/{group}/namespaces/{NAMESPACE}/{kind}").json()["items"]

    def all_jobs(self):
        return [job["metadata"]["name"] for job in self.items("jobs", "apis/batch/v1")]

    def active_jobs(self):
        jobs = self.items("jobs", "apis/batch/v1")
        return [
            job["metadata"]["name"]
            for job in jobs
            if not (job["status"].get("succeeded") or job["status"].get("failed"))
        ]

    def kill_jobs(self):
        self.kubelet.kill_pods()

    def preempt_jobs(self):
        for pod in self.items("pods"):
            if pod["status"]["phase"] == "Running":
                name = pod["metadata"]["name"]
                eviction = {
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name},
                }
                path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
                self.http.post(path, json=eviction).raise_for_status()


class Kubelet:
    def __init__(self, http, folder):
        self._http, self._folder, self._processes = http, folder, {}

    def register(self):
        room = {"cpu": "64", "memory": "1Ti", "pods": "100", "nvidia.com/gpu": "2"}
        node = {"metadata": {"name": "node"}, "status": {"capacity": room, "allocatable": room}}
        self._http.post("/api/v1/nodes", json=node).raise_for_status()

    def kill_pods(self):
        for process in list(self._processes.values()):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

    def tend_pods(self):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods"
        for pod in self._http.get(path, params={"fieldSelector": "spec.nodeName=node"}).json()[
            "items"
        ]:
            self._tend(pod, f"{path}/{pod['metadata']['name']}")

    def _tend(self, pod, path):
        name, is_deleted = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
        process, log = self._processes.get(name), self._folder / f"{name}.log"
        if process is None and not is_deleted:
            self._processes[name] = self._start(pod["spec"]["containers"][0], log)
            self._report(path, "Running", {"running": {}})
        elif process and process.poll() is None:
            if is_deleted:
                process.terminate()
        elif pod["status"]["phase"] not in ("Succeeded", "Failed"):
            status = process.returncode % 256 if process else 1
            end = {"exitCode": status, "message": log.read_text()[-1000:] if process else ""}
            self._report(path, "Failed" if status else "Succeeded", {"terminated": end})
        elif is_deleted:
            self._http.delete(path, params={"gracePeriodSeconds": 0})

    def _start(self, container, log):
        env = {each["name"]: self._value_of(each) for each in container["env"]}
        gpus = int(container["resources"]["limits"]["nvidia.com/gpu"])
        # A container would see its own GPUs and volume. Here NVML finds none, so they are named.
        own = ["--gpus", f"0-{gpus - 1}"] if gpus else []
        env |= {"PERFCI_HOME": self._folder / "cache-volume"}
        with log.open("wb") as output:
            return subprocess.Popen(
                [PERFCI, *container["args"], *own],
                env=bare_environment(**env),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _value_of(self, variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        secret = self._http.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{source['name']}").json()
        return base64.b64decode(secret["data"][source["key"]]).decode()

    def _report(self, path, phase, state):
        status = {"phase": phase, "containerStatuses": [{"name": "worker", "state": state}]}
        headers = {"Content-Type": "application/merge-patch+json"}
        self._http.patch(f"{path}/status", json={"status": status}, headers=headers)


@contextlib.contextmanager
def kubernetes():
    """One node with two GPUs. Call it within `private_network`."""
    with _daemons() as (folder, start):
        token, key = secrets.token_hex(), folder / "accounts.key"
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        subprocess.run([tool("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
        start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        start(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", "--advertise-address=192.0.2.1"),
            *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=tests", "--service-cluster-ip-range=198.51.100.0/24"),
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually((folder / "apiserver.key").exists, PATIENCE_S)
        cluster = Kubernetes(folder, token)

        def is_ready():
            time.sleep(0.5)
            with contextlib.suppress(httpx.TransportError):
                return cluster.http.get("/readyz").is_success

        eventually(is_ready, PATIENCE_S)
        alone = (f"--kubeconfig={cluster.admin}", "--leader-elect=false", "--secure-port=0")
        controllers = "job,garbagecollector,serviceaccount,persistentvolume-binder"
        start("kube-controller-manager", *alone, f"--controllers={controllers}")
        start("kube-scheduler", *alone)
        cluster.kubelet.register()
        try:
            with every(0.3, cluster.kubelet.tend_pods):
                yield cluster
        finally:
            cluster.kill_jobs()
            cluster.http.close()
