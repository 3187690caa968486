"""All that the service stores."""

from dashboard.models.accounts import Token, User
from dashboard.models.alerts import Alert, AlertEvent
from dashboard.models.fleet import ClusterJob, GpuDay, Heartbeat, Lock, Testbed, Worker
from dashboard.models.github import Check, Delivery, GitHubPoll, PullRequest
from dashboard.models.imports import Import, ImportedResult
from dashboard.models.investigations import Investigation
from dashboard.models.outbox import Notice, Outbox
from dashboard.models.projects import Commit, EarlierSuite, Project
from dashboard.models.runs import Priority, Run
from dashboard.models.series import Point, ReferenceVersion, Series
from dashboard.models.subscriptions import Subscription, Unsubscribed
from dashboard.models.trials import Trial

__all__ = [
    "Alert",
    "AlertEvent",
    "Check",
    "ClusterJob",
    "Commit",
    "Delivery",
    "EarlierSuite",
    "GitHubPoll",
    "GpuDay",
    "Heartbeat",
    "Import",
    "ImportedResult",
    "Investigation",
    "Lock",
    "Notice",
    "Outbox",
    "Point",
    "Priority",
    "Project",
    "PullRequest",
    "ReferenceVersion",
    "Run",
    "Series",
    "Subscription",
    "Testbed",
    "Token",
    "Trial",
    "Unsubscribed",
    "User",
    "Worker",
]
