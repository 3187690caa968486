"""What each import brought, so that one can be withdrawn without losing the others."""

from django.db import models
from django.utils import timezone

from dashboard.models.accounts import User
from dashboard.models.fleet import Testbed
from dashboard.models.projects import Commit, Project


class Import(models.Model):
    class State(models.TextChoices):
        # Storing and withdrawing each take many transactions, so each is a state.
        STORING = "storing"
        WITHDRAWING = "withdrawing"
        STORED = "stored"

    state = models.CharField(max_length=16, choices=State, default=State.STORED)
    project = models.ForeignKey(Project, models.CASCADE, related_name="imports")
    # The names of its first files, and the scenarios that they were stored under.
    files = models.JSONField(default=list)
    scenarios = models.JSONField(default=list)
    result_count = models.PositiveIntegerField()
    # Its figures took the place of earlier imports', and were not pooled with them.
    replaces = models.BooleanField(default=False)
    # Null where a command or a token with no owner made it.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)


class ImportedResult(models.Model):
    """One result of an import. Imported points are made by merging these in order of id."""

    origin = models.ForeignKey(Import, models.CASCADE, related_name="results")
    commit = models.ForeignKey(Commit, models.CASCADE, related_name="+")
    scenario = models.CharField(max_length=200)
    fingerprint = models.CharField(max_length=64)
    testbed = models.ForeignKey(Testbed, models.PROTECT, related_name="+")
    role = models.CharField(max_length=16)
    # Such as "vllm-json". Empty where a release that did not record it stored the row.
    format = models.CharField(max_length=200, default="")
    simulated = models.TextField(default="")
    # Both are keyed by metric, as in perfci.formats.result.BenchmarkResult.
    metrics = models.JSONField()
    rounds = models.JSONField(default=dict)
    # The metrics that its file left empty.
    blank = models.JSONField(default=list)
    # A perfci.formats.result.Settings. A later import with other settings gets another scenario.
    settings = models.JSONField(default=dict)
