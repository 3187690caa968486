"""The immutable environment that holds a lock's packages, shared by the commits that have it."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from workers.environments.requirements import package_name
from workers.environments.uv import Uv
from workers.workspace.cache import key_of


def layer_for(uv: Uv, lock: Sequence[str]) -> Path:
    # A folder of wheels in the checkout may hold other files at each commit.
    tree = uv.source.tree if "{checkout}" in str(uv.index_env) else None
    # An empty value is left out of the key, so that existing layers keep their names.
    index = [uv.index_env, tree] if uv.index_env else []
    key = key_of("\n".join(lock) + "\n", uv.python, *index)
    from_source = _source_packages(uv, lock, key) if uv.build_env else []
    name = f"layer-{key_of(key, uv.build_env) if from_source else key}"

    def build(folder: Path) -> None:
        uv.make_environment(folder)
        # A layer's files are links into uv's cache, which is then as damaged as the layer was.
        cache = ["--no-cache"] if name in uv.workspace.shared.damaged else []
        wheels = [line for line in lock if package_name(line) not in from_source]
        install_lines(uv, wheels, folder, *cache)
        if from_source:
            # uv's cache would hand over what was built under other variables.
            install_lines(uv, lock, folder, "--no-cache")

    return uv.workspace.layer(name, build)


def install_lines(uv: Uv, lines: Sequence[str], environment: Path, *options: str) -> None:
    """Install and compile bytecode, without which a launch of vLLM takes over a minute."""
    flags = ("--no-deps", "--compile-bytecode", *options)
    uv.install("installing the requirements", lines, environment, *flags)


def _source_packages(uv: Uv, lock: Sequence[str], key: str) -> list[str]:
    """Name the packages in the lock that have no wheel for this host."""

    def describe(folder: Path) -> None:
        (folder / "lock.txt").write_text("\n".join(lock) + "\n")
        uv.run(
            "looking for wheels",
            *("pip", "compile", "--quiet", "--no-deps", "--python", uv.python, folder / "lock.txt"),
            *("--output-file", folder / "pylock.toml"),
        )

    described = uv.workspace.layer(f"files-{key}", describe) / "pylock.toml"
    packages = tomllib.loads(described.read_text()).get("packages", [])
    return [
        package["name"]
        for package in packages
        if not package.get("wheels") and ".whl" not in str(package.get("archive"))
    ]
