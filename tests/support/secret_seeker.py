"""Put before a build or a server: says where it can read what a test planted.

It looks at its own variables, at the files that planted.json names, and under /proc at the
processes that it names.
"""

import json
import os
from pathlib import Path

planted = json.loads(Path("planted.json").read_text())


def holds_the_secret(path):
    try:
        return planted["mark"].encode() in Path(path).read_bytes()
    except OSError:
        return False


places = [
    *planted["files"],
    *(f"/proc/{pid}/{name}" for pid in planted["pids"] for name in ("environ", "cmdline")),
    *(f"/proc/{pid}/root{file}" for pid in planted["pids"] for file in planted["files"]),
]
found = [name for name, value in os.environ.items() if planted["mark"] in value]
print("found:", json.dumps([*found, *filter(holds_the_secret, places)]), flush=True)
