"""NVML's stand-in library, for commands that are run with its variables."""

import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "fixtures" / "nvml_stand_in.c"


def with_simulated_nvml(library_folder, switches_folder):
    library = library_folder / "libnvidia-ml.so.1"
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, SOURCE], check=True)
    added = {"LD_LIBRARY_PATH": str(library_folder), "SIMULATED_NVML": str(switches_folder)}
    return os.environ | added
