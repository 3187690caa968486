"""Ask an interpreter what it has installed, without importing an engine."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from workers.failures import StageFailed
from workers.workspace.workspace import Workspace

_MARK = "perfci-inventory:"
# This runs in the target's interpreter. Reading an engine's source takes milliseconds, while its
# --help takes as long as a launch and may need a GPU.
INVENTORY_SCRIPT = r"""
import json, pathlib, platform, re
from importlib import metadata, util

packages = [(each.metadata["Name"], each.version) for each in metadata.distributions()]
specs = filter(None, map(util.find_spec, ["vllm", "sglang", "llumnix"]))
roots = {s.name: pathlib.Path(*list(s.submodule_search_locations or [])[:1]) for s in specs}

def files(engine, *patterns):
    return [f for p in patterns for f in roots[engine].glob(p)] if engine in roots else []

def source(engine, *patterns):
    text = "\n".join(f.read_text("utf-8", "replace") for f in files(engine, *patterns))
    return re.sub(r"(?m)^\s*#.*", "", text)

entry_points = [str(f.relative_to(roots["vllm"])) for f in files("vllm", "entrypoints/**/*.py")]
vllm = source("vllm", "engine/arg_utils.py", "entrypoints/**/cli_args.py")
vllm_flags = re.findall(r"add_argument\(\s*(?:.-\w+.,\s*)?.(--[\w-]+)", vllm)
# Each field of these classes becomes a flag.
for body in re.findall(r"(?ms)^class \w*FrontendArgs\b.*?(?=^[\w@]|\Z)", vllm):
    vllm_flags += ["--" + name.replace("_", "-") for name in re.findall(r"(?m)^    (\w+): ", body)]
# Classes with V1 in their name belong to another server, which has other flags.
llumnix = re.sub(r"(?ms)^class \w*V1.*?(?=^[\w@]|\Z)", "", source("llumnix", "arg_utils.py"))
llumnix_flags = re.findall("--[a-z-]+", llumnix)
found = [platform.python_version(), packages, list(roots), entry_points, llumnix_flags, vllm_flags]
print("MARK" + json.dumps(found))
""".replace("MARK", _MARK)


@dataclass(frozen=True)
class Inventory:
    # By canonical name, with "python" among them.
    packages: dict[str, str]
    # Which of vllm, sglang and llumnix can be imported.
    engines: frozenset[str]
    # What differs between versions and forks, read from their source.
    vllm_entry_points: frozenset[str]
    llumnix_flags: frozenset[str]
    # Without the --no-… forms that argparse adds.
    vllm_flags: frozenset[str]


def inventory_of(
    python: Path, cwd: Path, env: Mapping[str, str], workspace: Workspace
) -> Inventory:
    argv = [str(python), "-c", INVENTORY_SCRIPT]
    output = workspace.run("install", "listing the installed packages", argv, cwd, env)
    try:
        return read_inventory(output)
    except ValueError:
        raise StageFailed("install", f"{python} does not answer as Python does") from None


def read_inventory(output: str) -> Inventory:
    """Parse the output of INVENTORY_SCRIPT. Anything else raises ValueError."""
    version, packages, *found = json.loads(output.rpartition(_MARK)[2].partition("\n")[0])
    # Of two copies of a package, the first on the path is the one that is imported.
    versions = {canonicalize_name(name): str(number) for name, number in packages[::-1] if name}
    return Inventory({"python": version, **dict(sorted(versions.items()))}, *map(frozenset, found))
