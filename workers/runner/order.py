"""The order of arms within a round."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def balanced_order(arms: Sequence[T], turn: int) -> list[T]:
    """A row of a Williams design: over a cycle, each arm takes each place, and follows each other
    arm, equally often. So neither drift nor what the trial before left behind favours one."""
    count = len(arms)
    first_row = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    shift, mirrored = divmod(turn, 2) if count % 2 else (turn, 0)
    row = [arms[(index + shift) % count] for index in first_row]
    return row[::-1] if mirrored else row
