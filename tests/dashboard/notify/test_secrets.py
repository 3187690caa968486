"""A public project whose suite is full of secrets, under names that do not give them away."""

from django.test import Client

from dashboard.models import Project, Run
from tests.support.scripted_worker import api_client
from tests.support.smtp import text_of

SCENARIO = """
reference = "plain"
engine_args = "--redis-auth hush-0001 --api-key hush-0002 hush-0003 --max-num-seqs 48"
[scenarios.chat.workload]
path = "/hush-0004/v1/completions?code=hush-0005"
body = { tenant = "hush-0006", top_k = 5 }
headers = { X-Tenant = "hush-0007" }
[targets.toy.env]
API_KEYS = "hush-0008,hush-0009"
DB_PWD = "hush-0010"
NOTIFY = "https://hooks.example.org/services/hush-0011"
"""


def test_neither_the_mail_nor_a_visitor_gets_one(site, inbox):
    site.configure('notify = ["perf@example.org"]', SCENARIO)
    alert = site.open_alert(site.repository.commit("Upgrade the engine"))
    site.settle()
    Project.objects.update(public=True)
    run = Run.objects.latest("pk")
    pages = [f"/alerts/{alert.pk}/", f"/alerts/{alert.pk}/report.md", f"/api/v1/alerts/{alert.pk}"]
    pages += [f"/runs/{run.pk}/", f"/runs/{run.pk}/report.md", f"/api/v1/runs/{run.pk}"]

    visitor, reader = Client(), api_client("read")
    answers = [(reader if "/api/" in page else visitor).get(page) for page in pages]

    assert [answer.status_code for answer in answers] == [200] * len(pages)
    (mail,) = inbox.mails
    texts = [text_of(mail, "plain"), text_of(mail, "html"), *(each.text for each in answers)]
    assert not any("hush" in text for text in texts)
    assert all("--max-num-seqs 48" in text for text in (texts[0], answers[3].text))
