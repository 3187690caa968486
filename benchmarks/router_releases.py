"""Count one release of a router against another, before a toy engine, over standard workloads.

Usage: python -m benchmarks.router_releases [--prepare] PACKAGE OLD NEW [WORKLOAD]...

PACKAGE is sglang-router, vllm-router or litellm. Install with --prepare first, and then run it in a
network namespace. A Rust router takes about a minute of CPU, and LiteLLM five.
"""

import subprocess
import sys
from pathlib import Path

import tomli_w

from perfci.system.home import home_dir

CHAT_SERVER = Path(__file__).resolve().parents[1] / "tests" / "support" / "chat_server.py"
_RUST_FLAGS = "--host {host} --port {port} --worker-urls {upstreams} --policy round_robin"
COMMANDS = {
    "sglang-router": f"{{python}} -m sglang_router.launch_router {_RUST_FLAGS}",
    "vllm-router": f"vllm-router {_RUST_FLAGS}",
    "litellm": "litellm --host {host} --port {port} --model openai/m --api_base {upstreams_csv}/v1",
}
_LITELLM = {
    "env": {"OPENAI_API_KEY": "none", "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    "ready": "/health/liveliness",
}


def suite_for(package: str, old: str, new: str, workloads: list[str]) -> Path:
    folder = home_dir("routers") / f"{package}-{old}-{new}"
    folder.mkdir(exist_ok=True)
    (folder / "speed.json").write_text('{"tpot_ms": 20, "max_streams": 2000, "context": 32768}')
    (folder / CHAT_SERVER.name).write_text(CHAT_SERVER.read_text())
    extra = "[proxy]" if package == "litellm" else ""
    targets = {
        f"{package}-{version}": {
            **{"kind": "command", "fronts": "engine", "command": COMMANDS[package]},
            "install": [f"{package}{extra}=={version}"],
            **(_LITELLM if package == "litellm" else {}),
        }
        for version in (old, new)
    }
    engine = {"kind": "command", "command": f"{{python}} {CHAT_SERVER.name} {{port}}"}
    scenario = {
        **{"subject": f"{package}-{new}", "reference": f"{package}-{old}", "model": "m"},
        **{"gpus_per_instance": 0, "workloads": workloads or "standard", "max_rounds": 4},
        "watch": ["instructions_per_token"],
    }
    tables = {"targets": targets | {"engine": engine}, "scenarios": {"chat": scenario}}
    (folder / "perfci.toml").write_text(tomli_w.dumps(tables))
    return folder / "perfci.toml"


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--prepare"]
    if len(words) < 3 or words[0] not in COMMANDS:
        sys.exit(__doc__)
    suite = suite_for(words[0], words[1], words[2], words[3:])
    command = "prepare" if "--prepare" in sys.argv else "versus"
    sys.exit(subprocess.call([Path(sys.executable).with_name("perfci"), command, suite]))
