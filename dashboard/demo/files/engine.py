"""A small inference engine. Its device is SIMULATED by a timer; output processing is real."""

import heapq
import math
import queue
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from perfci_device import Device

VERSION = "0.4"
MAX_BATCH = 64
VOCABULARY = [f" word{number}" for number in range(2048)]
LOGITS = [random.Random(word).gauss(0, 2) for word in VOCABULARY]


@dataclass
class Request:
    max_tokens: int
    scheduled_tokens: int = 0
    texts: queue.SimpleQueue[str] = field(default_factory=queue.SimpleQueue)


class Scheduler:
    """Given a callback, it lets one step's outputs be processed during the next step."""

    def __init__(self, output_callback: Callable[[], None] | None = None) -> None:
        self.output_callback = output_callback
        self.waiting: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self.running: list[Request] = []

    def schedule(self, block: bool) -> list[Request]:
        self.running = [each for each in self.running if each.scheduled_tokens < each.max_tokens]
        if block and not self.running:
            self.running.append(self.waiting.get())
        while not self.waiting.empty() and len(self.running) < MAX_BATCH:
            self.running.append(self.waiting.get())
        for request in self.running:
            request.scheduled_tokens += 1
        return list(self.running)


class Engine:
    def __init__(self) -> None:
        self.device = Device()
        self.unprocessed: list[Request] = []
        self.scheduler = Scheduler(self.process_model_outputs)

    def add_request(self, request: Request) -> None:
        self.scheduler.waiting.put(request)

    def run(self) -> None:
        while True:
            self.step()

    def step(self) -> None:
        batch = self.scheduler.schedule(block=not self.unprocessed)
        self.execute_model(self.scheduler.output_callback)
        self.unprocessed = batch
        if self.scheduler.output_callback is None:
            self.process_model_outputs()

    def execute_model(self, while_device_runs: Callable[[], None] | None) -> None:
        self.device.launch()
        if while_device_runs:
            while_device_runs()
        self.device.wait()

    def process_model_outputs(self) -> None:
        for request in self.unprocessed:
            log_total = math.log(sum(math.exp(logit) for logit in LOGITS))
            logprobs = [(logit - log_total, token) for token, logit in enumerate(LOGITS)]
            _, token = random.choice(heapq.nlargest(5, logprobs))
            request.texts.put(VOCABULARY[token])
        self.unprocessed = []
