"""What one run may touch: its scratch folders, the caches, and the sandbox around them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from uv import find_uv_bin

from perfci.suite.model import Companion, Target
from perfci.system.firewall.guard import Firewall
from perfci.system.home import home_dir
from perfci.system.processes import ProcessTree
from perfci.system.settings import amount
from perfci.system.watchdog import TimedOut, run_to_end, stop_if_set
from perfci.wire.failures import Stage
from perfci.wire.masking import Secrets
from perfci.wire.results import Plan
from workers.failures import MAX_LOG_BYTES, StageFailed, clipped_log, last_error
from workers.workspace.cache import Store
from workers.workspace.env_vars import (
    NO_USAGE_REPORTS,
    host_variables,
    hugging_face_paths,
    index_settings,
    made_hugging_face_paths,
    paths_in,
    shared_folders,
    toolchains,
)
from workers.workspace.ports import firewall_available, guards_ports, host_addresses, own_ports_in
from workers.workspace.sandbox import (
    SHARED_MEMORY,
    editable_sources,
    may_be_read,
    sandbox_argv,
    sandbox_available,
    sandboxes_all_code,
    with_libraries,
)
from workers.workspace.temp_folder import temp_folder

# Building vLLM's kernels from source takes hours on a small host.
STEP_TIMEOUT_S = 4 * 3600
# A step is considered hung if it neither prints nor computes for this long.
IDLE_STEP_TIMEOUT_S = 15 * 60
MAX_STEP_LOG_BYTES = 64 * 2**20
# These variables could make bubblewrap itself load a library from the checkout, outside the
# sandbox.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "LOCPATH")
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s=:,'"])(/[^/\s][^\s:,;'"]*)""")
# A suite may say where its servers keep what they download or compile.
_NAMED_CACHE = re.compile(
    r"(?:\bHF_HOME|_CACHE(?:_DIR|_ROOT)?|--download[-_]dir)[= ]+(/[^\s{'\"]+)(?!\S)"
)
_SANDBOX_ERROR = re.compile("Read-only file system|No such file or directory|[Dd]ocker daemon")
_SUDO_ADVICE = ". sudo works only with PERFCI_PORTS=open and PERFCI_SANDBOX=untrusted."
_SANDBOX_ADVICE = (
    ". It ran in a sandbox, which shows the paths that the suite names, read-only. "
    "PERFCI_SHARED_FOLDERS on the worker opens others."
)


class Workspace:
    def __init__(
        self,
        held: ExitStack,
        *,
        trusted: bool,
        sandbox: bool,
        cancelled: threading.Event,
        temp: Path | None,
    ) -> None:
        self.trusted, self.sandbox = trusted, sandbox
        self.cancelled, self._held = cancelled, held
        self.shared = Store(home_dir("environments"), held, cancelled, keeps_packages=True)
        root = self.shared.hold(f"run-{uuid.uuid4().hex[:12]}")
        held.callback(shutil.rmtree, root, ignore_errors=True)
        # `records` is out of sandboxed code's reach, so it cannot swap a log for a link.
        self.records, self.scratch = root / "records", root / "scratch"
        self.records.mkdir(parents=True)
        self.scratch.mkdir()
        self.store = self.shared if trusted else Store(self.scratch, held)
        self.temp = held.enter_context(temp_folder(temp))
        if sandbox:
            self._shared_memory = held.enter_context(temp_folder(root=SHARED_MEMORY)) / "shm"
            self._shared_memory.mkdir()
        self._readable = {Path(sys.prefix), Path(sys.base_prefix), Path(find_uv_bin())}
        # The entries of the shared store that trusted code may write to in a sandbox.
        self._opened: set[Path] = set()
        # The scenario's model, and the files that it links to.
        self.model_paths: list[Path] = []
        self.variables = host_variables(trusted=trusted) | NO_USAGE_REPORTS
        self.allow_reading(*toolchains(trusted=trusted))
        named = paths_in(self.variables)
        if trusted:
            self.allow_reading(*named, *index_settings())
        else:
            self.allow_reading(*(path for path in named if not path.is_relative_to(Path.home())))
        for folder in filter(may_be_read, shared_folders()):
            self.allow_reading(self.open_up(folder))
        # The texts whose URLs name the ports of this host that untrusted code may reach.
        self._settings = list(self.variables.values())
        # This is called before slow work that the caches could not spare.
        self.before_building: Callable[[], None] = lambda: None
        self.secrets = Secrets()
        self.secrets.learn_host(self.variables)
        self.variables["TMPDIR"] = str(self.temp)
        self.variables.setdefault("UV_CACHE_DIR", str(home_dir("uv")))
        if not trusted:
            self.variables["UV_CACHE_DIR"] = str(self.scratch / "uv")

    @property
    def writable_folders(self) -> list[Path]:
        return [self.scratch, self.temp, *self._opened]

    def admit(self, plan: Plan) -> None:
        """Learn the suite's secrets, and open the sandbox to the files and ports that it names."""
        self.secrets.learn_plan(plan)
        lines = [plan.scenario.engine_args]
        for target in plan.targets.values():
            lines += filter(None, [target.args, target.build])
            processes: list[Target | Companion] = [target, *target.processes]
            for process in processes:
                lines += filter(None, [process.command, process.stop, *process.env.values()])
            if target.interpreter and not target.image:
                self.allow_reading(*editable_sources(Path(target.interpreter).expanduser()))
            self._settings += [*target.install, *target.build_requires]
            lines += (f"{name}={value}" for name, value in target.env.items())
        self._settings += lines
        for cache in (Path(path) for line in lines for path in _NAMED_CACHE.findall(line)):
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
            if may_be_read(cache):
                self.open_up(cache)
        self.allow_reading(*(Path(path) for line in lines for path in _ABSOLUTE_PATH.findall(line)))

    def firewall(self, peers: Sequence[str] | None) -> Firewall | None:
        """`peers` are the addresses of a launch's other hosts. A build has None."""
        addresses = tuple({*host_addresses(), *(peers or ())})
        if self.trusted:
            return Firewall(addresses) if peers is not None and guards_ports() else None
        if not (guards_ports() or firewall_available()):
            return None
        (listeners := self.records / "listeners").mkdir(exist_ok=True)
        return Firewall(addresses, str(listeners), own_ports_in(tuple(self._settings)))

    def advice_on(self, log: Path) -> str:
        """Return a sentence to follow an error that perfci's guards may have caused, or nothing."""
        last_words = b"\n".join(log.read_bytes().splitlines()[-3:]).decode(errors="replace")
        if "no new privileges" in last_words:
            return _SUDO_ADVICE
        return _SANDBOX_ADVICE if self.sandbox and _SANDBOX_ERROR.search(last_words) else ""

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def new_records_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.records))

    def new_socket_folder(self) -> Path:
        """Make a folder that confined code cannot see, with a path short enough for a socket."""
        return self._held.enter_context(temp_folder())

    def allow_reading(self, *paths: Path) -> None:
        """Let sandboxed code read these, unless they are perfci's own."""
        outside = (path for path in paths if not path.is_relative_to(self.scratch))
        whole = (each for path in outside for each in with_libraries(path))
        self._readable.update(filter(may_be_read, whole) if self.sandbox else ())

    def open_up(self, folder: Path) -> Path:
        """Let trusted code write here, as it could with no sandbox."""
        if self.trusted:
            self._opened.add(folder)
        return folder

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        log: Path,
        stop_argv: Sequence[str] = (),
        cores: Collection[int] = (),
        peers: Sequence[str] | None = None,
    ) -> ProcessTree:
        """Every build and server starts here. A server is given `peers`, as for `firewall`."""
        env, firewall = {**self.variables, **env}, self.firewall(peers)
        self.secrets.learn([*argv, *stop_argv], env)
        if self.sandbox:
            loader = {name: env.pop(name) for name in [*env] if name.startswith(_LOADER_VARIABLES)}
            env |= {name: self.variables[name] for name in loader.keys() & self.variables.keys()}
            own_network = bool(firewall and firewall.is_for_untrusted_code)
            sandbox = self._sandbox(cwd, loader, own_network, is_server=peers is not None)
            argv, cwd = [*sandbox, *argv], Path("/")
            stop_argv = stop_argv and [*sandbox, *stop_argv]
        return ProcessTree(
            argv,
            env=env,
            cwd=cwd,
            log_path=log,
            stop_argv=stop_argv,
            cores=cores,
            firewall=firewall,
            in_sandbox=self.sandbox,
        )

    def _sandbox(
        self, cwd: Path, variables: dict[str, str], own_network: bool, *, is_server: bool
    ) -> list[str]:
        writable, hidden = self.writable_folders, []
        if self.trusted:
            uv_cache = Path(self.variables["UV_CACHE_DIR"]).absolute()
            uv_cache.mkdir(parents=True, exist_ok=True)
            writable += [uv_cache, *made_hugging_face_paths()]
        else:
            hidden = [*hugging_face_paths(), *index_settings()]
        # Some servers rewrite their own installed files as they start.
        layers = (each for each in self.shared.root.glob("layer-*") if each in self._readable)
        return sandbox_argv(
            cwd=cwd,
            readable=self._readable,
            writable=writable,
            hidden=hidden,
            overlaid=layers if is_server else (),
            variables=variables,
            shared_memory=self._shared_memory,
            trusted=self.trusted,
            own_network=own_network,
        )

    def fail_if_tampered_with(self, stage: Stage) -> None:
        """Look for links out of the sandbox, which perfci would follow with its own rights.

        Call this whenever sandboxed code has ended.
        """
        if not self.sandbox:
            return
        scratch, root = self.scratch.resolve(), self.shared.root
        entries = [folder.resolve() for folder in self._opened if folder.parent == root]
        for folder, pattern in [(scratch, "*"), (scratch, "*/*"), *((e, "*") for e in entries)]:
            for path in folder.glob(pattern):
                if not Path(os.path.realpath(path)).is_relative_to(folder) or path.is_fifo():
                    name = path.relative_to(folder)
                    raise StageFailed(stage, f"the code made {name} lead out of its sandbox")

    def stop_if_cancelled(self) -> None:
        stop_if_set(self.cancelled)

    def sleep(self, seconds: float) -> None:
        """Wait, but raise Cancelled as soon as the run is cancelled."""
        self.cancelled.wait(seconds)
        self.stop_if_cancelled()

    def run(
        self,
        stage: Stage,
        doing: str,
        argv: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float | None = None,
    ) -> str:
        """Run one step of a build to its end, and return the start and end of what it printed."""
        log = self.records / "step.log"
        log.unlink(missing_ok=True)
        try:
            status = run_to_end(
                self.start([str(word) for word in argv], env, cwd, log),
                log,
                self.cancelled,
                timeout_s=timeout_s or STEP_TIMEOUT_S,
                idle_timeout_s=timeout_s or IDLE_STEP_TIMEOUT_S,
                while_waiting=lambda: self._clip(log, MAX_STEP_LOG_BYTES),
            )
        except TimedOut as error:
            self._clip(log)
            reason = f'{doing} {error}. If it needs longer, raise the target\'s "build_timeout_s".'
            raise StageFailed(stage, reason, log, cause="time-limit") from None
        self.fail_if_tampered_with(stage)
        if status == 0:
            self._clip(log, MAX_LOG_BYTES)
            return log.read_text(errors="replace")
        self._clip(log)
        reason = f"{doing} failed with status {status}{last_error(log)}{self.advice_on(log)}"
        raise StageFailed(stage, reason, log)

    def _clip(self, log: Path, above_bytes: int = 0) -> None:
        if log.stat().st_size > above_bytes:
            log.write_bytes(clipped_log(log, self.secrets))

    def entry(self, name: str, build: Callable[[Path], object]) -> Path:
        """Return a folder of the store. Sandboxed code can write to it only while it is built."""

        def build_in(folder: Path) -> None:
            self.before_building()
            build(self.open_up(folder))

        folder = self.store.entry(name, build_in)
        self._opened.discard(folder)
        self.allow_reading(folder)
        return folder

    def layer(self, name: str, build: Callable[[Path], object]) -> Path:
        """Untrusted code reads a shared layer where there is one, and never makes one."""
        folder = self.shared.existing(name) or self.entry(name, build)
        self.allow_reading(folder)
        return folder


@contextmanager
def open_workspace(
    *, trusted: bool, cancelled: threading.Event, temp: Path | None = None, sandbox: bool = False
) -> Iterator[Workspace]:
    """The hosts of one run share the path of `temp`, as the nodes of a Ray cluster must."""
    sandbox = sandboxes_all_code() or sandbox or not trusted
    if sandbox and not sandbox_available():
        raise StageFailed(
            "placement", "this code runs only in a sandbox; install bubblewrap on this worker"
        )
    # This raises if the host lacks a firewall, which nothing has yet checked on a cluster's node.
    guards_ports()
    with ExitStack() as held:
        workspace = Workspace(
            held, trusted=trusted, sandbox=sandbox, cancelled=cancelled, temp=temp
        )
        _prune(workspace.shared)
        try:
            yield workspace
        except StageFailed as error:
            # A reason may quote a server's answer, or a line of the suite.
            error.amend(reason=workspace.secrets.masked(error.failure.reason))
            raise


def _prune(store: Store) -> None:
    max_bytes = amount("PERFCI_CACHE_GIB") * 2**30
    if any(name.startswith("layer-") for name in store.prune(max_bytes)):
        # A layer's files are hard links into uv's cache, which would keep their space.
        clean = [find_uv_bin(), "cache", "clean", "--cache-dir", str(home_dir("uv"))]
        subprocess.run(clean, capture_output=True, env={**os.environ, "UV_LOCK_TIMEOUT": "5"})
