from tests.support import webhooks
from tests.support.service import Service
from tests.support.slowdown import slow_files, start_project
from tests.support.smtp import Inbox, text_of


def test_a_push_with_a_slow_commit_in_the_middle_brings_one_mail_after_an_smtp_outage(
    toy_repository, perfci_home
):
    inbox = Inbox()
    settings = {"PERFCI_GITHUB_WEBHOOK_SECRET": webhooks.SECRET, "PERFCI_EMAIL_URL": inbox.url}
    with Service(perfci_home, **settings) as service:
        root = start_project(service, toy_repository)
        toy_repository.commit("Say more", {"README": "More."})
        culprit = toy_repository.commit("Audit every token", slow_files(toy_repository))
        tip = toy_repository.commit("Say less", {"README": "Less."})
        service.up()

        for _ in range(2):
            webhooks.post_to(service, "push", webhooks.push(root, tip))
        service.eventually(lambda: "Connection refused" in service.http.get("/outbox/").text)
        with inbox:
            service.settled_runs("toy")
            service.eventually(lambda: "Nothing waits" in service.http.get("/outbox/").text)

    (mail,) = inbox.mails
    assert inbox.recipients == ["perf@example.org"]
    assert f"slower since {culprit[:7]}: " in mail["Subject"]
    assert "audit_every_token" in mail["Subject"]
    assert f"--head {culprit}" in text_of(mail)
    (chart,) = (part for part in mail.walk() if part.get_content_type() == "image/png")
    assert chart.get_content().startswith(b"\x89PNG")
    assert f"cid:{chart['Content-ID'].strip('<>')}" in text_of(mail, "html")
