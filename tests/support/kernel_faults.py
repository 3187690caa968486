"""Edit a torch trace as a fault would: what follows a longer kernel on the device starts later."""

import copy
import gzip
import json
import random
from collections import Counter

ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


class EditedTrace:
    def __init__(self, document):
        self.document = copy.deepcopy(document)
        self.events = self.document["traceEvents"]

    @classmethod
    def read(cls, path):
        return cls(json.loads(gzip.decompress(path.read_bytes())))

    def write(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(self.document))
        return path

    def copy(self):
        return EditedTrace(self.document)

    @property
    def kernels(self):
        found = (event for event in self.events if event.get("cat") in ON_DEVICE)
        return sorted(found, key=lambda event: event["ts"])

    def named(self, part):
        """The name with this part, of the kernel that takes longest."""
        times = Counter()
        for kernel in self.kernels:
            if part in kernel["name"]:
                times[kernel["name"]] += kernel["dur"]
        return times.most_common(1)[0][0]

    def retimed(self, length_of):
        delay_us = 0
        for kernel in self.kernels:
            length_us = length_of(kernel)
            kernel["ts"] += delay_us
            delay_us += length_us - kernel["dur"]
            kernel["dur"] = length_us
        return self

    def jittered(self, seed, share=0.02):
        draws = random.Random(seed)
        return self.retimed(lambda kernel: kernel["dur"] * draws.gauss(1, share))

    def slowed(self, name, factor):
        return self.retimed(lambda k: k["dur"] * (factor if name in (None, k["name"]) else 1))

    def replaced(self, name, new_name, factor):
        for kernel in self.slowed(name, factor).kernels:
            if kernel["name"] == name:
                kernel["name"] = new_name
        return self

    def added(self, after, name, length_us):
        earlier = [kernel for kernel in self.kernels if kernel["name"] == after]
        self.retimed(lambda k: k["dur"] + (length_us if k["name"] == after else 0))
        for kernel in earlier:
            kernel["dur"] -= length_us
            start_us = kernel["ts"] + kernel["dur"]
            self.events.append(kernel | {"name": name, "ts": start_us, "dur": length_us})
        return self

    def removed(self, name):
        self.slowed(name, 0)
        self.events[:] = [event for event in self.events if event.get("name") != name]
        return self

    def waiting(self, function, call, length_us):
        """Before the last launch, the host waits in `.item()`. The device then idles as long."""
        launches = (
            e for e in self.events if e.get("cat") == "cuda_runtime" and "Launch" in e["name"]
        )
        launch = max(launches, key=lambda event: event["ts"])
        at_us, correlation = launch["ts"] - 0.5, launch["args"]["correlation"]
        own = [kernel for kernel in self.kernels if kernel["args"]["correlation"] == correlation]
        idle_from_us = own[0]["ts"]
        for event in self.events:
            if event.get("ph") != "X":
                continue
            if event["ts"] >= (idle_from_us if event.get("cat") in ON_DEVICE else at_us):
                event["ts"] += length_us
            elif event.get("cat") not in ON_DEVICE and event["ts"] + event["dur"] > at_us:
                event["dur"] += length_us
        calls = [
            ("python_function", f"engine/sampler.py(41): {function}"),
            ("cpu_op", "aten::item"),
            ("cpu_op", "aten::_local_scalar_dense"),
            ("cuda_runtime", call),
        ]
        for depth, (category, name) in enumerate(calls):
            times = {"ts": at_us + depth, "dur": length_us - 2 * depth}
            self.events.append(launch | times | {"cat": category, "name": name, "args": {}})
        return self

    def repeated(self, steps, period_us):
        once = list(self.events)
        for step in range(1, steps):
            for event in copy.deepcopy([each for each in once if "ts" in each]):
                event["ts"] += step * period_us
                if "correlation" in event.get("args", {}):
                    event["args"]["correlation"] += step * 10**6
                self.events.append(event)
        return self

    def on_rank(self, rank, world_size=2):
        header = {"distributedInfo": {"rank": rank, "world_size": world_size}}
        self.document = header | {k: v for k, v in self.document.items() if k not in header}
        return self
