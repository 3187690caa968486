"""Chromium drives the real service, over the demo's repository.

The demo's trials are simulated here, so that a busy machine cannot cost the test its alert. The
queue, the investigation, the web server and the pages are the real ones.
"""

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
        check(page)
        page.get_by_label("Name").fill("maintainer")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url(service.url + path)
        yield page
    assert faults == []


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
        expect(page.locator(".simulated")).to_contain_text("the device step is a timer")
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

        page.mouse.down()
        spots.nth(3).hover()
        page.mouse.up()
        page.wait_for_url(f"**/*from={shas[1][:12]}&to={shas[3][:12]}")
        expect(spots).to_have_count(3)

        with page.expect_download() as download:
            page.get_by_role("link", name="CSV of Median TPOT").click()
        rows = download.value.path().read_text().splitlines()[1:]
        assert {row.partition(",")[0] for row in rows} == set(shas[1:4])

        spots.last.click()
        page.wait_for_url(f"**/commits/{shas[3][:12]}/")
        check(page)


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
            "/runs/1/trials/1/",
            "/api/v1/docs",
        ]:
            assert page.goto(path).ok, path
            check(page)
