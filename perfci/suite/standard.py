"""`workloads`: one scenario becomes one for each standard workload, which share their launches."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from perfci.suite.model import Scenario, Target
from perfci.suite.problems import SuiteProblem, unknown
from perfci.suite.spelling import RawTable
from perfci.suite.workload import Protocol, Workload

STANDARD_FILE = Path(__file__).with_name("standard.toml")
# These keys of a scenario's own `workload` say how to talk to its server, so all get them.
SHARED_KEYS = frozenset({"headers", "path", "body", "omit", "max_tokens_field", "stall_timeout_s"})

_WITHOUT_CHAT = ("openai-completions", "generate")


@cache
def standard_tables() -> dict[str, RawTable]:
    return tomllib.loads(STANDARD_FILE.read_text(encoding="utf-8"))


def chosen_names(given: object, where: str) -> list[str]:
    """Return the names that a `workloads` key means, in the order in which they are served."""
    tables = standard_tables()
    listed = [given] if isinstance(given, str) else given
    if not (isinstance(listed, list) and listed and all(isinstance(n, str) for n in listed)):
        raise SuiteProblem(where, 'must be "standard", or a list such as ["plain", "schema"]')
    names = [name.strip().lower().replace("_", "-") for name in listed]
    for name in names:
        if name not in tables and name != "standard":
            raise SuiteProblem(where, unknown("workload", name, ["standard", *tables]))
    return [name for name in tables if name in names or "standard" in names]


def sharing_a_launch(
    launch: str, own: Sequence[Scenario], names: Sequence[str], targets: Mapping[str, Target]
) -> list[Scenario]:
    """`own` holds the scenario with its own workload, once for each pace that it sweeps.

    That workload is served too, under its usual name, unless it sets nothing but shared keys.
    """
    protocol = _protocol_named_for(own[0], targets)
    entries = [each for each in own if each.workload.model_fields_set - SHARED_KEYS]
    for name in names:
        table = standard_tables()[name]
        keys = {
            "name": f"{launch}-{name}",
            "standard_workload": name,
            "workload": _workload_of(table, own[0].workload, protocol),
            "watch": tuple(dict.fromkeys([*own[0].watch, *table.get("watch", ())])),
        }
        entries.append(own[0].model_copy(update=keys))
    shared = {"launch": launch, "workloads_in_launch": len(entries)}
    return [each.model_copy(update=shared) for each in entries]


def _protocol_named_for(scenario: Scenario, targets: Mapping[str, Target]) -> Protocol | None:
    for name in (scenario.subject, scenario.reference):
        target = targets.get(name or "")
        if target and (target.protocol or target.kind == "llumnix"):
            return target.protocol or "generate"
    return scenario.workload.protocol


def _workload_of(table: RawTable, own: Workload, protocol: Protocol | None) -> Workload:
    keys = {key: value for key, value in table.items() if key not in ("watch", "without_chat")}
    if protocol in _WITHOUT_CHAT and "without_chat" in table:
        keys |= {"protocol": None, **table["without_chat"]}
    wanted = keys.get("protocol") or protocol or "openai-chat"
    shared = own.model_dump(include=set(SHARED_KEYS), exclude_defaults=True)
    if wanted != (protocol or "openai-chat"):
        # These two belong to the route of the target's own protocol.
        shared = {k: v for k, v in shared.items() if k not in ("path", "max_tokens_field")}
    return Workload.model_validate(
        keys
        | shared
        | {
            # With None, each arm speaks as its target says.
            "protocol": None if wanted == protocol and not own.protocol else wanted,
            "body": own.body | keys.get("body", {}),
            "omit": tuple(dict.fromkeys([*own.omit, *keys.get("omit", ())])),
        }
    )
