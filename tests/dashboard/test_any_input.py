"""Whatever people type at the service gives a value, or a message that says what is wrong."""

import os
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from dashboard.actions.projects import save_project
from dashboard.config.smtp import Server, sender_from_environment, server_from_environment
from dashboard.github.commands import command_line_of
from dashboard.models import Delivery
from dashboard.scheduling.tracking import track
from tests.support import webhooks
from tests.support.damage import any_text, or_refused
from tests.support.reporting import github, site  # noqa: F401
from tests.support.stored import suite_text

pytestmark = pytest.mark.slow

# Examples share one project, as the people of one service do.
in_one_project = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def variable(name, value):
    return mock.patch.dict(os.environ, {name: value.replace("\0", "")})


@given(any_text("smtp+tls://user:p%40ss@mail.example.org:587/", "smtps://[::1]:465"))
@example("smtp://mail..example.org")
def test_any_mail_url_names_a_server_that_could_be_looked_up(url):
    with variable("PERFCI_EMAIL_URL", url), or_refused("PERFCI_EMAIL_URL"):
        if server := server_from_environment():
            # As the socket module will, which raises no OSError if it cannot.
            assert server.host.encode("idna")
            assert 0 < server.port < 2**16


ascii_text = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1)


@given(ascii_text, ascii_text, st.integers(1, 2**16 - 1))
def test_a_mail_url_reads_back_whatever_its_password_holds(user, password, port):
    url = f"smtps://{quote(user, safe='')}:{quote(password, safe='')}@mail.example.org:{port}"
    with variable("PERFCI_EMAIL_URL", url):
        assert server_from_environment() == Server("mail.example.org", port, "tls", user, password)


@given(any_text("perfci <perfci@example.org>"))
def test_any_sender_is_one_line(sender):
    with variable("PERFCI_EMAIL_FROM", sender), or_refused("PERFCI_EMAIL_FROM"):
        assert sender_from_environment("http://perf.example.org").isprintable()


@pytest.fixture
def project(db, repository):
    for _ in range(3):
        repository.commit()
    repository.git("tag", "v1.0", "main~2")
    return save_project(suite_text(repository), "perfci.toml", None)[0]


@in_one_project
@given(revisions=any_text("v1.0..main", "..HEAD~1", "main^{commit}"))
def test_any_range_queues_commits_of_the_repository(project, revisions):
    with or_refused():
        queued, already = track(project, revisions)
        assert 1 <= len(queued) + already <= 3
        assert all(run.commit.position is not None for run in queued)


@given(any_text('/perfci run "long prompts" chat\nThanks!'))
def test_only_the_first_line_of_any_comment_commands(body):
    assert command_line_of(f"> {body}") is None
    assert command_line_of(f"/perfci cancel\n{body}") == "cancel"


def test_any_command_is_obeyed_or_refused_and_never_left_waiting(site, github):  # noqa: F811
    github.pulls[7] = site.propose()
    site.work(slower_pct=10)

    @settings(max_examples=30)
    @given(any_text('run "chat" 0123abc', "profile chat", "accept", "cancel"))
    def say(text):
        comment = github.add_comment(7, "maintainer", f"/perfci {text}")
        delivery = site.deliver("issue_comment", webhooks.comment_event(comment))
        assert delivery.state in (Delivery.State.HANDLED, Delivery.State.IGNORED), delivery.note

    say()
