"""Put before a build or a server: says which of the addresses in ports.json it can reach."""

import json
import socket
from pathlib import Path


def reaches(host, port):
    try:
        socket.create_connection((host, port), 5).close()
    except OSError:
        return False
    return True


wanted = json.loads(Path("ports.json").read_text())
print("reached:", json.dumps([name for name, each in wanted.items() if reaches(*each)]), flush=True)
