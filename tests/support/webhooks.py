"""Signed deliveries, with the fields of GitHub's payloads that matter."""

import hashlib
import hmac
import json
import uuid

from tests.support.github import REPOSITORY, now_text

SECRET = "webhook secret"


def signed(event, payload, guid=None, secret=SECRET):
    """The body and the headers. A payload that is bytes goes as it is."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    return body, {
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": guid or str(uuid.uuid4()),
        "X-Hub-Signature-256": f"sha256={digest}",
    }


def event_with(**fields):
    return {"repository": {"full_name": REPOSITORY}, **fields}


def push(before, after, ref="refs/heads/main", **more):
    return event_with(ref=ref, before=before, after=after, **more)


def pull(head, base, number=7, fork=False, labels=(), **more):
    source = "stranger/toy" if fork else REPOSITORY
    return {
        "number": number,
        "state": "open",
        "head": {"ref": f"topic-{number}", "sha": head, "repo": {"full_name": source}},
        "base": {"ref": "main", "sha": base, "repo": {"full_name": REPOSITORY}},
        "labels": [{"name": name} for name in labels],
        "updated_at": now_text(),
        **more,
    }


def pull_event(action, pull_request):
    return event_with(action=action, pull_request=pull_request)


def comment_event(comment, number=7, action="created"):
    issue = {"number": number, "pull_request": {"url": "unused"}}
    return event_with(action=action, issue=issue, comment=comment)


def commit_on_pull(repository, number=7, message="Propose a change", files=None, start=None):
    """As a fork's commit is: under refs/pull, and on no branch."""
    ref = f"refs/pull/{number}/head"
    earlier = repository.git("for-each-ref", "--format=%(objectname)", ref)
    repository.git("checkout", "-q", "--detach", start or earlier or "main")
    head = repository.commit(message, files or {"change.py": uuid.uuid4().hex})
    repository.git("update-ref", ref, head)
    repository.git("checkout", "-q", "main")
    return head


def post_to(service, event, payload, **options):
    """To a real `perfci up`."""
    body, headers = signed(event, payload, **options)
    service.http.post("/webhooks/github", content=body, headers=headers).raise_for_status()
