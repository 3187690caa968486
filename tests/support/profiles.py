"""Profiles and traces whose true content a test chooses."""

import json

THREAD = "_bootstrap (threading.py:1002);run (threading.py:982)"


def folded(stacks, *, times=1, folder="", line=7):
    """From {"thread: caller > callee@file.py": samples} to py-spy's raw format."""
    threads, lines = {}, []
    for stack, count in stacks.items():
        thread, _, calls = stack.rpartition(": ")
        frames = []
        if thread:
            frames = [
                f"thread ({threads.setdefault(thread, 100 + len(threads))}): {thread}",
                THREAD,
            ]
        for call in calls.split(" > "):
            name, _, file = call.partition("@")
            frames.append(f"{name} ({file or folder + 'engine.py'}:{line})")
        lines.append(f"{';'.join(frames)} {round(count * times)}\n")
    return "".join(lines)


def event(category, name, start_us, length_us, thread=1):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start_us,
        "dur": length_us,
    }


def engine_events(steps, *, synchronous=False, extra_us=0):
    """Each step schedules for 500 us, runs a 10 ms kernel and processes outputs for 2 ms."""
    now = 1_700_000_000_000_000
    for _ in range(steps):
        launch = now + 500 + extra_us
        done = launch + 10_000
        end = done + (2000 if synchronous else 0)
        calls = [
            ("step", now, end - now),
            ("schedule", now, 500),
            ("execute_model", launch, 10_000),
            ("_process_model_outputs", done if synchronous else launch + 100, 2000),
        ]
        for name, start, length in calls + [("audit", now + 500, extra_us)] * bool(extra_us):
            yield event("python_function", f"vllm/engine.py(12): {name}", start, length)
        yield event("cuda_runtime", "cudaLaunchKernel", launch, 10)
        yield event("kernel", "gemm", launch, 10_000, thread=7)
        now = end


def trace(events):
    return json.dumps({"schemaVersion": 1, "traceEvents": list(events), "traceName": "t"})
