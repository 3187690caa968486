"""Fetch a scenario's model before any trial, as its engines will ask for it."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from perfci.suite.model import Scenario, Target
from perfci.system.git.remote import remote_timeout_s
from perfci.system.processes import ProcessTree
from perfci.system.watchdog import TimedOut, run_to_end
from workers.environments import simulated_chat
from workers.environments.hub_download import ANSWER_MARK, Download, DownloadOutcome
from workers.failures import StageFailed, during, last_error
from workers.workspace.workspace import Workspace

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_OFFLINE = {"HF_HUB_OFFLINE": "1"}
# By vLLM's --load-format. Where a model has consolidated files too, "auto" needs both kinds:
# current vLLM loads those, and older ones the others.
_ANY_WEIGHTS = ("*.safetensors", "*.bin", "*.pt")
_WEIGHTS_BY_FORMAT = {
    "dummy": (),
    "mistral": ("consolidated*.safetensors",),
    "npcache": ("*.bin",),
    "pt": ("*.pt",),
}


def fetch_model(scenario: Scenario, target: Target, cwd: Path, workspace: Workspace) -> Path | None:
    """Return the tokenizer's file. `cwd` is the server's, where a relative path starts."""
    if not scenario.model:
        return None
    is_engine = target.kind != "command"
    if is_engine and scenario.model == simulated_chat.NAME and not scenario.is_simulated:
        reason = f'{scenario.model} has no weights. Name another "model", or set "device".'
        raise StageFailed("model", reason)
    flags = _flags(f"{scenario.engine_args} {target.args}") if is_engine else {}
    weights: tuple[str, ...] = ()
    if is_engine and not scenario.is_simulated:
        weights = _WEIGHTS_BY_FORMAT.get(flags.get("--load-format", "").lower(), _ANY_WEIGHTS)
    revision = flags.get("--revision")
    model = Download(scenario.model, revision, weights, flags.get("--download-dir"))
    folder = _folder_of(model, target, cwd, workspace)
    if flags.keys() & {"--tokenizer", "--tokenizer-revision"}:
        name = flags.get("--tokenizer", scenario.model)
        tokenizer = Download(name, flags.get("--tokenizer-revision", revision))
        folder = _folder_of(tokenizer, target, cwd, workspace)
    return _tokenizer_in(folder)


def _flags(line: str) -> dict[str, str]:
    """Parse flags under vLLM's names. _ stands for -, and the last repeat of a flag counts."""
    words = [part for word in shlex.split(line) for part in word.split("=", 1)]
    flags = {word.replace("_", "-"): value for word, value in pairwise(words)}
    if "--tokenizer-path" in flags:
        flags["--tokenizer"] = flags["--tokenizer-path"]
    return flags


def _tokenizer_in(folder: Path | None) -> Path | None:
    return folder / "tokenizer.json" if folder and (folder / "tokenizer.json").is_file() else None


def _folder_of(download: Download, target: Target, cwd: Path, workspace: Workspace) -> Path | None:
    """Fetch a model and return its folder, or None if only the server can resolve the name."""
    name, is_engine = download.name, target.kind != "command"
    if name == simulated_chat.NAME:
        folders = [_simulated_chat(target, workspace)]
    elif Path(name).is_absolute():
        if is_engine and not target.image and not Path(name).exists():
            raise StageFailed("model", f'{name} is not on this host. Correct "model" in the suite.')
        folders = [Path(name)]
    elif is_engine and "VLLM_USE_MODELSCOPE" not in target.env and not os.path.lexists(cwd / name):
        folders = _fetch_for_engine(download, target, workspace)
    elif _HUB_NAME.fullmatch(name):
        folders = _fetch_tokenizer(download, target, workspace)
    else:
        folders = []
    for folder in folders:
        paths = _with_linked_files(folder)
        workspace.model_paths += [path for path in paths if path not in workspace.model_paths]
        workspace.allow_reading(*paths)
    return folders[0] if folders else None


def _simulated_chat(target: Target, workspace: Workspace) -> Path:
    source = Download(simulated_chat.TOKENIZER_SOURCE)
    answer = _ask(source, target, workspace, _OFFLINE)
    if not answer.folders:
        answer = _ask(source, target, workspace, {})
    if not answer.folders:
        raise _failure(source, answer)
    cache = workspace.temp / "hub"
    workspace.variables |= _OFFLINE | {"HF_HUB_CACHE": str(cache)}
    return simulated_chat.write_to_hub_cache(Path(answer.folders[0]) / "tokenizer.json", cache)


def _fetch_for_engine(download: Download, target: Target, workspace: Workspace) -> list[Path]:
    answer = _ask(download, target, workspace, {})
    if answer.problem in (None, "not cached"):
        return list(map(Path, answer.folders))
    if cached := _ask(download, target, workspace, _OFFLINE).folders:
        # Otherwise the engine would ask the hub too, and fail or wait.
        workspace.variables |= _OFFLINE
        return list(map(Path, cached))
    if not _HUB_NAME.fullmatch(download.name):
        return []
    raise _failure(download, answer)


def _fetch_tokenizer(download: Download, target: Target, workspace: Workspace) -> list[Path]:
    """Fetch the tokenizer if possible. A command's model may be any name, so errors are ignored."""
    cached = list(map(Path, _ask(download, target, workspace, _OFFLINE).folders))
    if cached and _tokenizer_in(cached[0]):
        return cached
    return list(map(Path, _ask(download, target, workspace, {}).folders)) or cached


def _failure(download: Download, answer: DownloadOutcome) -> StageFailed:
    model = f"{download.name} at {download.revision}" if download.revision else download.name
    if answer.problem == "unreachable":
        reason = f"{model} is not in the cache, and the hub does not answer ({answer.detail})"
        return StageFailed("model", reason, cause="hub")
    if answer.problem == "no room":
        reason = f"cannot store {model}: {answer.detail}. Set HF_HOME to a folder with room."
        return StageFailed("worker", reason)
    return StageFailed(
        "model",
        f'the hub does not give {model} ({answer.detail}). Correct "model" or --revision in the '
        "suite; for a private or gated model, set HF_TOKEN on the worker.",
    )


def _ask(
    download: Download, target: Target, workspace: Workspace, more_env: Mapping[str, str]
) -> DownloadOutcome:
    """Download outside the sandbox with the worker's token, since no commit's code runs."""
    of_target = {name: text for name, text in target.env.items() if name.startswith("HF_")}
    env = {**os.environ, **of_target, **more_env, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    argv = [sys.executable, "-m", Download.__module__, json.dumps(asdict(download))]
    log = workspace.new_records_folder() / "hub.log"
    with during("worker"):
        idle_timeout_s = remote_timeout_s()
    tree = ProcessTree(argv, env=env, cwd=log.parent, log_path=log, stop_grace_s=1)
    try:
        run_to_end(tree, log, workspace.cancelled, idle_timeout_s=idle_timeout_s)
    except TimedOut as error:
        return DownloadOutcome(problem="unreachable", detail=f"the download {error}")
    _, mark, answer = log.read_text(errors="replace").rpartition(ANSWER_MARK)
    if not mark:
        raise StageFailed("worker", f"the download of {download.name} broke off{last_error(log)}")
    return DownloadOutcome(**json.loads(answer.partition("\n")[0]))


def _with_linked_files(folder: Path) -> list[Path]:
    """A snapshot links to its model's blobs, and those may link to a store that models share."""
    root = folder.parents[1] if folder.parent.name == "snapshots" else folder
    targets = (Path(os.path.realpath(path)) for path in folder.rglob("*") if path.is_symlink())
    return [root, *(path for path in targets if not path.is_relative_to(root.resolve()))]
