"""A small environment for one commit's own packages, on top of a layer."""

import shutil
from pathlib import Path

from workers.environments.installation import Installation
from workers.environments.layers import install_lines
from workers.environments.uv import Uv

MAX_SCRIPT_BYTES = 2**16


def build_overlay(folder: Path, installation: Installation, uv: Uv) -> None:
    uv.make_environment(folder)
    # addsitedir, unlike a bare path, also runs a layer's own .pth files. cuda.pathfinder looks for
    # CUDA's libraries under site.PREFIXES alone, and would otherwise take the host's toolkit.
    (packages_in(folder) / "perfci-layer.pth").write_text(
        "".join(
            f"import site; site.addsitedir({str(packages_in(layer))!r}); "
            f"site.PREFIXES.append({str(layer)!r})\n"
            for layer in (installation.layer, *installation.kernel_layers)
        )
    )
    _copy_scripts(installation.layer, folder)
    lines = [*installation.published, *(wheel.path.as_uri() for wheel in installation.wheels)]
    if lines:
        options = installation.options if installation.published else ()
        # No other commit has these files, so they would only fill uv's cache.
        flags = ("--no-cache", "--reinstall")
        install_lines(uv, [*options, *lines], folder, *flags)


def packages_in(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"))


def _copy_scripts(layer: Path, overlay: Path) -> None:
    """A dependency's command, such as uvicorn, must see the commit's packages too."""
    old_python, new_python = (bytes(folder / "bin" / "python") for folder in (layer, overlay))
    for script in (layer / "bin").iterdir():
        copy = overlay / "bin" / script.name
        if copy.exists():
            continue
        if script.is_symlink() or not script.is_file() or script.stat().st_size > MAX_SCRIPT_BYTES:
            copy.symlink_to(script)
        else:
            copy.write_bytes(script.read_bytes().replace(old_python, new_python))
            shutil.copymode(script, copy)
