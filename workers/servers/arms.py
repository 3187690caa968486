"""Build every arm of a plan and fetch its model, before any trial starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from perfci.suite.driven import refusal_of
from perfci.suite.model import Target
from perfci.suite.parallelism import parallelism_warnings
from perfci.suite.workload import Protocol
from perfci.wire.results import ArmName, Plan
from workers.environments.environment import Environment, Environments, installers_under_test
from workers.environments.in_image import in_image
from workers.environments.installation import Installer
from workers.environments.locks import KnownLocks, LockStore
from workers.environments.models import fetch_model
from workers.failures import StageFailed, blamed_on
from workers.servers.kinds import KINDS
from workers.workspace.cache import key_of
from workers.workspace.workspace import Workspace

SAME_CODE = (
    "Base and head run the very same code and packages, so any difference is noise. If they "
    'should differ, check the subject\'s "install", "repo" and "rev".'
)


@dataclass(frozen=True)
class Arm:
    name: ArmName
    target_name: str
    target: Target
    commit: str
    environment: Environment
    protocol: Protocol
    notes: tuple[str, ...] = ()
    # The releases that it runs in place of its commit's.
    pins: Mapping[str, str] = field(default_factory=dict)
    # The target that this one fronts, at the same commit.
    engine: "Arm | None" = None

    @property
    def innermost(self) -> "Arm":
        """The arm that makes the tokens is the engine behind this one, or else this one."""
        return self.engine or self

    @property
    def packages(self) -> dict[str, str]:
        """Where a layer and its engine both have a package, the layer's counts, engines aside."""
        behind = self.innermost.environment.inventory
        engines = {
            name: behind.packages[name] for name in behind.engines if name in behind.packages
        }
        return behind.packages | self.environment.inventory.packages | engines

    @property
    def own_packages(self) -> tuple[str, ...]:
        own = (*self.environment.own_packages, *self.innermost.environment.own_packages)
        return tuple(dict.fromkeys(own))

    @property
    def image_digest(self) -> str | None:
        """The digest of this target's image, or else of its engine's."""
        image = self.environment.image or self.innermost.environment.image
        return image.digest if image else None

    @property
    def engine_image_digest(self) -> str | None:
        """The digest of the engine's image, where this target has an image of its own too."""
        return self.engine.image_digest if self.engine and self.environment.image else None

    @property
    def key(self) -> str:
        """Two arms have one key if they have the same code, packages, arguments and variables."""
        behind = [self.engine.key] if self.engine else []
        return key_of(self.environment.code_key, self.target.model_dump(), self.protocol, *behind)

    def __str__(self) -> str:
        return described(self.target_name, self.commit, self.pins)


@dataclass(frozen=True)
class Prepared:
    """A plan as this host has built it."""

    plan: Plan
    workspace: Workspace
    arms: list[Arm]
    tokenizer: Path | None
    # The locks that it used, by key.
    locks: dict[str, str]


def described(target_name: str, commit: str, pins: Mapping[str, str]) -> str:
    """Name the release where a search moves only one. A commit's pins can be many."""
    words = f"{target_name} at {commit[:7]}" if commit else target_name
    if len(pins) == 1:
        words += " with " + "==".join(*pins.items())
    return words


def prepare(
    plan: Plan, workspace: Workspace, locks: LockStore, announce: Callable[[str], None]
) -> Prepared:
    used = KnownLocks(locks)
    arms = prepare_arms(plan, workspace, used, announce)
    # A profile follows a comparison, which has found the model already.
    if plan.scenario.model and plan.kind != "profile":
        announce(f"finding the model {plan.scenario.model}")
    # Base and head have the same targets, and a router leaves the model to its engine.
    servers = {arm.innermost.target_name: arm.innermost for arm in arms}.values()
    tokenizers = [
        fetch_model(plan.scenario, arm.target, arm.environment.cwd, workspace) for arm in servers
    ]
    return Prepared(plan, workspace, arms, next(filter(None, tokenizers), None), used.known)


def prepare_arms(
    plan: Plan, workspace: Workspace, locks: LockStore, announce: Callable[[str], None]
) -> list[Arm]:
    environments, scenario = Environments(plan, workspace, locks), plan.scenario
    warnings = parallelism_warnings(scenario, plan.targets)

    def prepared(name: ArmName, target_name: str, commit: str, wanted: Protocol | None) -> Arm:
        target = plan.targets[target_name]
        pins = plan.base_pins if name in ("base", "base-reference") else plan.head_pins
        if (target.installed_by or target_name) not in installers_under_test(plan):
            pins = {}
        activity = f"preparing {described(target_name, commit, pins)}"
        # Most runs find everything in the cache, and then have nothing to announce. The
        # others announce an arm once, however many things they build for it.
        workspace.before_building = cache(partial(announce, activity))
        with blamed_on(name):
            if scenario.is_simulated and not target.fronts:
                _refuse_undriven_engine(environments.installer_of(target_name, commit), pins)
            environment = environments.of(target_name, commit, pins)
            if target.image:
                environment = in_image(environment, target_name, target, workspace)
            arm = _arm(name, target_name, target, environment, wanted)
        notes = [*arm.notes, *filter(None, [warnings.get(target_name)])]
        engine = prepared(name, target.fronts, commit, arm.protocol) if target.fronts else None
        notes += engine.environment.notes if engine else ()
        return replace(arm, pins=pins, engine=engine, notes=tuple(dict.fromkeys(notes)))

    arms = [prepared("head", scenario.subject, plan.head, None)]
    protocol = arms[0].protocol
    if plan.base is not None:
        base = prepared("base", scenario.subject, plan.base, None)
        should_differ = (plan.base, plan.base_pins) != (plan.head, plan.head_pins)
        is_same = should_differ and base.key == arms[0].key
        arms.append(replace(base, notes=(*base.notes, SAME_CODE)) if is_same else base)
    if scenario.reference is None or (plan.kind == "profile" and plan.base is not None):
        return arms
    head_reference = prepared("head-reference", scenario.reference, plan.head, protocol)
    if plan.base is None:
        return [*arms, head_reference]
    base_reference = prepared("base-reference", scenario.reference, plan.base, protocol)
    if base_reference.key != head_reference.key:
        return [*arms, head_reference, base_reference]
    return [*arms, head_reference] if plan.run_shared_reference else arms


def _refuse_undriven_engine(installer: Installer | None, pins: Mapping[str, str]) -> None:
    """Read the lock, which is there long before the gigabytes that it names."""
    if installer and (refusal := refusal_of(installer.resolver.lock(pins))):
        raise StageFailed("install", refusal)


def _arm(
    name: ArmName,
    target_name: str,
    target: Target,
    environment: Environment,
    subject_protocol: Protocol | None,
) -> Arm:
    kind = KINDS[target.kind]
    if target.kind != "command" and target.kind not in environment.inventory.engines:
        source = target.installed_by or target_name
        raise StageFailed(
            "install",
            f'the environment of "{source}" has no {target.kind} package. Add it to "install".',
        )
    protocol = target.protocol or subject_protocol or kind.protocol
    if not kind.speaks(environment, protocol):
        if target.protocol:
            reason = f'this {target.kind} has no "{protocol}" server. Choose another "protocol".'
            raise StageFailed("launch", reason)
        protocol = kind.protocol
    notes = list(environment.notes)
    if subject_protocol not in (None, protocol):
        notes.append(
            f"Not like for like: the reference speaks {protocol} and the subject "
            f"{subject_protocol}, so the overhead includes the difference between the two."
        )
    # A target with its own "repo" or "rev" is at another commit than the project.
    commit = environment.values["commit"]
    return Arm(name, target_name, target, commit, environment, protocol, tuple(notes))
