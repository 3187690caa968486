"""Python imports this at start-up in every process of a simulated or a counted launch.

Each has a folder with a copy of this file, and one copy runs the next on the path.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

FOLDER = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every process's start)


def run_the_shadowed_sitecustomize() -> None:
    later = sys.path[sys.path.index(FOLDER) + 1 :]
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in later if folder != FOLDER])
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def attach_the_device() -> None:
    import_module("perfci_device.engines").watch_imports()
    stub_commands = f"{FOLDER}/bin"
    if stub_commands not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([stub_commands, *os.get_exec_path()])


if __name__ == "sitecustomize":
    if os.environ.get("PERFCI_COUNTS") == FOLDER:
        import_module("perfci_counting").attach()
    else:
        attach_the_device()
    run_the_shadowed_sitecustomize()
