"""How fast a real `perfci up` answers a large push, and what a burst of deliveries leaves behind:
python -m benchmarks.webhooks [--postgres]"""

import argparse
import contextlib
import io
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

from tests.support import webhooks
from tests.support.github import REPOSITORY, TOKEN, GitHub
from tests.support.repositories import Repository
from tests.support.service import Service, postgres_server

LARGE_PUSH = 2000
REPEATS = 20
PUSHES, PULLS, BURST, SENDERS = 400, 100, 1000, 16
OUTAGE_S = 20

SUITE = f"""
[project]
name = "toy"
repo = "repo"
github = "{REPOSITORY}"
poll_s = 0

[targets.toy]
kind = "command"
command = "true"

[scenarios.chat]
subject = "toy"
"""


def add_commits(repository, ref, parent, count):
    """Returns their SHAs, oldest first."""
    commit = f"commit {ref}\ncommitter A <a@example.org> 0 +0000\ndata {len(ref)}\n{ref}\n"
    stream = f"{commit}from {parent}\n{commit * (count - 1)}"
    subprocess.run(
        ["git", "fast-import", "--quiet"], input=stream.encode(), cwd=repository.path, check=True
    )
    return repository.git("rev-list", "--reverse", f"{parent}..{ref}").split()


def listed(sha):
    """A commit as a push lists it."""
    person = {"name": "A. Uthor", "email": "author@example.org", "username": "author"}
    return {
        **{"id": sha, "tree_id": sha, "distinct": True, "timestamp": "2025-01-01T00:00:00Z"},
        **{"author": person, "committer": person, "added": [], "removed": []},
        "message": "Change a thing\n\n" + "Because it was worth changing. " * 12,
        "url": f"https://github.com/{REPOSITORY}/commit/{sha}",
        "modified": [f"package/module_{number}.py" for number in range(8)],
    }


def answer_ms(service, body, headers):
    began = time.perf_counter()
    service.http.post("/webhooks/github", content=body, headers=headers).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def wait_until(service, path, words):
    while words not in service.http.get(path).text:
        time.sleep(1)


def wait_until_handled(service):
    while any(service.home.glob("deliveries/*.json")):
        time.sleep(1)
    wait_until(service, "/deliveries/?state=waiting", "No deliveries")


def large_push(service, repository):
    before = repository.git("rev-parse", "main")
    shas = add_commits(repository, "refs/heads/main", before, LARGE_PUSH)
    text = json.dumps(webhooks.push(before, shas[-1], commits=[*map(listed, shas)]))
    for form, body in (("JSON", text), ("form-encoded", urlencode({"payload": text}))):
        times = [
            answer_ms(service, *webhooks.signed("push", body.encode())) for _ in range(REPEATS)
        ]
        print(
            f"push of {LARGE_PUSH:,} commits, {form}, {len(body) / 1e6:.1f} MB: first "
            f"{times[0]:.0f} ms, median {statistics.median(times):.0f} ms, most {max(times):.0f} ms"
        )
    wait_until_handled(service)


def burst(service, repository, github):
    start = repository.git("rev-parse", "main")
    shas = add_commits(repository, "refs/heads/main", start, PUSHES)
    events = [("push", webhooks.push(*pair)) for pair in zip([start, *shas], shas, strict=False)]
    heads = []
    for number in range(1, PULLS + 1):
        pushed = add_commits(repository, f"refs/pull/{number}/head", start, 2)
        for second, (action, head) in enumerate(
            zip(("opened", "synchronize"), pushed, strict=True)
        ):
            pull = webhooks.pull(head, start, number, updated_at=f"2025-01-01T00:00:0{second}Z")
            events.append(("pull_request", webhooks.pull_event(action, pull)))
        heads.append(pushed[-1])
    chance = random.Random(1)
    deliveries = [webhooks.signed(*event) for event in events]
    # Half of the copies keep their ID, as a redelivery does, and half come from a second webhook.
    copies = (BURST - len(events)) // 2
    deliveries += chance.choices(deliveries, k=copies)
    deliveries += [webhooks.signed(*event) for event in chance.choices(events, k=copies)]
    chance.shuffle(deliveries)

    github.failing["."] = 503
    began = time.monotonic()
    with ThreadPoolExecutor(SENDERS) as senders:
        times = list(senders.map(lambda each: answer_ms(service, *each), deliveries))
    answered_s = time.monotonic() - began
    time.sleep(max(0, OUTAGE_S - answered_s))
    github.limit_rate(OUTAGE_S)
    github.failing.clear()
    wait_until_handled(service)
    handled_s = time.monotonic() - began
    wait_until(service, "/outbox/", "Nothing waits")

    stored = set(service.query("list(Delivery.objects.values_list('guid', flat=True))"))
    runs = service.query("list(Run.objects.values_list('commit__sha', 'state'))")
    counts, queued = Counter(sha for sha, _ in runs), {s for s, state in runs if state == "queued"}
    lost = {headers["X-GitHub-Delivery"] for _, headers in deliveries} - stored
    print(
        f"burst of {len(deliveries):,} from {SENDERS} senders: answered in {answered_s:.0f} s "
        f"(median {statistics.median(times):.0f} ms, most {max(times):.0f} ms), "
        f"handled in {handled_s:.0f} s\n"
        f"  deliveries lost: {len(lost)}\n"
        f"  commits without their run: {len({*shas} - counts.keys()) + len({*heads} - queued)}\n"
        f"  commits queued twice: {sum(count > 1 for count in counts.values())}\n"
        f"after {OUTAGE_S} s of 503s and a rate limit of {OUTAGE_S} s, of {PULLS} pull requests:\n"
        f"  statuses: {sum(github.status_of(head) is not None for head in heads)}\n"
        f"  comments: {len(github.own_comments())}\n"
        f"  calls that broke a limit: {len(github.violations)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        github = stack.enter_context(GitHub())
        settings = {
            "PERFCI_GITHUB_WEBHOOK_SECRET": webhooks.SECRET,
            "PERFCI_GITHUB_API_URL": github.url,
            "PERFCI_GITHUB_TOKEN": TOKEN,
        }
        if parser.parse_args().postgres:
            settings["PERFCI_DATABASE_URL"] = stack.enter_context(postgres_server())
        repository = Repository(folder / "repo")
        repository.commit("Start")
        (folder / "perfci.toml").write_text(SUITE)
        with Service(folder / "home", **settings) as service:
            service.perfci("project", "add", folder / "perfci.toml")
            service.up("--no-worker")
            large_push(service, repository)
            burst(service, repository, github)
            # The service prints its log as it stops.
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))


if __name__ == "__main__":
    main()
