"""A worker of another release is refused, and told which side to upgrade."""

import json

import pytest

from dashboard.actions.projects import save_project
from dashboard.models import Run, Token
from dashboard.scheduling.tracking import track
from perfci.system.api_client import Refused, Remote
from perfci.wire.base import WIRE_VERSION
from tests.support.scripted_worker import commit_at_speed
from tests.support.stored import suite_text
from workers.daemon.attempt import ask_for_run

NEW = {"field_of_a_later_release": {"a": [1]}}


@pytest.fixture
def run(db, repository):
    commit_at_speed(repository)
    text = suite_text(repository, scenario='reference = "plain"\nworkload = { requests = 9 }')
    return track(save_project(text, "perfci.toml", None)[0], "main")[0][0]


@pytest.mark.parametrize(("step", "older"), [(1, "service"), (-1, "worker")])
def test_another_protocol_is_named_as_such_whatever_its_offer_holds(live_server, run, step, older):
    class OtherOffer:
        def model_dump_json(self):
            return json.dumps({"wire_version": WIRE_VERSION + step, "gpus": "all", **NEW})

    with pytest.raises(Refused, match=rf"^the worker speaks version .* Upgrade the {older} to "):
        ask_for_run(Remote(live_server.url, Token.issue("worker", "worker")), OtherOffer())

    assert Run.objects.get().state == "queued"
