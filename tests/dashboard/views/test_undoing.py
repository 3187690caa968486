"""Triage, suite edits and imports in a random order: undoing each restores every page.

PERFCI_UNDO_SEEDS=20 tries more orders. Records that only grow, such as an alert's history and
the list of runs, are left out of the comparison.
"""

import os
import random
import re
from difflib import unified_diff

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import HttpResponse

from dashboard.models import Alert, Project
from dashboard.pipeline.run_ended import follow_up_leftovers
from tests.support.forms import Form
from tests.support.site import words_of

PAGE = "/projects/toy/"
STEPS = 10
BUTTONS = {
    "open": "Reopen",
    "acknowledged": "Acknowledge",
    "accepted": "Accept",
    "false_alarm": "False alarm",
}
RECORDS = [
    r"<time.*?</time>",
    r'<ol class="plain">.*?</ol>',
    r'<section class="card">\s*<h2>(Runs|Evidence)</h2>.*?</section>',
    r'<section class="card">\s*<div><h2><a href="/runs/.*?</section>',
    # What was measured while an edit stood stays, under a label that says so.
    r"<li><details( open)?>\s*<summary>[^\n]*earlier suite.*?</details></li>",
    r'<label>Suite\s*<select name="fingerprint">.*?</select>\s*</label>',
]


class Team:
    """Each action does something through the pages, and returns the function that undoes it."""

    def __init__(self, site, seed):
        self.site, self.client, self.chance = site, site.maintainer, random.Random(seed)
        self.names = (f"name{count}" for count in range(1000))

    def triage(self):
        # Accepting a breach by hand is a decision of its own, which outlasts its regression's.
        alert = self._an_alert(is_accepted_with_cause=False)
        if alert:
            self._set_state(alert, self.chance.choice(sorted(BUTTONS.keys() - {alert.state})))
        return alert and (lambda: self._set_state(alert, alert.state))

    def edit_alert(self):
        alert = self._an_alert(kind="regression")
        if not alert:
            return None
        edits = {
            "assignee": "viewer",
            "issue_url": f"https://jira/{next(self.names)}",
            "culprit": self.chance.choice(self.site.commits[1:])[:12],
        }
        field = self.chance.choice(sorted(edits))
        form = self._form(alert.get_absolute_url(), "Save")
        was = form.fields[field]
        self._check(form.send(**{field: edits[field]}, note="Changed."))
        return lambda: self._check(
            self._form(alert.get_absolute_url(), "Save").send(**{field: was}, note="Undone.")
        )

    def rename(self):
        return self._edit_suite(r"\[scenarios\.\w+\]", f"[scenarios.{next(self.names)}]")

    def edit_workload(self):
        return self._edit_suite(r"output_tokens = \d+", f"output_tokens = {self._new_number()}")

    def edit_policy(self):
        return self._edit_suite(r"max_rounds = \d+", f"max_rounds = {self._new_number()}")

    def take_import(self):
        scenario = self.chance.choice(["bench", self._scenario()])
        step_at, commits = self.chance.randrange(1, 6), self.site.commits
        rows = (f"{sha},{50 if at < step_at else 90}" for at, sha in enumerate(commits))
        upload = SimpleUploadedFile("a.csv", "\n".join(["commit,ttft_mean_ms", *rows]).encode())
        imports = Project.objects.get().imports
        known = imports.count()
        more = {"replace": "on"} if self.chance.random() < 0.5 else {}
        self._check(
            self._form(f"{PAGE}import/", "Import").send(files=upload, scenario=scenario, **more)
        )
        if imports.count() == known:
            return None
        url = f"{PAGE}imports/{imports.latest('pk').pk}/withdraw/"
        return lambda: self._check(self._form(url, "Withdraw the import").send())

    def remove_scenario(self):
        """It is put back at once, since the other actions need it."""
        other = '[scenarios.other]\non = ["pull_request"]\nworkload.prompt_tokens = 7'
        undo = self._edit_suite(r"\[scenarios\.\w+\]", other)
        self.settle()
        undo()
        return lambda: None

    def settle(self):
        follow_up_leftovers()
        self.site.worker.drain()

    def pages(self):
        scenario, tip = self._scenario(), self.site.commits[-1]
        urls = ["/", f"{PAGE}?scenario={scenario}", f"{PAGE}alerts/", f"{PAGE}badge.svg"]
        urls += [f"{PAGE}commits/{tip}/", f"{PAGE}chart.csv?scenario={scenario}"]
        urls += [each.get_absolute_url() for each in Alert.objects.all()]
        return {url: self._without_records(self.site.viewer.get(url)) for url in urls}

    def _without_records(self, page):
        assert page.status_code == 200
        return words_of(HttpResponse(re.sub("|".join(RECORDS), "", page.text, flags=re.DOTALL)))

    def _an_alert(self, **having):
        alerts = list(Alert.objects.filter(resolved_at=None, **having).order_by("pk"))
        return self.chance.choice(alerts) if alerts else None

    def _set_state(self, alert, state):
        url = alert.get_absolute_url()
        if state == "acknowledged" and Alert.objects.get(pk=alert.pk).state != "open":
            self._check(self._form(url, "Reopen").send())
        self._check(self._form(url, BUTTONS[state]).send())

    def _edit_suite(self, pattern, replacement):
        form = self._form(f"{PAGE}settings/", "Update the suite")
        text = re.sub(pattern, replacement, Project.objects.get().suite_text)
        self._check(form.send(text=text))
        url = f"{PAGE}suites/{Project.objects.get().earlier_suites.latest('pk').pk}/"
        return lambda: self._check(self._form(url, "Restore this version").send())

    def _scenario(self):
        return next(iter(Project.objects.get().suite.scenarios))

    def _new_number(self):
        return 50 + int(next(self.names).removeprefix("name"))

    def _form(self, url, button):
        return Form(self.client, self.client.get(url), button)

    def _check(self, page):
        assert page.status_code == 200, words_of(page)


def differences(before, after):
    words = {
        url: (before.get(url, "").split(), after.get(url, "").split()) for url in before | after
    }
    diffs = {url: " ".join(unified_diff(*sides, lineterm="")) for url, sides in words.items()}
    return "\n".join(f"{url}: {diff}" for url, diff in diffs.items() if diff)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PERFCI_UNDO_SEEDS", 1))))
@pytest.mark.slow
def test_undoing_restores_what_every_page_and_the_badge_showed(site, seed):
    keys = "max_rounds = 40\nworkload.output_tokens = 20\nmax_overhead_pct = 10"
    site.measure(1, 1, 1, 1.3, 1.3, 1.3, scenario=keys)
    team = Team(site, seed)
    actions = [team.triage, team.triage, team.edit_alert, team.take_import, team.take_import]
    actions += [team.rename, team.edit_workload, team.edit_policy, team.remove_scenario]
    done, shown, steps = [], team.pages(), 0

    while done or steps < STEPS:
        if done and (steps >= STEPS or team.chance.random() < 0.3):
            name, undo, before = done.pop()
            print("undo", name)
            undo()
            team.settle()
            shown = team.pages()
            assert not (found := differences(before, shown)), found
        else:
            action, steps = team.chance.choice(actions), steps + 1
            print(action.__name__)
            if undo := action():
                done.append((action.__name__, undo, shown))
            team.settle()
            shown = team.pages()
