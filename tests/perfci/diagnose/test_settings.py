import shlex

import pytest

from perfci.diagnose.diagnosis import diagnose
from perfci.diagnose.evidence import Evidence
from perfci.diagnose.settings import listed_differences
from perfci.wire.results import Command
from tests.support.streams import alike


def launched(line, env=None, **rest):
    return Evidence(commands=[Command(argv=shlex.split(line), env=env or {})], **rest)


def differences(base, head):
    return {each.name: (each.base, each.head) for each in diagnose(base, head).settings}


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ("serve -np 4", "serve -np 1", {"-np": ("4", "1")}),
        ("serve -O3", "serve", {"-O3": ("True", None)}),
        ("serve -limit=4", "serve -limit=-1", {"-limit": ("4", "-1")}),
        ("serve --sizes 1 2 4", "serve --sizes 1 2", {"sizes": ("1 2 4", "1 2")}),
        (
            "serve --set a=1 --set b=1",
            "serve --set a=2 --set b=1",
            {"set": ("a=1, b=1", "a=2, b=1")},
        ),
        ("serve pool.size=4", "serve pool.size=1", {"pool.size": ("4", "1")}),
        ("serve fast", "serve slow", {"command": ("serve fast", "serve slow")}),
        ("sh -c 'JOBS=4 serve -t 2'", "sh -c 'JOBS=1 serve -t 2'", {"JOBS": ("4", "1")}),
        ("serve --port 1 fast", "serve --port 2 slow", {"command": ("serve fast", "serve slow")}),
        ("serve --model-id a", "serve --model-id b", {"model_id": ("a", "b")}),
        ("serve --config /etc/a", "serve --config /etc/b", {"config": ("/etc/a", "/etc/b")}),
    ],
)
def test_command_lines_are_compared_whatever_their_flags_look_like(base, head, expected):
    assert differences(launched(base), launched(head)) == expected


def test_what_perfci_chose_is_no_difference():
    def side(port, commit, more=""):
        checkout, temp = f"/cache/commit-{commit}", f"/tmp/run/{port}"
        return launched(
            f"{checkout}/serve {port} --backend-urls http://127.0.0.1:{port + 1}/v1 {more}",
            {"PYTHONPATH": f"{temp}/device:/opt/plugins", "PERFCI_STEP_LOGS": f"{temp}/steps"},
            placeholders={str(port): "{port}", str(port + 1): "{port}", checkout: "{checkout}"},
            own_folders=("/tmp/run", "/cache"),
        )

    traced = side(41000, "b", """--profiler-config '{"dir": "/tmp/run/41000/traces"}'""")
    assert differences(side(40000, "a"), traced) == {}


def test_a_router_is_not_told_apart_by_its_upstreams_addresses():
    ports = {"40000": "{port}", "40001": "{port}"}
    urls = "--workers http://127.0.0.1:40000 http://127.0.0.1:40001"
    assert differences(launched("serve"), launched(f"serve {urls}", placeholders=ports)) == {}


def test_long_values_are_shown_where_they_differ():
    base, head = (launched(f"serve --config {'x' * 500},size={size}") for size in (8, 1))
    assert [value[-8:] for value in differences(base, head)["config"]] == ["x,size=8", "x,size=1"]


def test_a_flag_that_the_engine_overrode_is_listed_first_and_not_blamed():
    log = "Initializing an LLM engine (v0.6.3) with config: enforce_eager=True, dtype={})"
    base = launched("serve", log=log.format("half"))
    head = launched("serve --enforce-eager", log=log.format("float"))
    assert [each.name for each in listed_differences(base, head)] == ["enforce_eager", "dtype"]
    assert [cause.setting for cause in diagnose(base, head).causes] == ["dtype"]


def test_any_flag_is_a_suspect_only_where_head_is_slower():
    base = launched("serve -z 1", requests=alike(50, 500))
    slower, same = (launched("serve -z 2", requests=alike(50, ms)) for ms in (900, 500))
    assert [(c.setting, c.known) for c in diagnose(base, slower).causes] == [("-z", False)]
    assert diagnose(base, same).causes == ()
