from datetime import timedelta

import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from dashboard.models import Project, Run, Token
from dashboard.scheduling.heartbeats import beat
from tests.support.site import Site


@pytest.fixture
def site(db, repository):
    return Site(repository)


def bearing(scope):
    return {"Authorization": f"Bearer {Token.issue('prometheus', scope)}"}


def scraped(site, headers=None):
    families = text_string_to_metric_families(site.visitor.get("/metrics", headers=headers).text)
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("perfci_"), *s.labels.values()): s.value for s in samples}


def test_it_follows_runs_through_the_queue(site):
    reader = bearing("read")
    site.queue(1, 1, 1)
    Run.objects.update(queued_at=timezone.now() - timedelta(hours=1))
    before = scraped(site, reader)
    assert (before["runs", "toy", "queued"], before["runs", "toy", "done"]) == (3, 0)
    assert before["queue_wait_seconds", "toy"] == pytest.approx(3600, abs=300)
    assert (before["healthy",], before["workers", "idle"]) == (0, 0)

    site.worker.drain()
    Run.objects.update(gpu_s=10, lost_leases=2)
    beat("scheduler")

    after = scraped(site, reader)
    assert (after["runs", "toy", "queued"], after["runs", "toy", "done"]) == (0, 3)
    assert after["queue_wait_seconds", "toy"] == 0
    assert (after["gpu_seconds_total", "toy"], after["lost_leases_total", "toy"]) == (30, 6)
    assert (after["healthy",], after["workers", "idle"]) == (1, 1)


def test_a_visitor_sees_health_and_public_projects_alone(site):
    site.measure(1)
    assert list(scraped(site)) == [("healthy",)]

    Project.objects.update(public=True)

    seen = scraped(site)
    assert seen["runs", "toy", "done"] == 1
    assert ("workers", "idle") not in seen


def test_a_token_that_may_not_read_fails_the_scrape(site):
    assert site.visitor.get("/metrics", headers=bearing("worker")).status_code == 403
    revoked = bearing("read")
    Token.objects.update(revoked_at=timezone.now())
    assert site.visitor.get("/metrics", headers=revoked).status_code == 401
