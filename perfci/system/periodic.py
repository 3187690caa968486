"""Do something again and again, in another thread, while a block runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(interval_s: float, action: Callable[[], object]) -> Iterator[None]:
    """The action must raise nothing. It is not under way once the block has ended."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(interval_s):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
