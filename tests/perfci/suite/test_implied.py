"""Keys that follow from other keys: the simulated device, `fronts`, images and parallelism."""

import pytest

from perfci.errors import BadInput
from perfci.suite.reader import parse_suite

ENGINE = """
[targets.vllm]
kind = "vllm"

[scenarios.chat]
subject = "vllm"
model = "org/model"
"""
ROUTER = """
[targets.router]
kind = "command"
fronts = "vllm"
command = "router --port {port} --workers {upstreams}"
""" + ENGINE.replace('subject = "vllm"', 'subject = "router"')


def suite_of(text):
    return parse_suite(text, "perfci.toml", None)


def chat(text):
    return suite_of(text).scenarios["chat"]


def test_a_simulated_device_takes_no_gpu_says_so_and_watches_the_gap():
    scenario = chat(ENGINE + 'device = "Simulated"\nstep_ms = 12\ngpus_per_instance = 1')
    assert scenario.gpus_per_instance == 0
    assert "12 ms" in scenario.simulated
    assert {"step_gap_ms", "tpot_p50_ms"} <= set(scenario.watch)


def test_what_a_simulated_scenario_says_itself_stays():
    scenario = chat(ENGINE + 'device = "simulated"\nsimulated = "mine"\nwatch = "tpot_p50_ms"')
    assert (scenario.simulated, scenario.watch) == ("mine", ("tpot_p50_ms",))


def test_a_stand_in_serves_a_whole_sweep_by_its_nearest_size():
    simulated = """
    [scenarios.sim]
    subject = "vllm"
    model = "org/model"
    device = "simulated"
    stands_for = "chat"
    instances = [1, 2]
    [scenarios.chatter]
    subject = "vllm"
    model = "org/model"
    """
    suite = suite_of(ENGINE + "instances = [1, 5]" + simulated)
    stand_ins = {name: suite.stand_in_for(each) for name, each in suite.scenarios.items()}
    named = {name: each.name for name, each in stand_ins.items() if each}
    assert named == {"chat-x1": "sim-x1", "chat-x5": "sim-x2"}


def test_a_router_is_held_against_the_engine_that_it_fronts():
    suite = suite_of(ROUTER)
    scenario = suite.scenarios["chat"]
    assert (scenario.reference, scenario.gpus_per_instance) == ("vllm", 1)
    assert suite.targets_of(scenario)["vllm"].install == ("vllm",)


def test_an_image_installs_nothing_even_where_its_parent_does():
    parent = '[targets.built]\nkind = "vllm"\npython = "3.12"\ninstall = "."\n'
    child = 'extends = "built"\nimage = "org/vllm:{commit}"\ninterpreter = "/opt/../bin/python"'
    target = suite_of(parent + ENGINE.replace('kind = "vllm"', child)).targets["vllm"]
    assert (target.install, target.python) == ((), None)
    assert target.interpreter == "/opt/../bin/python"


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [
        ("", 1),
        ("--tensor-parallel-size 4", 4),
        ("--tensor_parallel_size=2", 2),
        ("-tp 2 -pp 2", 4),
        ("-tp 8 --tensor-parallel-size 2 --data-parallel-size 3", 6),
    ],
)
def test_the_gpus_follow_the_engines_flags(flags, gpus):
    assert chat(ENGINE + f'engine_args = "{flags}"').gpus_per_instance == gpus
    assert chat(ROUTER + f'engine_args = "{flags}"').gpus_per_instance == gpus


def test_the_tensor_parallel_size_follows_the_gpus(caplog):
    scenario = chat(ENGINE + 'gpus_per_instance = 2\nengine_args = "--seed 0"')
    assert scenario.engine_args == "--seed 0 --tensor-parallel-size 2"
    assert not caplog.records


def test_sizes_that_disagree_are_kept_with_a_warning(caplog):
    scenario = chat(ENGINE + 'gpus_per_instance = 4\nengine_args = "-tp 2"')
    assert (scenario.gpus_per_instance, scenario.engine_args) == (4, "-tp 2")
    assert "gpus_per_instance is 4" in caplog.text
    assert "ask for 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENGINE + 'device = "gpu"', 'device: unknown value "gpu"'),
        (ENGINE + "step_ms = 5", 'step_ms: needs device = "simulated"'),
        (ENGINE + 'device = "simulated"\nstep_ms = 0', "step_ms: must be greater"),
        (ENGINE + 'device = "simulated"\nstands_for = "chat"', "unknown GPU scenario"),
        (ENGINE + 'step_model = "32b-2xh100"', 'needs device = "simulated"'),
        (ENGINE + 'device = "simulated"\nstep_model = "32b-2xh100"\nstep_ms = 5', "keep one"),
        (ENGINE + 'device = "simulated"\nstep_model = "32b-2h100"', 'mean "32b-2xh100"'),
        (ENGINE + 'device = "simulated"\nstep_model = { base = 5 }', 'mean "base_ms"'),
        (ENGINE + 'device = "simulated"\nstep_model = { base_ms = -5 }', "base_ms: must be"),
        (ENGINE + 'device = "simulated"\nstep_model = {}', '"base_ms" is required'),
        (ENGINE + 'device = "simulated"\nstep_model = 5', "must be a table of terms"),
        (ENGINE + 'rounds = "often"', 'rounds: must be a whole number from 1 to 200, or "auto"'),
        (ENGINE + "rounds = 0", 'rounds: must be a whole number from 1 to 200, or "auto"'),
        (ROUTER.replace('fronts = "vllm"', 'fronts = "vlm"'), 'did you mean "vllm"'),
        (ROUTER.replace('fronts = "vllm"', 'fronts = "router"'), "name the engine"),
        (ROUTER.replace('fronts = "vllm"', ""), 'needs "fronts"'),
        (ROUTER.replace("{upstreams}", "{upstream}"), 'did you mean "upstreams"'),
        (ROUTER.replace('model = "org/model"', ""), '"model" is required'),
        (ENGINE.replace("kind", 'image = "a"\ninstall = "b"\nkind'), 'the place of "install"'),
        (ENGINE.replace("kind", 'image = "--privileged"\nkind'), "image: must be an image"),
        (ENGINE.replace("kind", 'image = "a:{port}"\nkind'), "no other placeholder"),
    ],
)
def test_a_mistake_is_named_with_its_key_and_remedy(text, message):
    with pytest.raises(BadInput) as raised:
        suite_of(text)
    assert message in str(raised.value)
