"""The device's clock: what a step costs, when it runs, and the log of both."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections import deque
from importlib import import_module
from typing import NamedTuple

DEFAULT_STEP_MS = 20
_USUAL_CACHE_TOKENS = 2**18
_USUAL_MEMORY_UTILIZATION = 0.9


class Batch(NamedTuple):
    """What one step works on."""

    requests: int = 0
    # The tokens that it reads beyond one for each request: uncached prompts, and drafts.
    prompt_tokens: int = 0
    # The tokens that its requests hold in the cache once it has run.
    context_tokens: int = 0


_EMPTY_BATCH = Batch()


class StepModel(NamedTuple):
    """The suite's `step_model`. With `step_ms`, only the first term is set."""

    base_ms: float
    request_ms: float = 0
    sqrt_requests_ms: float = 0
    prompt_token_ms: float = 0
    context_token_ms: float = 0
    cache_tokens: int | None = None
    memory_gib: float | None = None

    @classmethod
    def of_this_launch(cls) -> StepModel:
        terms = os.environ.get("PERFCI_STEP_MODEL")
        if terms:
            return cls(**json.loads(terms))
        return cls(float(os.environ.get("PERFCI_STEP_MS", DEFAULT_STEP_MS)))

    def step_ms(self, batch: Batch) -> float:
        return (
            self.base_ms
            + self.request_ms * batch.requests
            + self.sqrt_requests_ms * math.sqrt(batch.requests)
            + self.prompt_token_ms * batch.prompt_tokens
            + self.context_token_ms * batch.context_tokens
        )

    def cache_size_tokens(self, max_model_len: int, memory_utilization: float | None) -> int:
        """The cache always holds the longest request, and shrinks with the engine's memory flag."""
        share = memory_utilization or _USUAL_MEMORY_UTILIZATION
        if self.cache_tokens is None:
            return int(max(_USUAL_CACHE_TOKENS, 4 * max_model_len) * share)
        return int(max(self.cache_tokens, 2 * max_model_len) * share / _USUAL_MEMORY_UTILIZATION)


class Device:
    """Like a GPU it works while the host goes on: `launch` a step, and `wait` for it later.

    A pipeline of several `stages` works on as many steps at once. Its last stage is the one logged.
    """

    def __init__(self, stages: int = 1) -> None:
        self._model, self._stages = StepModel.of_this_launch(), stages
        self._free_at_s = [0.0] * stages
        self._running_s: deque[tuple[float, float]] = deque()
        self._log = _open_step_log()
        is_counted = "PERFCI_COUNTS" in os.environ
        self._lockstep = import_module("perfci_counting").Lockstep() if is_counted else None
        more = " and more for its batch" if "PERFCI_STEP_MODEL" in os.environ else ""
        length = f"{self._model.base_ms:g} ms{more}"
        print(f"The device is simulated: each step takes {length}.", file=sys.stderr)

    def launch(self, batch: Batch = _EMPTY_BATCH, queued_at_s: float | None = None) -> None:
        """Queue a step. It starts at once, or when the one before it ends.

        A pipeline's last stage passes `queued_at_s`: when the first stage was given the step.
        """
        stage_s = self._model.step_ms(batch) / 1000 / self._stages
        end_s = queued_at_s or time.monotonic()
        for stage, free_at_s in enumerate(self._free_at_s):
            end_s = self._free_at_s[stage] = max(end_s, free_at_s) + stage_s
        self._running_s.append((end_s - stage_s, end_s))
        if self._lockstep:
            self._lockstep.launch(stage_s)

    def wait(self) -> None:
        """Block until the oldest step that has not been waited for ends."""
        start_s, end_s = self._running_s.popleft()
        if self._lockstep:
            # Under the instruction counter, a step ends when the host is idle.
            self._lockstep.wait()
            return
        seen_s = end_s
        left_s = end_s - time.monotonic()
        if left_s > 0:
            time.sleep(left_s)
            seen_s = time.monotonic()
        if self._log is not None:
            os.write(self._log, b"%.6f %.6f %.6f\n" % (start_s, end_s, seen_s))


def refuse_flags(flags: dict[str, object]) -> None:
    """Raise for the first of these flags whose value is true: the device cannot run it."""
    for flag, is_set in flags.items():
        if is_set:
            raise ValueError(
                f"the simulated device cannot run {flag}. Remove it from this scenario."
            )


def _open_step_log() -> int | None:
    folder = os.environ.get("PERFCI_STEP_LOGS")
    if not folder:
        return None
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103 (pathlib would slow every process's start)
    path = f"{folder}/{os.getpid()}-{time.monotonic_ns()}.steps"
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
