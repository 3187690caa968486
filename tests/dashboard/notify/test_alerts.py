import re

import pytest

from dashboard.models import Outbox, Subscription, User
from dashboard.scheduling.commits import fetch_commits
from dashboard.scheduling.tracking import track
from tests.support.scripted_worker import ScriptedWorker, commit_at_speed
from tests.support.smtp import text_of

NOTIFY = 'notify = ["perf@example.org"]'
BUDGET = 'reference = "plain"\nmax_overhead_pct = 5'


def measure(site, scenario):
    track(site.configure(NOTIFY, scenario), "..")
    ScriptedWorker().drain()
    site.settle()


def commit_by(site, author, message="Upgrade the engine"):
    site.repository.git("commit", "-q", "--allow-empty", "-m", message, f"--author={author}")
    return site.repository.git("rev-parse", "HEAD")


def test_the_subject_says_it_all_and_the_body_has_all_that_is_needed(site, inbox):
    site.configure(NOTIFY, 'reference = "plain"')
    culprit = site.repository.commit("Upgrade the engine")
    alert = site.open_alert(culprit)
    site.settle()

    (mail,) = inbox.mails
    assert mail["Subject"] == (
        f"[toy] mean TTFT 6.7% slower since {culprit[:7]}: output processing is synchronous"
    )
    for form in ("plain", "html"):
        for part in (
            *("Upgrade the engine", "Test Author", "20.00 ms", "21.34 ms"),
            *("6.7% slower than plain", "No GPU telemetry", "runs between steps", alert.url),
            f"perfci compare /dev/stdin --base {site.root} --head {culprit}",
        ):
            assert part in text_of(mail, form)
        assert re.search(r"[56]\.\d% to [67]\.\d%", text_of(mail, form))


@pytest.mark.parametrize(
    ("speed", "words"),
    [
        ({"subject": 1.3}, r"overhead before the change.*after the change[^\n]* slower than plain"),
        ({"reference": 0.7}, r"relative to plain.*[\d.]+% further behind.*[\d.]+% to [\d.]+%"),
    ],
    ids=["the reference is not run again", "the reference changed"],
)
@pytest.mark.slow
def test_an_alert_that_history_raised_gives_the_overhead(site, inbox, speed, words):
    commit_at_speed(site.repository, **speed)
    track(site.configure(NOTIFY, 'reference = "plain"'), "..")
    ScriptedWorker().drain()
    site.settle()

    (mail,) = inbox.mails
    for form in ("plain", "html"):
        assert re.search(words, text_of(mail, form), re.DOTALL)


@pytest.mark.parametrize("speed", [{"subject": 1.3}, {"reference": 0.7}], ids=str)
@pytest.mark.slow
def test_a_commit_that_regresses_and_breaks_the_budget_gets_one_mail(site, inbox, speed):
    culprit = commit_at_speed(site.repository, **speed)
    measure(site, BUDGET)

    (mail,) = inbox.mails
    assert f"since {culprit[:7]}" in mail["Subject"]
    assert "budget of 5%" in text_of(mail)
    assert sorted(site.project.alerts.values_list("kind", flat=True)) == ["budget", "regression"]

    reference = speed.get("reference", 1)
    fix = commit_at_speed(site.repository, subject=reference, reference=reference)
    measure(site, BUDGET)

    _, reply = inbox.mails
    assert text_of(reply).startswith(f"Recovered at {fix[:7]}")
    assert re.search(r"mean TTFT: .*\d ms.*\d ms", text_of(reply))
    assert {alert.state for alert in site.project.alerts.all()} == {"resolved"}


@pytest.mark.parametrize(
    ("triage", "state", "mails"), [("accept", "accepted", 1), ("mark_false_alarm", "open", 2)]
)
@pytest.mark.slow
def test_a_breach_is_accepted_with_its_regression_or_else_mailed_once(
    site, inbox, triage, state, mails
):
    commit_at_speed(site.repository, 1.3)
    measure(site, BUDGET)
    getattr(site.project.alerts.get(kind="regression"), triage)()

    for _ in range(2):
        commit_at_speed(site.repository, 1.3)
        measure(site, BUDGET)

    breach = site.project.alerts.get(kind="budget")
    assert (breach.state, len(inbox.mails)) == (state, mails)
    if state == "open":
        assert breach.url in text_of(inbox.mails[-1])


@pytest.mark.slow
def test_a_regression_on_top_of_a_breach_does_not_hide_it(site, inbox):
    commits = [commit_at_speed(site.repository, speed) for speed in (1.2, 1.5)]
    project = site.configure(NOTIFY, BUDGET)
    track(project, f"{site.root}..{commits[-1]}")
    ScriptedWorker().drain()
    site.settle()

    assert len(inbox.mails) == project.alerts.count() == 2


@pytest.mark.parametrize("was_told", [True, False])
@pytest.mark.slow
def test_those_who_heard_of_a_recovery_hear_when_it_was_none(site, inbox, was_told):
    culprit = commit_at_speed(site.repository, 1.2)
    commit_at_speed(site.repository, 1)
    other = '[scenarios.long]\nsubject = "toy"\non = ["manual"]\nworkload = { output_tokens = 999 }'
    project, worker = site.configure(NOTIFY, other), ScriptedWorker()
    track(project, "..", ["chat"])
    worker.drain()
    # A reply waits a turn for the mail that it follows.
    for _ in range(2 * was_told):
        site.settle()

    for revisions in (f"..{culprit}", ".."):
        track(project, revisions, ["long"])
        worker.drain()
        site.settle()

    alert, *replies = inbox.mails
    heard = [text_of(mail).split()[0] for mail in replies]
    assert heard == (["Recovered", "Open", "Recovered"] if was_told else ["Recovered"])
    assert [mail["Subject"].split()[1] for mail in replies] == heard
    assert replies[0]["In-Reply-To"] == alert["Message-ID"]


def test_it_goes_once_to_each_of_notify_subscribers_and_an_opted_in_author(site, inbox):
    site.configure(f"{NOTIFY}\nnotify_author = true")
    for name, address, active in [
        ("twice", "PERF@example.org", True),
        ("subscriber", "subscriber@example.org", True),
        ("left", "left@example.org", False),
        ("no-address", "", True),
    ]:
        user = User.objects.create(username=name, email=address, is_active=active)
        Subscription.start(user, site.project)
    site.open_alert(site.repository.commit())
    assert sorted(map(str.lower, inbox.recipients)) == [
        "author@example.org",
        "perf@example.org",
        "subscriber@example.org",
    ]


@pytest.mark.parametrize(
    "address", ["1+a@users.noreply.github.com", "a@example.org, b@example.org", "(none)"]
)
def test_an_author_without_a_real_mailbox_gets_nothing(site, inbox, address):
    site.configure("notify_author = true")
    site.open_alert(commit_by(site, f"Someone <{address}>"))
    assert not Outbox.objects.exists()


@pytest.mark.slow
def test_users_text_stays_text_in_headers_and_html(site, inbox):
    site.configure(NOTIFY)
    headline = "slöw\r\nBcc: x@example.org =?utf-8?q?=0AX-Planted:_1?=\u2028" + "y" * 2000
    cause = {"kind": "slow-function", "headline": headline, "summary": "<b>a & b</b>"}
    culprit = commit_by(site, "Zoë {{ x }} <z@example.org>", "<script>alert(1)</script>")
    site.open_alert(culprit, causes_json=[cause])

    (mail,) = inbox.mails
    assert inbox.recipients == ["perf@example.org"]
    assert (mail["Bcc"], mail["X-Planted"]) == (None, None)
    assert "slöw Bcc: x@example.org" in mail["Subject"]
    assert "<script>" not in text_of(mail, "html")
    assert "<b>a & b</b>" in text_of(mail)
    assert "Zoë {{ x }}" in text_of(mail)
    raw = inbox.envelopes[0].content
    assert raw.isascii()
    assert max(map(len, raw.splitlines())) <= 998


@pytest.mark.slow
def test_recovery_waits_for_the_alert_and_follows_in_its_thread(site, inbox):
    site.configure(NOTIFY)
    inbox.stop()
    alert = site.open_alert(site.repository.commit())
    fix = site.repository.commit("Pass the callback")
    alert.resolve(fetch_commits(site.project))
    site.settle()
    assert Outbox.objects.get(kind="recovery").attempts == 0

    inbox.start()
    site.settle()
    site.settle()
    first, reply = inbox.mails
    assert reply["In-Reply-To"] == reply["References"] == first["Message-ID"] != reply["Message-ID"]
    assert reply["Subject"].startswith(f"[toy] Recovered at {fix[:7]}")
    assert text_of(reply).startswith(f"Recovered at {fix[:7]}")


def test_an_alert_that_a_suite_edit_ends_is_not_called_a_recovery(site, inbox):
    site.configure(NOTIFY)
    site.open_alert(site.repository.commit()).resolve(None, "The suite no longer has it.")
    site.settle()
    assert text_of(inbox.mails[1]).startswith("Closed without a measured recovery")


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"culprit": None}, "slower after "),
        ({"first_measurable": True}, "slower, first measurable at "),
        ({"kind": "unconfirmed", "run": None, "causes_json": []}, "[toy] unconfirmed: "),
    ],
)
def test_a_subject_claims_no_more_than_is_known(site, inbox, columns, words):
    site.configure(NOTIFY)
    site.open_alert(site.repository.commit(), **columns)
    assert words in inbox.mails[0]["Subject"]


def test_simulated_results_say_so(site, inbox):
    site.configure(NOTIFY, 'simulated = "the device is a timer"')
    site.open_alert(site.repository.commit())
    assert inbox.mails[0]["Subject"].endswith("(simulated)")


@pytest.mark.slow
def test_with_no_server_mail_is_written_to_a_folder(site, perfci_home):
    site.configure(NOTIFY)
    site.open_alert(site.repository.commit())
    (path,) = (perfci_home / "mail").iterdir()
    assert path.suffix == ".eml"
    assert "To: perf@example.org" in path.read_text()
