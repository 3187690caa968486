"""Everything that one target needs in order to run at one commit."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from perfci.suite.model import Target
from perfci.suite.placeholders import fill_line, fill_text
from perfci.wire.results import Plan
from workers.environments.layers import Installer, Wheel
from workers.environments.locks import LockStore
from workers.environments.overlays import build_overlay
from workers.environments.pythons import Inventory, existing_python, inventory_of
from workers.environments.sources import Source, Sources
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
    # Equal only where the same code runs with the same packages.
    code_key: str

    @property
    def python(self) -> str:
        return self.values["python"]


class Environments:
    def __init__(self, plan: Plan, workspace: Workspace, locks: LockStore) -> None:
        self._plan, self._workspace, self._locks = plan, workspace, locks
        self.sources = Sources(plan)
        workspace.secrets.learn_plan(plan)
        # A sandbox hides users' folders, but for those that the suite itself names.
        for target in plan.targets.values():
            named = (path for line in target.install for path in _ABSOLUTE_PATH.findall(line))
            workspace.show(*paths_in(target.env), *map(Path, named))

    def of(self, name: str, commit: str) -> Environment:
        plan, workspace = self._plan, self._workspace
        target = plan.targets[name]
        installer = plan.targets[target.installed_by or name]
        source = self.sources.of(target if target.repo or target.rev else installer, commit)
        self._let_in(source)
        installation = None
        wheels: tuple[Wheel, ...] = ()
        if installer.install and not installer.interpreter:
            own_source = self.sources.of(installer, commit)
            self._let_in(own_source)
            installation = Installer(installer, own_source, workspace, self._locks).install()
            wheels = installation.dependencies if target.installed_by else installation.wheels
        key = key_of(source.key, installation, wheels, target.build)
        if target.build:
            engine_args = plan.scenario.engine_args if "{engine_args}" in str(target) else None
            key = key_of(key, target, installer.interpreter, plan.scenario.model, engine_args)
        entry = workspace.store.root / f"commit-{key}"
        python = entry / "env/bin/python" if installation else self._existing(installer)
        values = self._values(python, source, entry)
        variables = {"PATH": f"{python.parent}{os.pathsep}{workspace.variables.get('PATH', '')}"}

        def build(folder: Path) -> None:
            checkout = source.place_in(folder)
            if installation:
                build_overlay(folder / "env", installation, wheels, workspace)
            if target.build:
                argv, env = fill_line(target.build, values), variables | filled_env(target, values)
                workspace.run("build", "the build command", argv, checkout, env)

        workspace.open_up(workspace.entry(entry.name, build))
        # An engine that was installed runs from an empty folder, or `python -m` would find the
        # checkout's unbuilt copy. One that was not is the checkout, if it is the one under test.
        own_code = name == plan.scenario.subject or bool(target.repo or target.rev)
        in_checkout = target.kind == "command" or (
            own_code and not wheels and not target.installed_by
        )
        cwd = source.path_in(entry) if in_checkout else workspace.new_folder()
        inventory = inventory_of(python, cwd, variables | filled_env(target, values), workspace)
        written = str(target.model_dump())
        uses_checkout = in_checkout or target.build or "{checkout}" in written
        code_key = key_of(
            installation.layer.name if installation else python,
            inventory.packages,
            [wheel.contents for wheel in wheels],
            source.tree if uses_checkout else None,
            source.commit if "{commit}" in written else None,
        )
        return Environment(cwd, values, variables, inventory, code_key)

    def _let_in(self, source: Source) -> None:
        if source.mirror:
            # A checkout borrows these, and builds ask git for their version.
            self._workspace.show(source.mirror.path / "objects")
        else:
            self._workspace.open_up(source.folder)

    def _existing(self, target: Target) -> Path:
        python = existing_python(target.interpreter)
        self._workspace.show(python.parents[1], python.resolve().parents[1])
        return python

    def _values(self, python: Path, source: Source, entry: Path) -> dict[str, str]:
        return {
            "python": str(python),
            "checkout": str(source.path_in(entry)),
            "commit": source.commit,
            "model": self._plan.scenario.model or "",
            "engine_args": self._plan.scenario.engine_args,
        }


def filled_env(target: Target, values: dict[str, str]) -> dict[str, str]:
    return {name: fill_text(text, values) for name, text in target.env.items()}
