"""Everything that one target needs in order to run at one commit."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perfci.suite.model import Target
from perfci.suite.placeholders import fill_env, fill_line, fill_text
from perfci.wire.results import Plan
from workers.environments.gpu_kernels import with_gpu_kernels
from workers.environments.installation import Installation, Installer
from workers.environments.inventory import Inventory, inventory_of
from workers.environments.locks import LockStore
from workers.environments.overlays import build_overlay
from workers.environments.pythons import existing_python
from workers.environments.sources import Source, Sources
from workers.images.runtime import Image
from workers.probes.gpus import find_gpus
from workers.workspace.cache import key_of
from workers.workspace.env_vars import paths_in
from workers.workspace.workspace import Workspace

_ABSOLUTE_PATH = re.compile(r"(?:^|[\s=@]|file:/{0,2})(/[^\s\[;]+)")


@dataclass(frozen=True)
class Environment:
    cwd: Path
    # The placeholders that do not change from launch to launch.
    values: dict[str, str]
    variables: dict[str, str]
    inventory: Inventory
    # Two environments have the same key only if they run the same code with the same packages.
    code_key: str
    # The canonical names of what comes from the commit itself, so that no pin can replace it.
    own_packages: tuple[str, ...] = ()
    # What a reader of this environment's figures must know.
    notes: tuple[str, ...] = ()
    image: Image | None = None

    @property
    def python(self) -> str:
        return self.values["python"]


class Environments:
    def __init__(self, plan: Plan, workspace: Workspace, locks: LockStore) -> None:
        self._plan, self._workspace, self._locks = plan, workspace, locks
        self.sources = Sources(plan, workspace.cancelled)
        self._failed_downloads: dict[Path, str] = {}
        workspace.admit(plan)

    def of(self, name: str, commit: str, pins: Mapping[str, str] | None = None) -> Environment:
        """Build a target's environment. `pins` replace the versions in its lock."""
        plan, workspace = self._plan, self._workspace
        target = plan.targets[name]
        provider = plan.targets[target.installed_by or name]
        source = self.sources.of(target if target.repo or target.rev else provider, commit)
        self._allow_reading_inputs(source)
        installer = self.installer_of(name, commit)
        installation = self._install(installer, target, pins or {}) if installer else None
        key = key_of(source.key, installation, target.build)
        if target.build:
            engine_args = plan.scenario.engine_args if "{engine_args}" in str(target) else None
            key = key_of(key, target, provider.interpreter, plan.scenario.model, engine_args)
        entry = workspace.store.root / f"commit-{key}"
        python = entry / "env/bin/python" if installation else self._existing(provider)
        values = self._values(python, source, entry)
        variables = {"PATH": f"{python.parent}{os.pathsep}{workspace.variables.get('PATH', '')}"}
        env = variables | fill_env(target.env, values)

        def build(folder: Path) -> None:
            checkout = source.place_in(folder)
            if installer and installation:
                build_overlay(folder / "env", installation, installer.uv)
            if target.build:
                argv, timeout_s = fill_line(target.build, values), target.build_timeout_s
                workspace.run("build", "the build command", argv, checkout, env, timeout_s)

        workspace.open_up(workspace.entry(entry.name, build))
        own_packages = installation.own_packages if installation else ()
        # An engine that was installed runs from an empty folder, or `python -m` would find the
        # checkout's unbuilt copy. An engine under test that was not installed runs in the checkout.
        own_code = name == plan.scenario.subject or bool(target.repo or target.rev)
        in_checkout = target.kind == "command" or (
            own_code and not own_packages and not target.installed_by
        )
        cwd = source.path_in(entry) if in_checkout else workspace.new_folder()
        inventory = inventory_of(python, cwd, env, workspace)
        written = str(target.model_dump())
        uses_checkout = in_checkout or target.build or "{checkout}" in written
        code_key = key_of(
            installation.code_key if installation else python,
            inventory.packages,
            source.tree if uses_checkout else None,
            source.commit if "{commit}" in written else None,
        )
        notes = installation.notes if installation else ()
        return Environment(cwd, values, variables, inventory, code_key, own_packages, notes)

    def installer_of(self, name: str, commit: str) -> Installer | None:
        """Return what installs this target's packages, or None if it installs none."""
        target = self._plan.targets[self._plan.targets[name].installed_by or name]
        if not target.install or target.interpreter or target.image:
            return None
        source = self.sources.of(target, commit)
        self._allow_reading_inputs(source)
        return Installer(target, source, self._workspace, self._locks)

    def _install(
        self, installer: Installer, target: Target, pins: Mapping[str, str]
    ) -> Installation:
        installation = installer.install(pins)
        if not self._plan.scenario.is_simulated and find_gpus():
            installation = with_gpu_kernels(installation, installer.uv, self._failed_downloads)
        return installation.without_own_package() if target.installed_by else installation

    def _allow_reading_inputs(self, source: Source) -> None:
        """A sandbox hides users' folders, so allow those that the suite names."""
        values = {"commit": source.commit}
        for target in self._plan.targets.values():
            lines = fill_text(" ".join([*target.install, *target.build_requires]), values)
            named = map(Path, _ABSOLUTE_PATH.findall(lines))
            self._workspace.allow_reading(*paths_in(fill_env(target.env, values)), *named)
        if source.mirror:
            # A checkout shares the mirror's objects, and builds ask git for their version.
            self._workspace.allow_reading(source.mirror.path / "objects")
        else:
            self._workspace.open_up(source.folder)

    def _existing(self, target: Target) -> Path:
        # An image's interpreter is a path inside it.
        python = existing_python(None if target.image else target.interpreter)
        self._workspace.allow_reading(python, python.resolve().parents[1])
        return python

    def _values(self, python: Path, source: Source, entry: Path) -> dict[str, str]:
        return {
            "python": str(python),
            "checkout": str(source.path_in(entry)),
            "commit": source.commit,
            "model": self._plan.scenario.model or "",
            "engine_args": self._plan.scenario.engine_args,
        }


def installers_under_test(plan: Plan) -> list[str]:
    """Name the targets that install the subject, and the engine that it fronts."""
    subject = plan.scenario.subject
    names = filter(None, [subject, plan.targets[subject].fronts])
    return [plan.targets[name].installed_by or name for name in names]
