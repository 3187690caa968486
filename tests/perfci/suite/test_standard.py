import pytest

from perfci.errors import BadInput
from perfci.suite.fingerprint import fingerprint
from perfci.suite.reader import parse_suite

NAMED = """plain long-prompts long-answers mixed-lengths many-streams conversations schema tools
logprobs samples stop-strings penalties non-english images cancelled soak"""


def suite_of(scenario, target=""):
    text = f'[targets.t]\nkind = "command"\ncommand = "x"\n{target}\n'
    return parse_suite(f'{text}[scenarios.chat]\nsubject = "t"\n{scenario}', "perfci.toml", None)


def fingerprint_of(suite, name):
    return fingerprint(suite.scenarios[name], suite.targets)


def test_standard_makes_a_scenario_of_each_workload_and_the_tables_name_means_them_all():
    suite = suite_of('workloads = "standard"')
    assert {f"chat-{name}" for name in NAMED.split()} <= suite.scenarios.keys()
    assert suite.scenarios_named(["chat"]) == list(suite.scenarios.values())
    assert [each.name for each in suite.scenarios_named(["chat-soak"])] == ["chat-soak"]
    assert "memory_per_request_kib" in suite.scenarios["chat-cancelled"].watch
    assert "memory_per_request_kib" not in suite.scenarios["chat-plain"].watch


def test_a_series_outlives_a_change_to_the_other_workloads():
    own = "[scenarios.chat.workload]\nconcurrency = 3"
    alone, few = suite_of(own), suite_of('workloads = ["Logprobs"]')
    every = suite_of(f'workloads = "standard"\n{own}')
    assert fingerprint_of(alone, "chat") == fingerprint_of(every, "chat")
    assert fingerprint_of(few, "chat-logprobs") == fingerprint_of(every, "chat-logprobs")


def test_keys_that_say_how_to_reach_the_server_go_to_every_workload():
    own = '[scenarios.chat.workload]\nheaders = { X-Key = "k" }\nbody = { user = "me" }'
    (scenario,) = suite_of(f'workloads = ["penalties"]\n{own}').scenarios.values()
    assert scenario.workload.headers == {"X-Key": "k"}
    assert {"user", "presence_penalty"} <= scenario.workload.body.keys()


def test_a_target_with_no_chat_is_asked_in_its_own_protocol_where_that_can_be_done():
    suite = suite_of('workloads = ["logprobs", "tools"]', 'protocol = "openai-completions"')
    tools, logprobs = (each.workload for each in suite.scenarios.values())
    assert (logprobs.protocol, logprobs.body) == (None, {"logprobs": 5})
    assert tools.protocol == "openai-chat"


def test_each_number_of_instances_has_its_own_launch():
    suite = suite_of('workloads = ["plain", "soak"]\ninstances = [1, 2]')
    assert [(each.name, each.launch) for each in suite.scenarios_named(["chat"])][1:3] == [
        ("chat-x1-soak", "chat-x1"),
        ("chat-x2-plain", "chat-x2"),
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('workloads = ["logprob"]', 'chat.workloads: unknown workload "logprob" .did you mean'),
        ("workloads = []", 'chat.workloads: must be "standard"'),
        ("workloads = [1]", 'chat.workloads: must be "standard"'),
        ('launch = "x"', 'unknown key "launch"'),
        ('workload = { rate = "max" }', "needs a limit to keep"),
        ('workload = { rate = "most" }', 'rate: must be a number from 0 to 100,000, or "max"'),
    ],
)
def test_mistakes_are_named(keys, words):
    with pytest.raises(BadInput, match=words):
        suite_of(keys)


def test_a_search_for_capacity_watches_it():
    suite = suite_of('workload = { rate = "MAX", goodput_ttft_ms = 200 }')
    assert suite.scenarios["chat"].watch == ("capacity_per_s",)
