"""The reports in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from jobrisk.predictor import Settings, audit, evaluate, write_report

pytestmark = pytest.mark.browser
SCRIPT = "<script>document.title='ran'</script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@pytest.mark.parametrize(
    "summarise", [audit, lambda jobs: evaluate(jobs, Settings(method="coarse"))], ids=["audit", "evaluate"]
)
def test_a_report_keeps_text_as_text_loads_nothing_and_fits_the_screen(browser, site, summarise, tmp_path):
    jobs = site.assign(name=SCRIPT + site["name"], workdir="/" + "w" * 200 + site["workdir"], user="<b>" + site["user"])
    write_report(summarise(jobs), report := tmp_path / "report.html")
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report.as_uri())
    assert SCRIPT in page.inner_text("body")
    assert page.locator("script, img, td b").count() == 0
    assert page.locator("svg").count() >= 1
    assert requested == [report.as_uri()]
    assert report.stat().st_size < 2_000_000
    for width in (360, 800, 1_000, 1_400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
