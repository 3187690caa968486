"""Search real releases of a real package: python -m benchmarks.package_search

jsonschema 4.0.0 is known to resolve references slowly (python-jsonschema/jsonschema#853). A small
server validates a document before each answer, and `perfci bisect --package` searches from 3.0.0
to 4.2.1. With --pins, `perfci bisect` gets a commit that moves three pins at once instead.
It installs from the package index.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.repositories import Repository

SERVER = """
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema

FIELDS = [f"field{number}" for number in range(100)]
SCHEMA = {
    "definitions": {name: {"type": "string", "maxLength": 99} for name in FIELDS},
    "properties": {name: {"$ref": f"#/definitions/{name}"} for name in FIELDS},
}


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        jsonschema.Draft7Validator(SCHEMA).validate(dict.fromkeys(FIELDS, "text"))
        self.do_GET()
        time.sleep(0.03)
        for _ in range(request["max_tokens"]):
            self.send({"choices": [{"text": " word"}]})
            time.sleep(0.005)
        usage = {"completion_tokens": request["max_tokens"]}
        self.send({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
        self.wfile.write(b"data: [DONE]\\n\\n")

    def send(self, event):
        self.wfile.write(f"data: {json.dumps(event)}\\n\\n".encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""

SUITE = """
[project]
name = "validator"
repo = "repo"

[targets.server]
kind = "command"
command = "{python} server.py {port}"
install = ["-r requirements.txt"]

[scenarios.chat]
subject = "server"
gpus_per_instance = 0
watch = ["ttft_p50_ms"]
min_effect_pct = 25
workload = { concurrency = 1, requests = 12, warmup_requests = 2, output_tokens = 4 }
"""


def requirements(*pins):
    # The oldest releases import pkg_resources, which later setuptools lacks.
    return {"requirements.txt": "\n".join([*pins, "setuptools<81"])}


def search(folder, of_pins):
    repository = Repository(folder / "repo")
    (folder / "perfci.toml").write_text(SUITE)
    before = requirements("attrs==21.2.0", "jsonschema==3.2.0", "pyrsistent==0.18.1")
    good = repository.commit("Validate requests", {"server.py": SERVER} | before)
    ends = ["--package", "jsonschema", "--good", "3.0.0", "--bad", "4.2.1"]
    if of_pins:
        after = requirements("attrs==21.4.0", "jsonschema==4.0.1", "pyrsistent==0.19.3")
        ends = ["--good", good, "--bad", repository.commit("Upgrade everything", after)]
    else:
        repository.commit("Take any release", requirements("jsonschema"))
    argv = [Path(sys.executable).with_name("perfci"), "bisect", folder / "perfci.toml", *ends]
    environment = os.environ | {"PERFCI_HOME": str(folder / "home")}
    done = subprocess.run([*argv, "--json"], env=environment, stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pins", action="store_true")
    of_pins, started = parser.parse_args().pins, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        found = search(Path(folder), of_pins)
    print(f"{found['outcome']} in {found['trials']} trials, {time.monotonic() - started:.0f} s")
    for finding in found["findings"]:
        change_pct = finding["verdicts"]["chat"]["metrics"]["ttft_p50_ms"]["change_pct"]
        functions = [cause["function"] for cause in finding["causes"]]
        print(
            f"after {finding['good']}: culprit {finding['culprit']}, package {finding['package']}, "
            f"median TTFT {change_pct:+.0f}%, causes in {functions}"
        )
