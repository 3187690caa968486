import pytest

from perfci.errors import BadInput
from perfci.suite.reader import parse_suite
from workers.standalone.upgrade import Version, upgrade_suite


def suite_of(old, new, **options):
    usual = {"model": None, "args": None, "workloads": (), "is_simulated": True, "can_count": True}
    return parse_suite(upgrade_suite(old, new, **usual | options), "upgrade", None)


def test_two_releases_are_counted_over_every_workload_with_the_parsers_on():
    suite = suite_of(Version("vllm==0.23.0"), Version("vLLM == 0.24.0"))
    schema = suite.scenarios["upgrade-schema"]
    assert (schema.reference, schema.subject) == ("vllm-0.23.0", "vllm-0.24.0")
    assert (schema.is_simulated, schema.watch[0]) == (True, "instructions_per_token")
    assert all("--reasoning-parser" in target.args for target in suite.targets.values())
    assert len(suite.scenarios) >= 16


def test_images_run_on_gpus_with_the_model_and_flags_that_were_given():
    old, new = Version("lmsysorg/sglang:v0.5.1"), Version("registry.example:5000/sglang@sha256:ab")
    suite = suite_of(old, new, model="org/big", args="--tensor-parallel-size 2", is_simulated=False)
    plain = suite.scenarios["upgrade-plain"]
    assert (plain.model, plain.engine_args, plain.gpus) == (
        "org/big",
        "--tensor-parallel-size 2",
        2,
    )
    assert [(t.kind, t.image) for t in suite.targets.values()] == [
        ("sglang", old.source),
        ("sglang", new.source),
    ]


def test_one_environment_is_compared_with_itself_under_other_flags(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").touch()
    old, new = Version(str(tmp_path)), Version(str(tmp_path), "--no-async-scheduling")
    suite = suite_of(old, new, model="m", workloads=("plain",))
    assert {name: each.args for name, each in suite.targets.items()} == {
        "old": "",
        "new": "--no-async-scheduling",
    }
    assert list(suite.scenarios) == ["upgrade-plain"]


@pytest.mark.parametrize("source", ["0.24.0", "requests==2", "./absent", "vllm=0.24", ""])
def test_what_is_no_engine_is_refused_with_the_forms_that_are(source):
    with pytest.raises(BadInput, match="Give a release such as"):
        suite_of(Version("vllm==0.23.0"), Version(source))
