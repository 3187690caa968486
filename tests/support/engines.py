"""Where tests/engines/setup.sh puts real vLLM and its model."""

import os
from pathlib import Path

ENGINES = Path(os.environ.get("PERFCI_ENGINES_DIR", "~/.cache/perfci-engines")).expanduser()
MODEL = ENGINES / "models" / "SmolLM2-135M-Instruct"
