"""A first suite for a repository, from a look at its clone. Each kind has a template here."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template

from perfci.errors import BadInput
from perfci.suite.reader import parse_suite
from perfci.system.git import GitError, git

# A kind is known by a file that only it has. Anything else is a "command".
_MARKS = {
    "llumnix": "llumnix/entrypoints/vllm/api_server.py",
    "llumnix-gateway": "cmd/gateway/main.go python/llumnix",
    "vllm": "vllm/engine/arg_utils.py",
}
_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The simulated scenario's subject, reference and model. The gateway reads a model's folder.
_SIMULATED = {
    "llumnix": ("llumnix", "vllm", _SMALL_MODEL),
    "llumnix-gateway": ("llumnix-simulated", None, "/models/Qwen2-7B"),
    "vllm": ("vllm", None, _SMALL_MODEL),
    "command": ("server", None, _SMALL_MODEL),
}
_ONLY_FOR_ENGINES = (
    "# EDIT: uncomment this if your server runs vLLM, fronts it or uses perfci_device.Device.\n"
)
_INSTALLS = {"pyproject.toml": ".", "setup.py": ".", "requirements.txt": "-r requirements.txt"}
_GITHUB = re.compile(r"(?:^|[/@])github\.com(?::[0-9]+/|[:/])([\w.-]+/[\w.-]+?)(?:\.git)?/*$", re.A)


@dataclass(frozen=True)
class Starter:
    path: Path
    project: str
    kind: str


def write_starter(folder: Path) -> Starter:
    root = _root_of(folder)
    path = root / "perfci.toml"
    marked = (k for k, marks in _MARKS.items() if all((root / m).exists() for m in marks.split()))
    kind = next(marked, "command")
    remote, url = _remote(root)
    name = _name(url or root.name)
    github = _GITHUB.search(url)
    install = next((each for file, each in _INSTALLS.items() if (root / file).is_file()), None)
    text = Template(f"{_template('project')}\n{_template(kind)}\n").substitute(
        name=_quoted(name),
        repo=_quoted(url or "."),
        branch=_quoted(_branch(root, remote)),
        github=f"github = {_quoted(github[1])}" if github else '# github = "your-org/repository"',
        install=f"install = [{_quoted(install)}]" if install else '# install = ["."]',
    )
    text += _simulated_scenario(kind)
    parse_suite(text, f"the suite for {root}", root)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BadInput(f"{path} exists already. Edit it, or move it away first.") from None
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}. Use a clone of yours.") from error
    return Starter(path, name, kind)


def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")


def _simulated_scenario(kind: str) -> str:
    subject, reference, model = _SIMULATED[kind]
    targets = f"subject = {_quoted(subject)}"
    if reference:
        targets += f"\nreference = {_quoted(reference)}"
    text = Template(_template("simulated")).substitute(targets=targets, model=_quoted(model))
    if kind != "command":
        return text
    # Nothing says that this server has an engine which the device can drive.
    return _ONLY_FOR_ENGINES + re.sub(r"^(?=[^#\n])", "# ", text, flags=re.MULTILINE)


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
    """Its name and its URL, less any password or token: a suite is shown on pages."""
    names = _asked(root, "remote").split()
    if not names:
        return "", ""
    name = "origin" if "origin" in names else names[0]
    url = _asked(root, "config", "--get", f"remote.{name}.url")
    url = re.sub(r"^(https?://)[^/]*@", r"\1", url, flags=re.IGNORECASE)
    return name, re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)


def _branch(root: Path, remote: str) -> str:
    """The main line, and not whatever topic happens to be checked out."""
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
