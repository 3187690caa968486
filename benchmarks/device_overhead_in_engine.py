"""The half of device_overhead.py that runs in an engine's own Python, over the device."""

import sys
import time

import vllm
from perfci_device import Device

CONCURRENCY = 40
OUTPUT_TOKENS = 256


class Totals:
    steps = 0
    cpu_s = 0.0


def timed(function, sign=1):
    def wrapper(*args, **kwargs):
        start_s = time.thread_time()
        try:
            return function(*args, **kwargs)
        finally:
            Totals.cpu_s += sign * (time.thread_time() - start_s)

    return wrapper


def count_steps():
    launch = Device.launch

    def counted(device, *batch):
        Totals.steps += 1
        launch(device, *batch)

    Device.launch = counted


def time_the_old_worker():
    from vllm.worker.worker import Worker

    execute_model = timed(Worker.execute_model)

    def without_the_engines_callback(worker, execute_model_req=None):
        if execute_model_req and execute_model_req.async_callback:
            execute_model_req.async_callback = timed(execute_model_req.async_callback, sign=-1)
        return execute_model(worker, execute_model_req)

    Worker.execute_model = without_the_engines_callback


def time_the_current_worker():
    from perfci_device.vllm_v1 import SimulatedWorker

    SimulatedWorker.execute_model = timed(SimulatedWorker.execute_model)
    SimulatedWorker.sample_tokens = timed(SimulatedWorker.sample_tokens)
    Device.wait = timed(Device.wait)


def main():
    count_steps()
    if vllm.__version__.startswith("0.6."):
        time_the_old_worker()
    else:
        time_the_current_worker()
    engine = vllm.LLM(sys.argv[1], max_model_len=512)
    Totals.steps, Totals.cpu_s = 0, 0.0
    sampling = vllm.SamplingParams(max_tokens=OUTPUT_TOKENS, ignore_eos=True)
    engine.generate([f"request {number}" for number in range(CONCURRENCY)], sampling)
    print("RESULT", vllm.__version__, Totals.steps, f"{1000 * Totals.cpu_s / Totals.steps:.3f}")


if __name__ == "__main__":
    main()
