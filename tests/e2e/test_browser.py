"""Chromium drives the real service, over the demo's repository.

The demo's trials are simulated here, so that a busy machine cannot cost the test its alert. The
queue, the investigation, the web server and the pages are the real ones.
"""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.service import PERFCI, Service

PASSWORD = "correct horse battery"
PATIENCE_MS = 90_000
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with Service(tmp_path_factory.mktemp("home")) as service:
        subprocess.run(
            [sys.executable, "-m", "tests.support.scripted_demo"], env=service.env, check=True
        )
        add = [PERFCI, "user", "add", "maintainer"]
        subprocess.run(add, env=service.env, input=PASSWORD, text=True, check=True)
        service.up("--no-worker")
        yield service


@pytest.fixture(scope="module")
def browser(service):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def visit(browser, service, path, **options):
    """Sign in on the way to `path`. A console error or a request to another host fails the test."""
    faults = []
    with browser.new_context(base_url=service.url, **options) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(service.url) or faults.append(sent.url))
        page.goto(path)
        sign_in(page)
        page.wait_for_url(service.url + path)
        yield page
    # Chromium logs every refusal, and some tests ask for one.
    assert [each for each in faults if not re.search("status of 40[039]", str(each))] == []


def sign_in(page):
    page.get_by_label("Name").fill("maintainer")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def check(page):
    """Once its charts are drawn, it has no axe violation and fits the window."""
    page.wait_for_load_state()
    expect(page.locator(".chart:not(:has(> svg))")).to_have_count(0)
    found = Axe().run(page)
    assert found.violations_count == 0, f"{page.url}\n{found.generate_report()}"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def test_a_maintainer_signs_in_and_triages_the_demos_alert(browser, service):
    [alert] = service.items("projects/demo/alerts")
    with visit(browser, service, "/projects/demo/") as page:
        check(page)
        expect(page.locator(".notice.simulated")).to_be_visible()
        page.get_by_role("link", name=f"Regressed at {alert['culprit'][:7]}").click()
        check(page)

        page.get_by_role("button", name="Copy as Markdown").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert alert["culprit"] in page.evaluate("navigator.clipboard.readText()")

        page.get_by_label("Note").fill("The callback is missing.")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.get_by_text("Acknowledged by maintainer")).to_contain_text("is missing.")

    assert service.items("projects/demo/alerts")[0]["state"] == "acknowledged"


def test_a_chart_answers_the_pointer_and_the_keyboard(browser, service):
    shas = [run["commit"] for run in service.items("projects/demo/runs") if run["kind"] == "track"]
    with visit(browser, service, "/projects/demo/") as page:
        chart = page.locator(".chart").first
        spots, tip = chart.locator(".spots a"), chart.locator(".tip")
        expect(spots).to_have_count(len(shas))

        spots.last.focus()
        page.keyboard.press("ArrowLeft")
        expect(tip).to_contain_text(shas[-2][:7])
        spots.nth(1).hover()
        expect(tip).to_contain_text(shas[1][:7])
        expect(page.locator(".chart .guide")).to_have_count(page.locator(".chart").count())

        page.mouse.down()
        spots.nth(3).hover()
        page.mouse.up()
        page.wait_for_url(f"**/*from={shas[1][:12]}&to={shas[3][:12]}")
        expect(spots).to_have_count(3)

        with page.expect_download() as download:
            page.get_by_role("link", name="CSV of").first.click()
        rows = download.value.path().read_text().splitlines()[1:]
        assert {row.partition(",")[0] for row in rows} == set(shas[1:4])

        spots.last.click()
        page.wait_for_url(f"**/commits/{shas[3][:12]}/")
        check(page)


def test_the_keyboard_zooms_and_a_chart_can_be_enlarged(browser, service):
    with visit(browser, service, "/projects/demo/?last=4") as page:
        chart = page.locator(".chart").first
        spots = chart.locator(".spots a")
        expect(spots).to_have_count(4)

        spots.last.focus()
        page.keyboard.press("Shift+ArrowLeft")
        page.keyboard.press("Enter")
        expect(spots).to_have_count(2)
        page.get_by_role("link", name="Zoom out").click()
        expect(spots).to_have_count(4)

        width = chart.bounding_box()["width"]
        page.get_by_role("link", name="Enlarge").first.click()
        expect(page.get_by_role("link", name="Shrink")).to_be_visible()
        assert chart.bounding_box()["width"] > 1.9 * width


def test_after_back_the_lists_name_what_the_charts_show(browser, service):
    with visit(browser, service, "/projects/demo/") as page:
        metric, title = page.get_by_label("Metric"), page.locator("section:has(.chart) h2").first
        first_metric, first_title = metric.input_value(), title.inner_text()
        metric.select_option("ttft_p90_ms")
        page.get_by_role("button", name="Show").click()
        expect(title).to_have_text("p90 TTFT")

        page.go_back()

        expect(title).to_have_text(first_title)
        expect(metric).to_have_value(first_metric)


def test_two_people_triage_at_once_and_neither_loses_anything(browser, service):
    issue = "https://example.org/issues/7"
    with visit(browser, service, "/alerts/1/") as one, visit(browser, service, "/alerts/1/") as two:
        one.get_by_label("Link to an issue").fill(issue)
        one.get_by_role("button", name="Save").click()
        expect(one.get_by_role("link", name=issue)).to_be_visible()

        two.get_by_label("Note").fill("Seen from the other desk.")
        two.get_by_role("button", name="Save").click()

        expect(two.get_by_text("Seen from the other desk.")).to_be_visible()
        expect(two.get_by_role("link", name=issue)).to_be_visible()

        two.get_by_label("Link to an issue").fill("")
        two.get_by_role("button", name="Save").click()
        expect(two.get_by_role("link", name=issue)).to_have_count(0)


def test_an_ended_session_is_said_and_the_note_outlives_it(browser, service):
    note = "Written just before the session ended."
    with visit(browser, service, "/alerts/1/") as page:
        page.evaluate("navigator.clipboard.writeText('as it was')")
        page.get_by_label("Note").fill(note)
        page.context.clear_cookies(name="sessionid")

        page.get_by_role("button", name="Copy as Markdown").click()
        expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
        assert page.evaluate("navigator.clipboard.readText()") == "as it was"

        page.get_by_role("button", name="Save").click()
        expect(page.get_by_label("Your note")).to_have_value(note)
        check(page)
        page.get_by_role("link", name="Sign in again").click()
        check(page)
        sign_in(page)
        expect(page.get_by_label("Note")).to_have_value(note)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("listitem").filter(has_text=note)).to_be_visible()


def test_a_runs_page_follows_it_without_a_reload(browser, service):
    with visit(browser, service, "/projects/demo/compare/") as page:
        page.get_by_label("Base").fill(service.items("projects/demo/runs")[0]["commit"])
        page.get_by_label("Head").fill("main")
        page.get_by_role("button", name="Compare").click()
        page.get_by_role("button", name="Queue a comparison").click()
        expect(page.get_by_role("heading", name="Waiting for a worker")).to_be_visible()
        check(page)

        run = service.items("projects/demo/runs")[-1]
        service.http.post(f"/api/v1/runs/{run['id']}/cancel").raise_for_status()

        expect(page.get_by_role("heading", name="Cancelled")).to_be_visible()


def test_a_live_list_grows_without_taking_the_focus(browser, service):
    commits = [run["commit"] for run in service.items("projects/demo/runs")]
    with visit(browser, service, "/projects/demo/runs/") as page:
        rows, table = page.locator("#runs tbody tr"), page.get_by_role("group", name="Runs")
        for base, stop in zip(commits, [table, rows.first.get_by_role("link").first], strict=False):
            stop.focus()
            focused, count = page.evaluate_handle("document.activeElement"), rows.count()
            label = focused.inner_text().split()[:2]

            pair = {"base": base, "head": commits[2]}
            service.http.post("/api/v1/projects/demo/compare", json=pair).raise_for_status()

            expect(rows).to_have_count(count + 1)
            assert focused.evaluate("each => each === document.activeElement")
            assert focused.inner_text().split()[:2] == label


def test_a_double_click_shows_the_new_tokens_secret(browser, service):
    with visit(browser, service, "/account/") as page:
        page.get_by_label("Name").fill("twice")
        page.get_by_role("button", name="Create a token").dblclick()
        expect(page.locator("#secret")).to_contain_text("perfci_")


@pytest.mark.parametrize("look", [{"color_scheme": "dark"}, {"viewport": PHONE}], ids=str)
def test_every_page_is_accessible(browser, service, look):
    compared = next(
        run for run in service.items("projects/demo/runs") if run["verdict"] and run["base"]
    )
    tabs = [f"/projects/demo/{tab}" for tab in ("", "runs/", "alerts/", "settings/")]
    others = ["/", "/alerts/1/", "/investigations/1/", "/fleet/", "/account/", "/people/"]
    with visit(browser, service, "/fleet/", **look) as page:
        for path in [
            *tabs,
            *others,
            f"/runs/{compared['id']}/",
            f"/projects/demo/commits/{compared['commit']}/",
            f"/projects/demo/compare/?base={compared['base']}&head={compared['commit']}",
            "/runs/1/trials/1/",
            "/api/v1/docs",
        ]:
            assert page.goto(path).ok, path
            check(page)
