"""What makes a restarted worker the same worker: its identity and its spool."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from perfci.system.atomic_write import write_durably
from perfci.system.daemons import first_free_slot
from perfci.system.home import home_dir
from workers.daemon.spool import Spool


@dataclass(frozen=True)
class WorkerSlot:
    name: str
    identity: str
    spool: Spool


@contextmanager
def take_slot(name: str) -> Iterator[WorkerSlot]:
    """Workers that share a name and a PERFCI_HOME each take the first slot that is free."""
    key = hashlib.sha256(name.encode()).hexdigest()[:12]
    with first_free_slot(home_dir("workers", key)) as number:
        folder = home_dir("workers", key, str(number))
        identity = folder / "identity"
        if not identity.exists() or not identity.read_text():
            write_durably(identity, [uuid.uuid4().hex.encode()])
        shown = name if number == 1 else f"{name} #{number}"
        yield WorkerSlot(shown, identity.read_text(), Spool(folder / "spool"))
