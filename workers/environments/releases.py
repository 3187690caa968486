"""List a package's releases, as the subject's own index has them."""

import re
import threading

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from perfci.errors import BadInput
from perfci.wire.results import Plan
from workers.environments.environment import Environments, installers_under_test
from workers.environments.installation import Installer
from workers.environments.locks import LocalLocks
from workers.environments.requirements import package_name
from workers.failures import StageFailed
from workers.workspace.cache import key_of
from workers.workspace.workspace import open_workspace

_PINNED = re.compile(r"^[\w.-]+==(\S+)", re.MULTILINE)
_FAILED_TO_BUILD = re.compile(r"Failed to (?:download and )?build `[\w.-]+==([^`]+)`")


def releases_between(plan: Plan, package: str, good: str, bad: str) -> list[str]:
    """List releases from good to bad. Yanked releases and pre-releases count only as ends."""
    name = canonicalize_name(package)
    oldest, newest = _version("--good", good), _version("--bad", bad)
    if oldest >= newest:
        raise BadInput(f"--good {good} must be an older release than --bad {bad}.")
    with open_workspace(trusted=plan.trusted, cancelled=threading.Event()) as workspace:
        installer = _installer_of(name, plan, Environments(plan, workspace, LocalLocks()))
        uv = installer.uv
        # The last list is kept, so that a search that `perfci prepare` fetched needs no network.
        family = key_of("releases", name, uv.python, installer.requirements.options, uv.index_env)
        try:
            releases = _listed(installer, name, oldest, newest)
        except StageFailed as error:
            releases = [*map(Version, (LocalLocks().latest(family) or "").split())]
            if not (error.failure.policy.outage_of and {oldest, newest} <= {*releases}):
                raise
            return [str(version) for version in releases if oldest <= version <= newest]
    versions = [*map(str, releases)]
    LocalLocks().put(key_of(family, versions), family, "\n".join(versions))
    return versions


def _listed(installer: Installer, name: str, oldest: Version, newest: Version) -> list[Version]:
    ends = []
    for flag, version in (("--good", oldest), ("--bad", newest)):
        if not (found := _newest_release(installer, f"{name}=={version}")):
            raise BadInput(
                f"{flag}: the index has no release {version} of {name} for this Python. Name "
                'one that it has, or add the index that has it to "install".'
            )
        ends.append(found)
    releases = [ends[1]]
    while found := _newest_release(installer, _older(name, oldest, releases)):
        releases.append(found)
    return sorted({*ends, *releases})


def _version(flag: str, text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise BadInput(f'{flag}: "{text}" is not a version, such as 0.6.3.') from None


def _installer_of(name: str, plan: Plan, environments: Environments) -> Installer:
    installers = (
        environments.installer_of(each, plan.head) for each in installers_under_test(plan)
    )
    for installer in filter(None, installers):
        if any(wheel.name == name for wheel in installer.wheels):
            raise BadInput(f"--package: {name} is built from source. Search its commits instead.")
        if name in map(package_name, installer.resolver.lock({})):
            return installer
    raise BadInput(
        f'--package: "{plan.scenario.subject}" installs no package {name}. Check the name, or add '
        'it to the target\'s "install".'
    )


def _older(name: str, oldest: Version, found: list[Version]) -> str:
    """Write a requirement for the next older release. > and < would leave out post-releases."""
    last = Version(found[-1].public)
    return f"{name}>={oldest.public},<={last},!={last}"


def _newest_release(installer: Installer, requirement: str) -> Version | None:
    """Ask uv, since only it knows every index, password and rule that an install obeys."""
    uv = installer.uv
    wanted = uv.workspace.new_folder() / "wanted.txt"
    wanted.write_text("\n".join([*installer.requirements.options, requirement]) + "\n")
    try:
        options = ("--no-deps", "--no-header", "--python", uv.python)
        output = uv.run("listing the releases", "pip", "compile", *options, wanted)
    except StageFailed as error:
        output = error.log.decode(errors="replace")
        # A release that does not build is listed, and stepped over when its turn comes.
        found = _FAILED_TO_BUILD.search(output)
        if error.failure.policy.outage_of or not (found or "No solution found" in output):
            raise
    else:
        found = _PINNED.search(output)
    return Version(found[1]) if found else None
