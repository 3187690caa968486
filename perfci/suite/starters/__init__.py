"""A first suite for a repository, from a look at its clone. Each kind has a template here."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from perfci.errors import BadInput
from perfci.suite.reader import parse_suite
from perfci.suite.starters.clone import packaging_of
from perfci.system.git import GitError, git

GPU_MODEL = "Qwen/Qwen3-0.6B"
SIMULATED_MODEL = "perfci/simulated-chat"
STEP_MODEL = "32b-2xh100"
# Both models above reason, and call tools, in these formats.
PARSER_FLAGS = {
    "vllm": "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes",
    "sglang": "--reasoning-parser qwen3 --tool-call-parser qwen",
}

# A kind is known by files that only it has. Anything else is a "router" or a "command".
_MARKS = {
    "llumnix": "llumnix/entrypoints/vllm/api_server.py",
    "llumnix-gateway": "cmd/gateway/main.go python/llumnix",
    "vllm": "vllm/engine/arg_utils.py",
    "sglang": "python/sglang/launch_server.py",
}
_ONLY_FOR_ENGINES = (
    "# Uncomment these if your server runs vLLM or SGLang, or uses perfci_device.Device.\n"
)
_GITHUB = re.compile(r"(?:^|[/@])github\.com(?::[0-9]+/|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/*$", re.A)


@dataclass(frozen=True)
class Serving:
    """The keys of one kind's scenarios."""

    targets: dict[str, object]
    on_gpus: dict[str, object]
    simulated: dict[str, object]
    # What replaces `targets` in the two scenarios on the simulated device, and in the timed one.
    simulated_targets: dict[str, object] = field(default_factory=dict)
    timed_targets: dict[str, object] = field(default_factory=dict)
    simulated_template: str = "simulated"


def _engine(kind: str, subject: str, /, **timed_targets: object) -> Serving:
    flags = {"engine_args": PARSER_FLAGS[kind]}
    return Serving(
        targets={"subject": subject},
        on_gpus={"model": GPU_MODEL, **flags},
        simulated={"step_model": STEP_MODEL, "model": SIMULATED_MODEL, **flags},
        timed_targets=timed_targets,
    )


_SERVING = {
    "vllm": _engine("vllm", "vllm"),
    "sglang": _engine("sglang", "sglang"),
    "router": _engine("vllm", "router", subject="router-of-two", instances=2),
    # This Llumnix has only /generate, and so no parser.
    "llumnix": Serving(
        targets={"subject": "llumnix", "reference": "vllm"},
        on_gpus={
            "model": "Qwen/Qwen2-7B",
            "engine_args": "--max-model-len 8192",
            "instances": 1,
            "max_overhead_pct": 5,
        },
        simulated={"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        simulated_template="simulated-llumnix",
    ),
    # The gateway reads a model's folder.
    "llumnix-gateway": Serving(
        targets={"subject": "llumnix"},
        on_gpus={"model": "/models/Qwen3-8B", "engine_args": PARSER_FLAGS["vllm"]},
        simulated={"model": "/models/Qwen3-8B", "engine_args": PARSER_FLAGS["vllm"]},
        simulated_targets={"subject": "llumnix-simulated"},
    ),
    "command": Serving({"subject": "server"}, {}, {"model": SIMULATED_MODEL}),
}


@dataclass(frozen=True)
class Starter:
    path: Path
    project: str
    kind: str
    # Whether it has lines marked EDIT, which are guesses.
    has_guesses: bool


def write_starter(folder: Path) -> Starter:
    root = _root_of(folder)
    path = root / "perfci.toml"
    marked = (k for k, marks in _MARKS.items() if all((root / m).exists() for m in marks.split()))
    kind = next(marked, "")
    found = packaging_of(root, "python" if kind == "sglang" else ".")
    kind = kind or ("router" if found.is_router else "command")
    remote, url = _remote(root)
    name = _name(url or root.name)
    github = _GITHUB.search(url)
    for_two = {"args": "--static-models {model},{model}"} if found.names_each_model else {}
    template = f"{_template('project')}\n{_template(kind)}\n"
    if not found.has_submodules:
        template = template.replace("$submodules\n", "")
    text = Template(template).substitute(
        name=_quoted(name),
        repo=_quoted(url or "."),
        branch=_quoted(_branch(root, remote)),
        github=f"github = {_quoted(github[1])}" if github else '# github = "your-org/repository"',
        install=_lines({"install": [found.install]}) if found.install else '# install = ["."]',
        python=_quoted(found.python),
        submodules="submodules = true",
        command=_quoted(found.command),
        args_for_two=_lines(for_two),
    )
    text = re.sub(r"\n{3,}", "\n\n", text + _scenarios(kind))
    parse_suite(text, f"the suite for {root}", root)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BadInput(f"{path} exists already. Edit it, or move it away first.") from None
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}. Use a clone of yours.") from error
    return Starter(path, name, kind, "# EDIT" in text)


def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")


def _scenarios(kind: str) -> str:
    serving = _SERVING[kind]
    model = (
        '# The model\'s name in requests, and {model} in the command.\n# model = "Qwen/Qwen3-8B"'
    )
    on_gpus = Template(_template("chat")).substitute(
        targets=_lines(serving.targets),
        engine=f"# The model and flags that you serve.\n{_lines(serving.on_gpus)}"
        if serving.on_gpus
        else model,
        policy="# 0 runs on the CPU.\n# gpus_per_instance = 1"
        if kind == "command"
        else 'on = ["push"]',
    )
    targets = serving.targets | serving.simulated_targets
    simulated = Template(_template(serving.simulated_template)).substitute(
        targets=_lines(targets),
        timed_targets=_lines(targets | serving.timed_targets),
        engine=_lines(serving.simulated),
    )
    if kind == "command":
        # Nothing says that this server has an engine which the device can drive.
        simulated = _ONLY_FOR_ENGINES + re.sub(r"^(?=[^#\n])", "# ", simulated, flags=re.MULTILINE)
    return f"{on_gpus}\n{simulated}"


def _lines(keys: Mapping[str, object]) -> str:
    return "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())


def _root_of(folder: Path) -> Path:
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder. Name a clone of the repository to watch.")
    try:
        return Path(git("rev-parse", "--show-toplevel", cwd=folder).removesuffix("\n"))
    except GitError as error:
        raise BadInput(
            f"{folder.absolute()}: {error}\nRun this in a clone of the repository to watch."
        ) from error


def _remote(root: Path) -> tuple[str, str]:
    """Return the remote's name and URL, without any password, since pages show a suite."""
    names = _asked(root, "remote").split()
    if not names:
        return "", ""
    name = "origin" if "origin" in names else names[0]
    url = _asked(root, "config", "--get", f"remote.{name}.url")
    url = re.sub(r"^(https?://)[^/]*@", r"\1", url, flags=re.IGNORECASE)
    return name, re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)


def _branch(root: Path, remote: str) -> str:
    """Return the main line, and not whatever topic happens to be checked out."""
    prefix = f"refs/remotes/{remote}/"
    if default := remote and _asked(root, "symbolic-ref", f"{prefix}HEAD"):
        return default.removeprefix(prefix)
    for name in ("main", "master"):
        if _asked(root, "for-each-ref", f"refs/heads/{name}", f"{prefix}{name}"):
            return name
    return _asked(root, "branch", "--show-current") or "main"


def _name(location: str) -> str:
    last = re.split(r"[/:]", re.sub(r"/*(\.git)?/*$", "", location))[-1]
    return re.sub(r"[^a-z0-9._]+", "-", last.lower()).strip("-._")[:64] or "project"


def _asked(root: Path, *args: str) -> str:
    try:
        return git(*args, cwd=root).strip()
    except GitError:
        return ""


def _quoted(text: str) -> str:
    """TOML reads JSON's escapes, except those of surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
