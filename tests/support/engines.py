"""Where tests/engines/setup.sh puts real vLLM and its model."""

import os
from pathlib import Path

ENGINES = Path(os.environ.get("PERFCI_ENGINES_DIR", "~/.cache/perfci-engines")).expanduser()
MODEL = ENGINES / "models" / "SmolLM2-135M-Instruct"
VISION_MODEL = ENGINES / "models" / "SmolVLM-256M-Instruct"
OLDEST_VLLM, NEWEST_VLLM = "vllm-0.11.0", "vllm-0.36.0"
SGLANGS = ("sglang-0.5.23", "sglang-1.0.1")
