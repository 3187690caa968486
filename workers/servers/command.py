"""Any server, by its own command line, after the other processes that it declares."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from perfci.suite.model import Companion
from perfci.suite.placeholders import UPSTREAM, fill_line
from workers.servers.launch import Launch, Process, Setting, Slot
from workers.servers.readiness import HttpAnswer, OpenPort, Readiness

# A server with no /health is ready as soon as it can say so.
_NO_SUCH_ROUTE = (404, 405, 501)

# The values of each process started so far, by its name: one set, or one for each instance.
_Started = dict[str, list[dict[str, str]]]


def launch(setting: Setting, upstreams: Sequence[str] = ()) -> Launch:
    """`upstreams` are the URLs of the instances that it is in front of."""
    target, lead = setting.target, setting.whole_hosts()[:1]
    started: _Started = {}
    if upstreams:
        started[UPSTREAM] = [
            {"host": str(urlsplit(url).hostname), "port": str(urlsplit(url).port), "url": url}
            for url in upstreams
        ]
    steps = []
    for companion in target.processes:
        if companion.per_instance:
            step = [
                _companion(setting, companion, slot, _peers(started, instance))
                for instance, slot in enumerate(setting.slots)
            ]
        else:
            step = [_companion(setting, companion, lead[0], _peers(started, None))]
        steps.append(step)
        started[companion.name] = [process.values for process in step]
    # Where the instances are other processes, the command is the one front door to them all.
    in_front = bool(upstreams) or any(companion.per_instance for companion in target.processes)
    servers = [
        _server(setting, slot, _peers(started, None), in_front)
        for slot in (lead if in_front else setting.slots)
    ]
    return [*steps, servers]


def _peers(started: _Started, instance: int | None) -> dict[str, str]:
    """Name earlier processes: those of one instance, or with None those of all, with commas."""
    peers = {}
    for name, every in started.items():
        seen = every if instance is None or len(every) == 1 else [every[instance]]
        peers[f"{name}.host"] = ",".join(each["host"] for each in seen)
        peers[f"{name}.port"] = ",".join(each["port"] for each in seen)
        peers[f"{name}.address"] = ",".join(f"{each['host']}:{each['port']}" for each in seen)
        if urls := [each["url"] for each in seen if "url" in each]:
            peers |= {"upstreams": " ".join(urls), "upstreams_csv": ",".join(urls)}
    return peers


def _companion(
    setting: Setting, companion: Companion, slot: Slot, peers: dict[str, str]
) -> Process:
    address, port = slot.host.address, slot.host.free_port()
    values = slot.values(port) | peers | {"temp": str(setting.temp)}
    readiness: Readiness | None = None
    if companion.ready:
        readiness = HttpAnswer(address, port, companion.ready)
    elif any("{port}" in text for text in (companion.command, *companion.env.values())):
        readiness = OpenPort(address, port)
    return Process(
        name=companion.name,
        host=slot.host,
        argv=fill_line(companion.command, values),
        values=values,
        readiness=readiness,
        env=slot.device_variables,
        suite_env=setting.target.env | companion.env,
        stop=companion.stop,
        engine_url=slot.url(port) if companion.ready else None,
    )


def _server(setting: Setting, slot: Slot, peers: dict[str, str], in_front: bool) -> Process:
    target, port = setting.target, slot.host.free_port()
    values = slot.values(port) | peers | {"temp": str(setting.temp)}
    also = () if target.ready else _NO_SUCH_ROUTE
    return Process(
        name="the server",
        host=slot.host,
        argv=fill_line(f"{target.command} {target.args}", values),
        values=values,
        readiness=HttpAnswer(slot.host.address, port, target.ready or "/health", also),
        env=slot.device_variables,
        suite_env=target.env,
        stop=target.stop,
        url=slot.url(port),
        engine_url=None if in_front else slot.url(port),
    )
