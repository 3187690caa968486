"""What a function's name and file suggest that it does."""

import re
from collections.abc import Callable
from functools import lru_cache

from perfci.diagnose.frames import SIMULATED_DEVICE, Frame, is_runtime

_TRANSPORT_PACKAGES = frozenset(
    {"ray", "zmq", "grpc", "pickle", "cloudpickle", "msgspec", "msgpack", "json", "multiprocessing"}
)
_LIBRARIES = _TRANSPORT_PACKAGES | {
    *("torch", "numpy", "transformers", "tokenizers", "pydantic", "prometheus_client"),
    *("uvloop", "uvicorn", "starlette", "fastapi", "anyio", "aiohttp", "h11"),
    *("httpx", "httpcore", "requests", "urllib3", "redis", "psutil", "filelock"),
}
_LOOP_FILES = ("asyncio/runners.py", "asyncio/base_events.py", "asyncio/events.py", "uvloop/")
# These hand over to C until there is work, so they are waiting whenever they are innermost.
_BLOCKING_CALLS = {
    ("run", "threading.py"),
    ("run", "runners.py"),
    ("run", "__init__.py"),
    ("run", "_asyncio.py"),
    ("_worker", "thread.py"),
    ("get", "queue.py"),
    ("get", "queues.py"),
    ("get", "worker.py"),
    ("main_loop", "worker.py"),
    ("main", "resource_tracker.py"),
}


def _named(pattern: str) -> Callable[[Frame], bool]:
    """Match whole words of a name in snake_case or camelCase."""
    words = re.compile(rf"(?:^|[\W_])(?:{pattern})(?:$|[\W_])")

    @lru_cache(maxsize=2**16)
    def matches(frame: Frame) -> bool:
        return bool(words.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", frame.name).lower()))

    return matches


_step = _named("step")
_loop = _named("loop|forever")
_wait = _named(
    r"a?wait\w*|e?poll|select|sleep|idle|accept|acquire|join|recv\w*|readinto|readline|"
    r"run_forever|run_until_complete|get_objects|communicate|getch|get of _queue"
)
_own_wait = _named("wait|idle|e?poll|select|sleep")
runs_device = _named(
    r"execute_model|(run|call|launch|invoke)_(model|batch|kernels?)|model_(forward|step)|"
    r"^forward$|forward_(pass|batch)|(device|gpu)_step|(run|wait)_(on_|for_)?(device|gpu)"
)
handles_output = _named(
    r"outputs?|detok\w*|post_?process\w*|(process|handle|emit|send|stream|deliver|publish|decode)"
    r"_(\w+_)?(tokens?|results?|responses?)"
)
schedules = _named(r"schedul(e|er|ing)")
is_housekeeping = _named(r"heart_?beat|keep_?alive|watch\w*|monitor\w*|poll\w*|timer|idle|sleep\w*")
_serializes = _named(r"rpc|(de)?seriali[sz]\w+|(un)?pickle|(un)?marshal")
_wraps = _named(r"^_*(patched|wrapper|wrapped|inner|hooked|call)_*$")
_passes_time = _named(r"^_*(burn|spin|busy|sleep|pause|delay|work)(_(cpu|wait|loop|work|for|ms))?$")


def steps(frame: Frame) -> bool:
    """Check for one engine step or a part of it, as opposed to the loop around steps."""
    return runs_device(frame) or (_step(frame) and not _loop(frame))


def is_library(frame: Frame) -> bool:
    return frame.package in _LIBRARIES or is_runtime(frame)


def is_utility(frame: Frame) -> bool:
    """Check for general-purpose code, whose caller is the better one to blame."""
    return is_library(frame) or _passes_time(frame) or _wraps(frame) or frame == SIMULATED_DEVICE


def transports(frame: Frame) -> bool:
    return frame.package in _TRANSPORT_PACKAGES or _serializes(frame)


def runs_event_loop(frame: Frame) -> bool:
    return frame.file.startswith(_LOOP_FILES)


def starts_process(frame: Frame) -> bool:
    """A forked child's stack still holds its parent's frames, above this one."""
    return frame == ("_bootstrap", "multiprocessing/process.py")


def wakes_thread(frame: Frame) -> bool:
    """The woken thread takes the CPU or the interpreter lock, so time here is that thread's."""
    return is_runtime(frame) and frame.name in ("_write_to_self", "notify", "notify_all")


def serves_request(frame: Frame) -> bool:
    return frame.name in ("process_request_thread", "handle_one_request")


def waits(innermost: Frame) -> bool:
    if is_library(innermost):
        return _wait(innermost) or (innermost.name, innermost.basename) in _BLOCKING_CALLS
    return _own_wait(innermost)
