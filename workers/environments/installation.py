"""What a target installs at one commit: its own wheels, and the layer beneath them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from workers.environments.layers import layer_for
from workers.environments.locks import LockStore
from workers.environments.precompiled import Kernels, kernels_for
from workers.environments.requirements import Requirements, package_name, requirements_of
from workers.environments.resolving import Resolver
from workers.environments.uv import Uv
from workers.environments.wheels import (
    Wheel,
    build_wheel,
    dependencies_among,
    read_wheel,
    wheel_from_elsewhere,
)
from workers.failures import during
from workers.workspace.cache import key_of


@dataclass(frozen=True)
class Installation:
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

    def __init__(self, uv: Uv, locks: LockStore) -> None:
        self._uv = uv
        target, source = uv.target, uv.source
        with during("install"):
            self._kernels: Kernels = kernels_for(target, source)
        tools = (target.build_requires, uv.cutoff, self._kernels.variables)
        key = key_of(source.key, uv.python, target.install, target.env, tools)
        entry = uv.workspace.entry(f"wheels-{key}", self._build_wheels)
        self.checkout = source.path_in(entry)
        self.requirements = self._requirements(self.checkout)
        self.wheels = tuple(
            read_wheel(entry / f"wheel-{index}", package)
            if package.is_in(self.checkout)
            else wheel_from_elsewhere(uv, package, self.requirements, self.checkout)
            for index, package in enumerate(self.requirements.local)
        )
        self.resolver = Resolver(uv, self.requirements, self.wheels, self.checkout, locks)

    def install(self, pins: Mapping[str, str]) -> Installation:
        lock = self.resolver.with_pins(self.resolver.lock(), pins).splitlines()
        commit, options = self._uv.source.commit, self.requirements.options
        of_commit = [line for line in lock if commit and commit in line]
        shared = [line for line in lock if line not in of_commit]
        packages = dict(zip(self.wheels, self.requirements.local, strict=True))
        return Installation(
            layer=layer_for(self._uv, shared, self.checkout),
            checkout=self.checkout,
            options=tuple(options),
            wheels=self.wheels,
            published=tuple(line for line in of_commit if line not in options),
            dependencies=dependencies_among(packages, self.checkout),
            notes=self._kernels.notes if self.wheels else (),
        )

    def _build_wheels(self, entry: Path) -> None:
        checkout = self._uv.source.place_in(entry)
        requirements = self._requirements(checkout)
        for index, package in enumerate(requirements.local):
            if package.is_in(checkout):
                folder = entry / f"wheel-{index}"
                build_wheel(
                    self._uv, package, requirements, self._kernels, folder=folder, checkout=checkout
                )

    def _requirements(self, checkout: Path) -> Requirements:
        uv = self._uv
        with during("install"):
            return requirements_of(
                uv.target,
                checkout,
                confined=uv.workspace.sandbox,
                commit=uv.source.commit,
                root=uv.source.root_above(checkout),
            )
