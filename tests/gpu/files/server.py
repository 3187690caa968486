"""A small PyTorch server: random weights, continuous batching, streaming and profiler routes.

settings.json, beside it, gives its size and the fault that a commit plants. With no GPU, a thread
runs the model and then sleeps out the step, which SIMULATES a device that runs beside the host.
"""

import json
import math
import os
import queue
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

SETTINGS = json.loads(Path(__file__).with_name("settings.json").read_text())
FAULT = SETTINGS.get("fault")
ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.float16) if ON_GPU else ("cpu", torch.float32)
# There is no KV cache. Each step reads a window of each request's tokens again.
WIDTH, WINDOW, HEADS = (2048, 512, 16) if ON_GPU else (32, 8, 2)
MAX_BATCH, VOCABULARY = 8, 4096
STEP_S = 0.02
LOGITS = [random.gauss(0, 2) for _ in range(2 * VOCABULARY)]


@dataclass
class Request:
    tokens_left: int
    window: torch.Tensor
    texts: queue.SimpleQueue = field(default_factory=queue.SimpleQueue)


class Model:
    def __init__(self):
        def weights(rows, columns):
            return torch.randn(rows, columns, device=DEVICE, dtype=DTYPE) / math.sqrt(rows)

        torch.manual_seed(0)
        self.embedding = weights(VOCABULARY, WIDTH)
        self.qkv, self.up = weights(WIDTH, 3 * WIDTH), weights(WIDTH, 4 * WIDTH)
        self.down = weights(4 * WIDTH, WIDTH)

    def attention(self, x):
        heads = (x @ self.qkv).view(len(x), WINDOW, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
        with sdpa_kernel(SDPBackend.MATH if FAULT == "attention" else fused):
            mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return mixed.transpose(1, 2).reshape(x.shape)

    def layer(self, x):
        x = x + self.attention(functional.layer_norm(x, [WIDTH]))
        hidden = functional.gelu(functional.layer_norm(x, [WIDTH]) @ self.up)
        if FAULT == "copy":
            hidden = hidden.mT.contiguous().mT.contiguous()
        if FAULT == "item":
            check_finite(hidden)
        return x + hidden @ self.down

    @torch.no_grad()
    def forward(self, windows):
        x = self.embedding[windows]
        for _ in range(SETTINGS["layers"]):
            x = self.layer(x)
        return (x[:, -1] @ self.embedding.T).argmax(-1)


def check_finite(hidden):
    return math.isfinite(hidden[0, 0, 0].item())


class Engine:
    def __init__(self):
        self.model = Model()
        self.waiting, self.controls = queue.SimpleQueue(), queue.SimpleQueue()
        self.running, self.unprocessed = [], []
        self.stream = ThreadPoolExecutor(1)
        self.profiler = None
        self.model.forward(torch.zeros(MAX_BATCH, WINDOW, dtype=torch.long, device=DEVICE)).tolist()

    def run(self):
        while True:
            while not self.controls.empty():
                self.control(*self.controls.get())
            self.step()

    def step(self):
        batch = self.schedule()
        if not batch:
            self.process_model_outputs()
            time.sleep(0.001)
            return
        mark = f"execute_context_0(0)_generation_{len(batch)}({len(batch)})"
        with torch.profiler.record_function(mark):
            is_synchronous = FAULT == "synchronous-outputs"
            tokens = self.execute_model(
                batch, None if is_synchronous else self.process_model_outputs
            )
            self.unprocessed = list(zip(batch, tokens, strict=True))
            if is_synchronous:
                self.process_model_outputs()

    def schedule(self):
        self.running = [each for each in self.running if each.tokens_left]
        while not self.waiting.empty() and len(self.running) < MAX_BATCH:
            self.running.append(self.waiting.get())
        for request in self.running:
            request.tokens_left -= 1
        return self.running

    def execute_model(self, batch, while_device_runs):
        ends_at = time.monotonic() + STEP_S
        windows = torch.stack([each.window for each in batch])
        if ON_GPU:
            tokens = self.model.forward(windows)
        else:
            pending = self.stream.submit(self.model.forward, windows)
        if while_device_runs:
            while_device_runs()
        if not ON_GPU:
            tokens = pending.result()
            time.sleep(max(0, ends_at - time.monotonic()))
        for request, window in zip(
            batch, torch.cat([windows[:, 1:], tokens[:, None]], 1), strict=True
        ):
            request.window = window
        return tokens.tolist()

    def process_model_outputs(self):
        for request, token in self.unprocessed:
            # In few calls, since a torch trace records every one.
            sorted(map(math.exp, LOGITS))
            request.texts.put(f" word{token}")
        self.unprocessed = []

    def control(self, route, done):
        """PyTorch's profiler records the thread that starts it."""
        if route == "/start_profile":
            self.profiler = torch.profiler.profile(with_stack=True)
            self.profiler.start()
        else:
            self.profiler.stop()
            folder = Path(os.environ["VLLM_TORCH_PROFILER_DIR"])
            folder.mkdir(parents=True, exist_ok=True)
            self.profiler.export_chrome_trace(str(folder / "rank0.json"))
        done.set()


def serve(engine, port):
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def log_request(self, *_):
            pass

        def begin(self):
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            self.begin()
            # perfci asks for traces only from a server that has an engine's metrics.
            self.wfile.write(f"vllm:num_requests_waiting {engine.waiting.qsize()}\n".encode())

        def do_POST(self):
            if self.path in ("/start_profile", "/stop_profile"):
                engine.controls.put((self.path, done := threading.Event()))
                done.wait()
                return self.begin()
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            length = body["max_tokens"]
            request = Request(length, torch.randint(VOCABULARY, [WINDOW], device=DEVICE))
            engine.waiting.put(request)
            self.begin()
            for left in reversed(range(length)):
                choice = {"text": request.texts.get(), "finish_reason": None if left else "length"}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            return self.wfile.write(b"data: [DONE]\n\n")

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    threading.Thread(target=engine.run, name="engine", daemon=True).start()
    Server(("127.0.0.1", port), Handler).serve_forever()


def layers_in_a_step(model):
    """Return how many layers fill a step on this GPU."""
    windows = torch.zeros(MAX_BATCH, WINDOW, dtype=torch.long, device=DEVICE)
    began = time.monotonic()
    for _ in range(20):
        model.forward(windows).tolist()
    layer_s = (time.monotonic() - began) / 20 / SETTINGS["layers"]
    return max(2, round(STEP_S / layer_s))


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1] == "--layers":
        print(layers_in_a_step(Engine().model))
    else:
        serve(Engine(), int(sys.argv[1]))
