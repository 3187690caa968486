"""All that the service stores."""

from dashboard.models.accounts import Token, User
from dashboard.models.alerts import Alert, AlertEvent
from dashboard.models.fleet import ClusterJob, Heartbeat, Testbed, Worker
from dashboard.models.github import Check, Delivery, GitHubPoll, PullRequest
from dashboard.models.imports import Import, ImportedResult
from dashboard.models.investigations import Investigation
from dashboard.models.locks import Lock
from dashboard.models.notices import Notice
from dashboard.models.outbox import Outbox
from dashboard.models.projects import Commit, EarlierSuite, Project
from dashboard.models.runs import Priority, Run
from dashboard.models.series import Point, Series
from dashboard.models.subscriptions import Subscription, Unsubscribed
from dashboard.models.trials import Trial
from dashboard.models.usage import GpuDay
from dashboard.models.versions import ReferenceVersion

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
