"""A small environment for one commit's own packages, on top of a layer."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from workers.environments.layers import Installation, Wheel
from workers.workspace.workspace import Workspace

MAX_SCRIPT_BYTES = 2**16


def build_overlay(
    folder: Path, installation: Installation, wheels: Sequence[Wheel], workspace: Workspace
) -> None:
    def uv(doing: str, *args: str | Path) -> None:
        workspace.run("install", doing, [find_uv_bin(), "--no-cache", *args], folder.parent, {})

    uv("making the environment", "venv", "--no-project", "--python", installation.python, folder)
    layer_packages = next(installation.layer.glob("lib/python*/site-packages"))
    own_packages = folder / layer_packages.relative_to(installation.layer)
    # addsitedir, unlike a bare path, also runs the layer's own .pth files.
    (own_packages / "perfci-layer.pth").write_text(
        f"import site; site.addsitedir({str(layer_packages)!r})\n"
    )
    _adopt_scripts(installation.layer, folder)
    if wheels:
        options = (
            "--no-deps",
            "--reinstall",
            "--compile-bytecode",
            "--python",
            folder / "bin/python",
        )
        uv("installing the package", "pip", "install", *options, *(each.path for each in wheels))


def _adopt_scripts(layer: Path, overlay: Path) -> None:
    """A dependency's command, such as uvicorn, must see the commit's packages too."""
    old_python, new_python = (bytes(folder / "bin" / "python") for folder in (layer, overlay))
    for script in (layer / "bin").iterdir():
        adopted = overlay / "bin" / script.name
        if adopted.exists():
            continue
        if script.is_symlink() or not script.is_file() or script.stat().st_size > MAX_SCRIPT_BYTES:
            adopted.symlink_to(script)
        else:
            adopted.write_bytes(script.read_bytes().replace(old_python, new_python))
            shutil.copymode(script, adopted)
