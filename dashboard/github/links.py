"""Addresses of GitHub's own pages. Each is "" where the suite names no repository there."""

from dashboard.models import Commit, Project


def commit_url(commit: Commit) -> str:
    return _under(commit.project, f"commit/{commit.sha}")


def compare_url(base: Commit, head: Commit) -> str:
    return _under(head.project, f"compare/{base.sha}...{head.sha}")


def pull_url(project: Project, number: int) -> str:
    return _under(project, f"pull/{number}")


def _under(project: Project, path: str) -> str:
    repository_url = project.github_url
    return f"{repository_url}/{path}" if repository_url else ""
