import pytest
from aiosmtpd.smtp import AuthResult

from dashboard.config.github import Account, account_from_environment
from dashboard.config.smtp import Server, server_from_environment
from dashboard.doctor.channels import check_github, check_messages
from dashboard.doctor.service import check_service
from perfci.errors import BadInput
from tests.support.github import APP_ID
from tests.support.smtp import Inbox


def probed(mail_to=None, to_slack=False):
    checks = [*check_messages(mail_to, to_slack), *check_github(has_database=True)]
    return {check.name: check for check in checks}


def test_working_settings_pass_and_nothing_is_posted(site, github, inbox):
    site.deliver("ping", {"zen": "Keep it simple."})
    states = {name: probe.state for name, probe in probed("me@example.org").items()}
    assert states == {"mail": "ok", "slack": "off", "webhook": "ok", "github toy": "ok"}
    assert inbox.recipients == ["me@example.org"]
    assert all(call.startswith("GET") for call in github.calls)


def test_a_wrong_token_is_named_and_not_shown(site, github, settings):
    settings.GITHUB = Account(github.url, token="hidden")
    probe = probed()["github toy"]
    assert probe.state == "failed"
    assert "Bad credentials" in probe.detail
    assert "hidden" not in probe.detail


def test_a_permission_that_the_app_lacks_is_named(site, github_app):
    github_app.app_permissions["checks"] = "read"
    assert probed()["github toy"].detail == "the App needs write access to checks."


@pytest.mark.parametrize(("typed", "state"), [("p%40ss%2F", "ok"), ("wrong", "failed")])
def test_it_signs_in_to_smtp(site, settings, monkeypatch, typed, state):
    def authenticator(server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (b"me@x", b"p@ss/"), handled=False)

    with Inbox(authenticator=authenticator, auth_require_tls=False) as inbox:
        monkeypatch.setenv("PERFCI_EMAIL_URL", f"smtp://me%40x:{typed}@127.0.0.1:{inbox.port}")
        settings.MAIL_SERVER = server_from_environment()
        assert probed()["mail"].state == state


def test_a_server_without_tls_gets_nothing_where_tls_is_asked_for(site, inbox, settings):
    settings.MAIL_SERVER = Server("127.0.0.1", inbox.port, "starttls")
    assert "STARTTLS" in probed("me@example.org")["mail"].detail
    assert inbox.mails == []


def test_a_password_for_another_host_needs_tls(monkeypatch):
    monkeypatch.setenv("PERFCI_EMAIL_URL", "smtp://me:hidden@mail.example.org:587")
    assert server_from_environment().security == "starttls"


@pytest.mark.parametrize("url", ["mail.example.org", "http://x", "smtp://", "smtp://me:hid/den@x"])
def test_a_bad_mail_url_is_refused_without_being_quoted(monkeypatch, url):
    monkeypatch.setenv("PERFCI_EMAIL_URL", url)
    with pytest.raises(BadInput, match="PERFCI_EMAIL_URL: write it as") as refusal:
        server_from_environment()
    assert "hid" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_app_key_reads_however_it_was_saved(github, monkeypatch, tmp_path, encoding):
    key, path = github.new_app_key(), tmp_path / "key.pem"
    path.write_text(key, encoding=encoding, newline="\r\n")
    monkeypatch.setenv("PERFCI_GITHUB_APP_ID", APP_ID)
    monkeypatch.setenv("PERFCI_GITHUB_APP_KEY_FILE", str(path))
    monkeypatch.setenv("PERFCI_GITHUB_API_URL", github.url)
    assert account_from_environment().app_key == key

    path.write_text("not a key")
    with pytest.raises(BadInput, match=r"key\.pem: not an RSA private key"):
        account_from_environment()


@pytest.mark.parametrize(("poll_s", "state"), [(60, "failed"), (0, "ok")])
def test_a_failed_poll_counts_only_while_polling_is_on(site, poll_s, state):
    project = site.project
    project.suite_json["project"]["poll_s"] = poll_s
    project.poll_error = "cannot fetch"
    project.save()
    assert {each.name: each.state for each in check_service(None, False)}["repositories"] == state
