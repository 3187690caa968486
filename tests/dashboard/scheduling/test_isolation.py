"""One project whose work raises holds up no other."""

from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.models import Notice, Project
from dashboard.notify.notices import review_health
from dashboard.scheduling.commits import fetch_commits
from dashboard.scheduling.daily import queue_daily_runs
from tests.support.stored import stored_project


@pytest.fixture
def sound(db, repository):
    """A project that comes after one whose suite cannot be read."""
    repository.commit()
    broken, sound = (stored_project(repository, name=name) for name in ("broken", "sound"))
    Project.objects.update(created_at=timezone.now() - timedelta(days=2))
    Project.objects.filter(pk=broken.pk).update(suite_json={**broken.suite_json, "scenarios": 1})
    fetch_commits(sound)
    return sound


def test_daily_runs_are_queued_and_the_fault_is_still_raised(sound):
    with pytest.raises(ExceptionGroup):
        queue_daily_runs()
    assert sound.runs.count() == 1


def test_notices_are_raised_and_cleared(sound):
    for error, notices in [("cannot fetch", 1), ("", 0)]:
        Project.objects.filter(pk=sound.pk).update(poll_error=error)
        with pytest.raises(ExceptionGroup):
            review_health()
        assert Notice.objects.filter(project=sound).count() == notices
