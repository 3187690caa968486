"""What a window of counting found in each process, and the metrics that follow from it."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from perfci.metrics import (
    GAP_INSTRUCTIONS,
    HOST_LIMIT,
    HOST_SHARE,
    INSTRUCTIONS,
    ROLE_LABELS,
    STEP_INSTRUCTIONS,
    Role,
    instructions_of,
)
from perfci.wire.base import Value

COUNTS_NAME = "counts.json.gz"
# About what one core of a server gets through in Python. It only turns counts into rough times for
# a reader, and no verdict rests on it.
INSTRUCTIONS_PER_S = 2e9

# The functions by which vLLM's and SGLang's engine cores fill a step.
_SCHEDULING = ("schedule", "get_next_batch_to_run")


class Calls(NamedTuple):
    """One function's own work, under one chain of callers. Native functions have no chain."""

    name: str
    file: str
    line: int
    # The caller's place in the same table.
    caller: int | None
    instructions: int
    # Those of `instructions` that ran while the device had no step queued.
    in_gaps: int
    calls: int


class ProcessCounts(Value):
    program: str
    role: Role = "api_server"
    steps: int = 0
    # How long those steps would have taken.
    device_s: float = 0
    # Medians over its steps, so that a pause between two waves of requests is not taken for a gap.
    step_instructions: float | None = None
    gap_instructions: float | None = None
    # Each table holds every instruction once, except the simulated device's.
    python: tuple[Calls, ...] = ()
    native: tuple[Calls, ...] = ()

    @property
    def instructions(self) -> int:
        return sum(row.instructions for row in self.python)

    @property
    def is_housekeeping(self) -> bool:
        """Ray's node manager starts the server's processes, but its own work follows the clock."""
        return self.program == "raylet"

    @property
    def schedules(self) -> bool:
        return any(
            row.name in _SCHEDULING and row.file.endswith("scheduler.py") for row in self.python
        )


class WindowCounts(Value):
    output_tokens: int
    processes: tuple[ProcessCounts, ...]

    def save(self, folder: Path) -> None:
        (folder / COUNTS_NAME).write_bytes(gzip.compress(self.model_dump_json().encode(), 3))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(gzip.decompress(path.read_bytes()))

    def metrics(self) -> dict[str, float]:
        if not (self.output_tokens and self.processes):
            return {}
        metrics = {INSTRUCTIONS: self._per_token(self.processes)}
        by_role = {role: [p for p in self.processes if p.role == role] for role in ROLE_LABELS}
        metrics |= {instructions_of(r): self._per_token(own) for r, own in by_role.items() if own}
        stepping = [each for each in self.processes if each.gap_instructions is not None]
        if not stepping:
            return metrics
        # Instances step side by side, so the longest-running device gives the window's length.
        device = max(stepping, key=lambda process: process.device_s)
        busiest_s = max(process.instructions for process in self.processes) / INSTRUCTIONS_PER_S
        share = busiest_s / max(device.device_s, 1e-6)
        return metrics | {
            GAP_INSTRUCTIONS: fmean(each.gap_instructions or 0 for each in stepping),
            STEP_INSTRUCTIONS: fmean(each.step_instructions or 0 for each in stepping),
            HOST_SHARE: 100 * share,
            HOST_LIMIT: self.output_tokens / device.steps / share,
        }

    def _per_token(self, processes: Iterable[ProcessCounts]) -> float:
        return sum(process.instructions for process in processes) / self.output_tokens


def with_roles(processes: Sequence[ProcessCounts], *, is_layer: bool) -> list[ProcessCounts]:
    """Tell the processes of one command apart by what they did, since their names vary."""
    serving = [each for each in processes if not each.is_housekeeping]
    # A process that only wakes now and then does not make a server one of several processes.
    least = sum(each.instructions for each in serving) / 100
    is_alone = sum(each.instructions >= least for each in serving) == 1
    has_core_apart = any(each.schedules and not each.steps for each in serving)

    def role_of(process: ProcessCounts) -> Role:
        if is_layer and not process.steps:
            return "layer"
        if is_alone or not (process.steps or process.schedules):
            return "api_server"
        return "worker" if process.steps and has_core_apart else "engine_core"

    return [each.model_copy(update={"role": role_of(each)}) for each in serving]
