"""The reports in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from jobrisk.predictor import Settings, audit, evaluate, write_report

pytestmark = pytest.mark.browser
SCRIPT = "<script>document.title='ran'</script><img src=x>"
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
both = pytest.mark.parametrize("report", ["audit", "evaluate"])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@pytest.fixture(scope="module")
def reports(site, tmp_path_factory):
    texts = {"name": SCRIPT + site["name"], "workdir": "/" + "w" * 200 + site["workdir"], "user": "<b>" + site["user"]}
    jobs, folder = site.assign(**texts, cluster="</title><b>big"), tmp_path_factory.mktemp("reports")
    write_report(audit(jobs), folder / "audit.html")
    write_report(evaluate(jobs, Settings(method="coarse")), folder / "evaluate.html")
    return {name: (folder / f"{name}.html").as_uri() for name in ("audit", "evaluate")}


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, complaints = context.new_page(), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        yield page
        assert complaints == []


def contrast(*colours):
    def luminance(colour):
        channels = ((int(each) / 255) ** 2.2 for each in re.findall(r"\d+", colour)[:3])
        return 0.05 + sum(share * each for share, each in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    return max(map(luminance, colours)) / min(map(luminance, colours))


@both
def test_a_report_keeps_text_as_text_loads_nothing_and_fits_the_screen(page, reports, report):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(reports[report])
    assert page.evaluate("document.documentElement.scrollHeight") < 6 * 800
    page.evaluate(OPEN_ALL)
    assert SCRIPT in page.inner_text("body")
    assert page.title().endswith("of </title><b>big")
    assert (page.locator("script").count(), page.locator("img, td b, li b, h1 b, h3 b").count()) == (1, 0)
    assert requested == [reports[report]]
    for width in (360, 800, 1_400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@both
def test_text_and_charts_are_readable_in_light_and_in_dark(page, reports, report):
    page.goto(reports[report])
    papers = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        paper, *inks = (
            page.eval_on_selector(part, "(each, name) => getComputedStyle(each)[name]", name)
            for part, name in (
                ("body", "backgroundColor"),
                *((each, "color") for each in ("p", "th", "a")),
                ("svg text", "fill"),
            )
        )
        assert min(contrast(paper, ink) for ink in inks) > 4.5
        papers.append(paper)
    assert contrast(*papers) > 10


@both
def test_a_section_opens_and_a_table_sorts_by_keyboard(page, reports, report):
    page.goto(reports[report])
    while page.evaluate("document.activeElement.tagName") != "SUMMARY":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    for order in ("descending", "ascending"):
        cells = page.locator("table:has([aria-sort]) tbody td:nth-child(2)").all_inner_texts()
        numbers = [int(cell.replace(",", "")) for cell in cells]
        assert len(set(numbers)) > 2
        assert numbers == sorted(numbers, reverse=order == "descending")
        page.keyboard.press("Enter")


def test_a_finding_leads_to_its_evidence_and_a_long_table_can_be_searched(page, reports):
    page.goto(reports["audit"])
    links = page.get_by_role("link", name="Evidence").all()
    assert len(links) > 2
    for link in links:
        link.press("Enter")
        assert page.locator(f"{link.get_attribute('href')} table").is_visible()
    page.evaluate(OPEN_ALL)
    page.locator("#by_application input").fill("USER01")
    assert set(page.locator("#by_application tbody tr:visible td:first-child").all_inner_texts()) == {"<b>user01"}


def test_without_its_script_the_page_still_has_every_row(browser, reports):
    with browser.new_context(java_script_enabled=False) as context:
        (page := context.new_page()).goto(reports["audit"])
        page.get_by_role("heading", name="Whose jobs fail, and where").click()
        rows = page.locator("#by_application tbody tr:visible").count()
        assert f"{rows} rows." in page.inner_text("#by_application")
        assert rows > 15


@both
def test_print_opens_every_section_and_keeps_headings_with_their_content(page, reports, report):
    page.goto(reports[report])
    page.emulate_media(media="print", color_scheme="dark")
    page.pdf()
    assert page.locator("details:not([open])").count() == 0
    breaks = page.eval_on_selector_all("summary, h3", "all => all.map(each => getComputedStyle(each).breakAfter)")
    assert set(breaks) == {"avoid"}
    assert page.eval_on_selector("body", "each => getComputedStyle(each).backgroundColor") == "rgb(255, 255, 255)"
