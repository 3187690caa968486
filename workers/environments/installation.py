"""What a target installs at one commit: its own wheels, and the layer beneath them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from perfci.suite.model import Target
from workers.environments.layers import layer_for
from workers.environments.locks import LockStore
from workers.environments.precompiled import kernels_for
from workers.environments.pythons import base_python
from workers.environments.requirements import Requirements, package_name, requirements_of
from workers.environments.resolving import Resolver
from workers.environments.sources import Source
from workers.environments.uv import Uv, cutoff_options
from workers.environments.wheels import (
    Wheel,
    build_wheel,
    dependencies_among,
    read_wheel,
    wheel_from_elsewhere,
)
from workers.failures import during
from workers.workspace.cache import key_of
from workers.workspace.workspace import Workspace


@dataclass(frozen=True)
class Installation:
    """Every field goes into the key of a commit's entry in the cache."""

    layer: Path
    checkout: Path
    # The option lines of the lock, such as --extra-index-url.
    options: tuple[str, ...]
    # These two go into an overlay, never into the layer: what was built from folders, and the
    # lock's lines for wheels that are published for this very commit.
    wheels: tuple[Wheel, ...]
    published: tuple[str, ...]
    # Those of the wheels that are not the target's own package.
    dependencies: tuple[Wheel, ...]
    notes: tuple[str, ...]
    # Environments that hold the GPU kernels which were downloaded for the layer.
    kernel_layers: tuple[Path, ...] = ()

    @property
    def own_packages(self) -> tuple[str, ...]:
        return (*(wheel.name for wheel in self.wheels), *map(package_name, self.published))

    @property
    def code_key(self) -> str:
        """A key that is equal for the same installed files, whichever commit they come from."""
        return key_of(
            self.layer.name,
            [wheel.contents for wheel in self.wheels],
            self.published,
            *(layer.name for layer in self.kernel_layers),
        )

    def without_own_package(self) -> "Installation":
        vllm = tuple(line for line in self.published if package_name(line) == "vllm")
        return replace(self, wheels=self.dependencies, published=vllm)


class Installer:
    """Creating this builds the commit's wheels, since they declare its other requirements."""

    def __init__(
        self, target: Target, source: Source, workspace: Workspace, locks: LockStore
    ) -> None:
        python = base_python(target.python)
        workspace.allow_reading(python.parents[1])
        with during("install"):
            self._kernels = kernels_for(target, source)
        tools = (target.build_requires, cutoff_options(target), self._kernels.variables)
        key = key_of(source.key, python, target.install, target.env, tools)
        uv_in = partial(Uv, target, source, python, workspace)
        entry = workspace.entry(
            f"wheels-{key}", lambda entry: self._build_wheels(uv_in(source.place_in(entry)), entry)
        )
        self.uv = uv_in(source.path_in(entry))
        self.requirements = _requirements(self.uv)
        self.wheels = tuple(
            read_wheel(entry / f"wheel-{index}", package)
            if package.is_in(self.uv.checkout)
            else wheel_from_elsewhere(self.uv, package, self.requirements)
            for index, package in enumerate(self.requirements.local)
        )
        self.resolver = Resolver(self.uv, self.requirements, self.wheels, locks)

    def install(self, pins: Mapping[str, str]) -> Installation:
        lock = self.resolver.lock(pins)
        commit, options = self.uv.source.commit, self.requirements.options
        of_commit = [line for line in lock if commit and commit in line]
        shared = [line for line in lock if line not in of_commit]
        packages = dict(zip(self.wheels, self.requirements.local, strict=True))
        return Installation(
            layer=layer_for(self.uv, shared),
            checkout=self.uv.checkout,
            options=tuple(options),
            wheels=self.wheels,
            published=tuple(line for line in of_commit if line not in options),
            dependencies=dependencies_among(packages, self.uv.checkout),
            notes=self._kernels.notes if self.wheels else (),
        )

    def _build_wheels(self, uv: Uv, entry: Path) -> None:
        requirements = _requirements(uv)
        for index, package in enumerate(requirements.local):
            if package.is_in(uv.checkout):
                build_wheel(uv, package, requirements, self._kernels, entry / f"wheel-{index}")


def _requirements(uv: Uv) -> Requirements:
    commit, root = uv.source.commit, uv.source.root_above(uv.checkout)
    with during("install"):
        return requirements_of(
            uv.target, uv.checkout, confined=uv.workspace.sandbox, commit=commit, root=root
        )
