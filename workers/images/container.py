"""One process of a launch, in a container that is removed however its owner ends."""

import json
import os
import re
import resource
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from perfci.system.firewall.guard import Firewall
from perfci.system.firewall.seccomp import container_profile
from perfci.system.processes import ProcessTree
from workers.images.runtime import ANSWER_TIMEOUT_S, Image, setting_words
from workers.workspace.env_vars import NO_USAGE_REPORTS, hugging_face_paths, made_hugging_face_paths
from workers.workspace.workspace import Workspace

# The host's variables that a container gets. The others name files that an image does not have.
_PASSED_IN = ("HF_", "HUGGING_FACE_HUB_TOKEN", "NCCL_", "TZ", "TMPDIR", *NO_USAGE_REPORTS)
_LIMITS = {
    "nofile": resource.RLIMIT_NOFILE,
    "nproc": resource.RLIMIT_NPROC,
    "memlock": resource.RLIMIT_MEMLOCK,
}
_PID_MAX = Path("/proc/sys/kernel/pid_max")
# `run` exits with these where it fails itself. It chooses among them by words in the error, so a
# missing library of the driver's gets the same status as a missing command.
_RUNTIME_STATUSES = (125, 126, 127)
# Docker's client starts its own errors with its name, and Podman's with "Error:".
_RUNTIME_ERROR = re.compile(
    r"^(?:docker: (?:Error response from daemon: )?|Error: |(?=unknown (?:shorthand )?flag))(.+)",
    re.MULTILINE | re.DOTALL,
)
_HELP_HINT = re.compile(r"^(Usage: |(See|Run) '\w+ run --help').*", re.MULTILINE | re.DOTALL)
_FROM_THE_RUNTIME = re.compile(r"^docker: |OCI|CDI|runc|crun")
_COMMAND_ERROR = re.compile(r'exec: "|exec failed|executable file')
MAX_ERROR_CHARS = 600
# The first process of a PID namespace ignores SIGTERM unless it handles it.
CONFINED_STOP_GRACE_S = 0.3
STOP_GRACE_S = 10
START_POLL_S = 0.05


@dataclass(frozen=True)
class Container:
    image: Image
    name: str
    # The runtime's client, which passes on the container's output, signals and exit status.
    tree: ProcessTree

    @cached_property
    def monitor_pid(self) -> int | None:
        """The id of the runtime's monitor, whose descendants are the container's processes."""
        pid = self._wait_for_first_pid()
        try:
            return psutil.Process(pid).ppid() if pid else None
        except psutil.Error:
            return None

    def _wait_for_first_pid(self) -> int | None:
        """The runtime makes the container a moment after its client starts."""
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while self.tree.poll() is None and time.monotonic() < deadline:
            found = self.image.runtime.inspect("container", self.name)
            if found and found["State"]["Pid"]:
                return int(found["State"]["Pid"])
            time.sleep(START_POLL_S)
        return None


def start_container(
    image: Image,
    workspace: Workspace,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    log: Path,
    stop_argv: Sequence[str] = (),
    cores: Collection[int] = (),
    peers: Sequence[str] | None = None,
) -> Container:
    """Start a process like Workspace.start. Folders have the same path inside as outside."""
    runtime, name = image.runtime, f"perfci-{uuid.uuid4().hex[:16]}"
    variables = _variables(image, workspace, env)
    firewall, network_options = _network(workspace, peers)
    workspace.secrets.learn([*argv, *stop_argv], variables)
    gpu_options, gpu_variables = _gpus(image, variables.get("CUDA_VISIBLE_DEVICES", ""))
    options = [
        *("--rm", "--name", name, "--pull", "never", "--stop-timeout", "0", "--no-healthcheck"),
        *("--log-driver", "none", "--workdir", str(cwd)),
        *network_options,
        # Run as the worker's user, so that the worker can remove what the server writes.
        *("--user", "0:0" if runtime.is_rootless else f"{os.getuid()}:{os.getgid()}"),
        *_isolation(confined=workspace.sandbox, trusted=workspace.trusted),
        *_limits(),
        *_mounts(workspace),
        *gpu_options,
        *_variable_options(variables | gpu_variables, workspace),
        *setting_words("PERFCI_CONTAINER_OPTIONS"),
    ]
    if cores and not runtime.is_rootless:
        options += ["--cpuset-cpus", ",".join(map(str, sorted(cores)))]
    tree = ProcessTree(
        [*runtime.argv, "run", *options, "--entrypoint", argv[0], image.id, *argv[1:]],
        cwd=workspace.records,
        log_path=log,
        stop_grace_s=CONFINED_STOP_GRACE_S if workspace.sandbox else STOP_GRACE_S,
        stop_argv=[*runtime.argv, "exec", name, *stop_argv] if stop_argv else (),
        cleanup_argv=[*runtime.argv, "rm", "--force", "--volumes", name],
        cores=cores,
        firewall=firewall,
    )
    return Container(image, name, tree)


def runtime_error(status: int, log: str) -> str | None:
    """Return the runtime's error message if the failure was the runtime's, not the command's."""
    said = _RUNTIME_ERROR.search("\n".join(log.splitlines()[-20:]))
    if status not in _RUNTIME_STATUSES or said is None or _COMMAND_ERROR.search(said[0]):
        return None
    # A shell inside the container exits with 126 or 127 too.
    if status != _RUNTIME_STATUSES[0] and not _FROM_THE_RUNTIME.search(said[0]):
        return None
    return " ".join(_HELP_HINT.sub("", said[1]).split()).rstrip(".")[-MAX_ERROR_CHARS:]


def _network(
    workspace: Workspace, peers: Sequence[str] | None
) -> tuple[Firewall | None, list[str]]:
    """Return a container's firewall, and the options that put the container behind it."""
    firewall = workspace.firewall(peers)
    if firewall is None:
        return None, ["--network", "host"]
    folder = workspace.new_socket_folder()
    firewall = firewall._replace(runtime_socket=str(folder / "calls"))
    profile = container_profile(firewall.rules, str(folder / "calls"))
    (folder / "seccomp.json").write_text(json.dumps(profile))
    network = "none" if firewall.is_for_untrusted_code else "host"
    return firewall, ["--network", network, "--security-opt", f"seccomp={folder}/seccomp.json"]


def _variables(image: Image, workspace: Workspace, own: Mapping[str, str]) -> dict[str, str]:
    variables = {
        name: value
        for name, value in workspace.variables.items()
        if name.startswith(_PASSED_IN) or name.lower().endswith("_proxy")
    }
    variables["HF_HOME"] = str(hugging_face_paths()[0])
    if os.getuid() and not image.runtime.is_rootless:
        # The image has no account for this user.
        variables |= {"HOME": str(workspace.temp), "USER": "perfci"}
    variables |= own
    if "PYTHONPATH" in image.variables and "PYTHONPATH" in own:
        variables["PYTHONPATH"] += os.pathsep + image.variables["PYTHONPATH"]
    return variables


def _variable_options(variables: Mapping[str, str], workspace: Workspace) -> list[str]:
    """Pass variables in a file, since every user of the host can read a command line."""
    lines, options = [], []
    for name, value in variables.items():
        if "\n" in value or "\r" in value:
            # The file's format cannot hold it.
            options += ["--env", f"{name}={value}"]
        else:
            lines.append(f"{name}={value}\n")
    file = workspace.new_records_folder() / "variables"
    file.write_text("".join(lines), encoding="utf-8")
    return ["--env-file", str(file), *options]


def _isolation(*, confined: bool, trusted: bool) -> list[str]:
    # SELinux would refuse the mounts, unless they were relabelled on the host.
    options = ["--security-opt", "label=disable"]
    if not confined:
        # Share the host's namespaces as an installed server does, since NCCL and KV transfer reach
        # other processes' memory.
        return [*options, "--ipc", "host", "--pid", "host"]
    options += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges"]
    if trusted:
        return [*options, "--ipc", "host"]
    # The kernel's own default for /dev/shm. A runtime's is 64 MB, too little for NCCL and Ray.
    shared_bytes = psutil.virtual_memory().total // 2
    return [*options, "--ipc", "private", "--shm-size", str(shared_bytes)]


def _limits() -> list[str]:
    """Pass on the worker's limits. A runtime's may be too low for Ray, or too high to set."""
    options = ["--pids-limit", "-1"]
    for name, limit in _LIMITS.items():
        _, hard = resource.getrlimit(limit)
        if limit == resource.RLIMIT_NPROC:
            # Podman first lowers its own limit to pid_max, and cannot raise it again.
            most = int(_PID_MAX.read_text())
            hard = most if hard == resource.RLIM_INFINITY else min(hard, most)
        options += ["--ulimit", f"{name}={hard}:{hard}"]
    return options


def _mounts(workspace: Workspace) -> list[str]:
    writable = [
        *workspace.writable_folders,
        *(made_hugging_face_paths() if workspace.trusted else ()),
    ]
    # A command downloads its own weights, beside the tokenizer that perfci has fetched.
    models = (each for each in workspace.model_paths if not any(map(each.is_relative_to, writable)))
    modes = dict.fromkeys(models, "ro") | dict.fromkeys(writable, "rw")
    mounted = (f"{path}:{path}:{mode}" for path, mode in sorted(modes.items()) if path.exists())
    return [word for volume in mounted for word in ("--volume", volume)]


def _gpus(image: Image, visible: str) -> tuple[list[str], dict[str, str]]:
    """Return the options that give a container only these GPUs, and the variables naming them."""
    gpus = [name.strip() for name in visible.split(",") if name.strip()]
    if not gpus:
        # CUDA's images ask for all of them, which NVIDIA's runtime would grant.
        return [], {"NVIDIA_VISIBLE_DEVICES": "void"}
    # Inside the container, the GPUs are numbered from 0.
    indices = sorted((name for name in gpus if name.isdecimal()), key=int)
    inside = (str(indices.index(name)) if name in indices else name for name in gpus)
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(inside)}
    if image.runtime.is_podman:
        return [word for name in gpus for word in ("--device", f"nvidia.com/gpu={name}")], variables
    return ["--gpus", f'"device={",".join(gpus)}"'], variables
