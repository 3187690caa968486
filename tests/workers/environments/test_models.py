"""The real huggingface_hub against a stand-in hub on loopback."""

import threading
from pathlib import Path

import pytest

from perfci.suite.model import Scenario, Target
from tests.support.remotes import Hub, answering, hanging, refusing, serving
from workers.environments.models import fetch_model
from workers.failures import StageFailed
from workers.workspace.sandbox import sandbox_available
from workers.workspace.workspace import open_workspace

SMALL = {"config.json", "tokenizer.json"}
ENGINE = Target(kind="vllm")


def files(*weights, version="main"):
    return {name: f"{name} of {version}" for name in (*SMALL, *weights)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    return tmp_path / "hf" / "hub"


@pytest.fixture
def hub(monkeypatch):
    hub = Hub()
    with serving(hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield hub


def scenario(**keys):
    return Scenario(name="chat", subject="mine", model="org/model", **keys)


def fetch(target=ENGINE, **keys):
    """Return the tokenizer, and the variables that servers get."""
    with open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
        return fetch_model(scenario(**keys), target, Path("/"), workspace), workspace.variables


@pytest.mark.parametrize(
    ("held", "keys", "fetched"),
    [
        (["model.safetensors", "pytorch_model.bin"], {}, {"model.safetensors"}),
        (["pytorch_model.bin"], {}, {"pytorch_model.bin"}),
        (["consolidated.safetensors"], {}, {"consolidated.safetensors"}),
        (
            ["consolidated.safetensors", "model.safetensors"],
            {"engine_args": "--load_format=mistral"},
            {"consolidated.safetensors"},
        ),
        (["model.safetensors"], {"device": "simulated"}, set()),
    ],
)
def test_the_weights_that_vllm_will_load_are_fetched(hub, held, keys, fetched):
    hub.revisions["main"] = files(*held)
    tokenizer, variables = fetch(**keys)
    assert {path.name for path in tokenizer.parent.iterdir()} == SMALL | fetched
    assert "HF_HUB_OFFLINE" not in variables


@pytest.mark.slow
def test_a_revision_that_was_fetched_serves_while_the_hub_is_away(hub):
    hub.revisions = {name: files("model.safetensors", version=name) for name in ("main", "v2")}
    target = Target(kind="vllm", args="--revision v2")
    fetch(target)
    hub.status = 503
    tokenizer, variables = fetch(target)
    assert tokenizer.with_name("model.safetensors").read_text() == "model.safetensors of v2"
    assert variables["HF_HUB_OFFLINE"] == "1"


@pytest.mark.slow
def test_a_cached_tokenizer_does_not_pass_for_the_weights(hub):
    hub.revisions["main"] = files("model.safetensors")
    fetch(device="simulated")
    hub.status = 503
    with pytest.raises(StageFailed, match="does not answer"):
        fetch()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remote", "outage", "words"),
    [
        (refusing, "hub", "does not answer"),
        (hanging, "hub", "no progress"),
        (lambda: answering(429), "hub", "HTTP 429"),
        (lambda: answering(401), "commit", "HF_TOKEN"),
        (lambda: answering(404), "commit", '"model" or --revision'),
    ],
)
def test_the_hubs_errors_are_failures_with_a_remedy(monkeypatch, remote, outage, words):
    monkeypatch.setenv("PERFCI_REMOTE_TIMEOUT_S", "5")
    with remote() as url, pytest.raises(StageFailed, match=words) as stopped:
        fetch(Target(kind="vllm", env={"HF_ENDPOINT": url}))
    assert (stopped.value.failure.stage, stopped.value.failure.cause) == ("model", outage)


def test_a_commands_model_need_not_be_on_the_hub(hub):
    assert fetch(Target(kind="command", command="serve"))[0] is None


@pytest.mark.skipif(not sandbox_available(), reason="needs bubblewrap")
def test_a_fork_reads_its_weights_in_the_shared_store_and_no_others(hub, cache):
    hub.revisions["main"] = files("model.safetensors")
    weights = fetch()[0].with_name("model.safetensors")
    blob, store = weights.resolve(), cache / "blobs" / "ab"
    store.mkdir(parents=True)
    blob.rename(store / "ab12")
    blob.symlink_to("../../blobs/ab/ab12")
    (store / "ab34").write_text("another model")

    with open_workspace(trusted=False, cancelled=threading.Event()) as workspace:
        fetch_model(scenario(), ENGINE, Path("/"), workspace)
        argv = ["sh", "-c", f"ls {store}; cat {weights}"]
        seen = workspace.run("model", "reading", argv, workspace.scratch, {})
    assert seen == "ab12\nmodel.safetensors of main"
