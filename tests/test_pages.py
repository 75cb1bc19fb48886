"""The offline pages, in a browser as narrow as a phone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from cgics_graph import Trace, build_graph
from cgics_graph.pages.review import Card, Found, review_page
from cgics_graph.pages.trace import trace_page
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from tests.conftest import ROOT
from tests.helpers import BOX, dog_graph, toy_files, toy_photos
from tests.test_comparison import OFFLINE, TRIMMED, compare, trim
from tests.test_evaluation import episodes, run, save  # noqa: F401 (`episodes` is a fixture)
from tests.test_traces import MARKUP, STORED, traced

PHONE = {"width": 390, "height": 800}
PICTURES = {"trace": {"thumbnails": True}}
# Visible elements that reach past the screen's edge, whether they would scroll or be cut off.
OVERFLOWING = """[...document.querySelectorAll("body *:not(svg *, .track *)")]
    .filter(e => e.checkVisibility() && e.getBoundingClientRect().right > 390.5).map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport=PHONE)
    page.set_default_timeout(10_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request))
    yield page
    page.close()
    assert faults == []


def visit(page, name, html=None):
    if html:
        Path(name).write_text(html)
    page.goto(Path(name).absolute().as_uri())


def assert_fits(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_clicking_through_the_trace_page(cgics, page):
    trace = traced(**PICTURES)
    trace.save("t.json")
    cgics("trace", "html", "t.json")
    visit(page, "t.html")
    assert page.locator(".panel:visible b").inner_text() == "dog"
    page.locator("tr[data-panel]", has_text="onerror").click()
    assert page.locator(".panel:visible b").text_content() == MARKUP
    page.get_by_text("Refine request").click()
    assert page.locator("details[open] pre").last.inner_text() == "dog"
    assert page.locator("dt").all_inner_texts() == ["RF", "QM", "Name score", "expanded", "skipped", "winner"]
    assert_fits(page)
    page.set_content(trace._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text().startswith('Found "dog"')


def test_not_here_shows_the_presence_and_its_threshold_and_no_green_winner(page):
    graph = build_graph(proposer=ScriptedProposer(["dog"]), segmenter=ScriptedSegmenter({"dog": (0.9, 0.02)}))
    trace = graph.invoke(toy_input())["trace"]
    trace.outcome.presence_threshold = None  # as in a trace of release 0.2.0
    visit(page, "t.html", trace_page(trace))
    assert "presence is 0.02, under the threshold of 0.50" in page.inner_text("header")
    assert page.locator(".good").count() == 0
    assert_fits(page)


def test_the_trace_page_shows_boxes_tiles_classes_nodes_and_the_chosen_name(page):
    given = toy_input(references=3)
    for reference, label in zip(given["references"], ["date", "date", "fig"], strict=True):
        reference["label"] = label
    given["references"][0] |= {"mask": None, "box": (32, 24, 96, 72)}
    trace = dog_graph(PICTURES, after={"joint_prompt": [trim]}).invoke(given)["classes"]["date"]["trace"]
    trace.tiles = [BOX, BOX]
    visit(page, "t.html", trace_page(trace, classes={"fig": "fig.html"}))
    assert page.locator("rect.drawn").first.get_attribute("width") == "160.0"
    assert page.locator("rect.part").count() == 2
    assert page.get_by_role("link", name="fig").get_attribute("href") == "fig.html"
    assert "trim ran after joint_prompt" in page.inner_text("body")
    assert page.locator(".ranking th", has_text="chosen").inner_text().split() == ["dog", "chosen"]
    assert_fits(page)


def test_the_trace_of_a_job_of_version_1_links_to_the_search_that_fitted_it(cgics, page):
    shutil.copytree(STORED, "out")
    cgics("trace", "html", "out/traces/a.png.json")
    visit(page, "out/traces/a.png.html")
    page.get_by_role("link", name="search that found them").click()
    expect(page.locator("h1")).to_have_text("A search for the target's name")
    page.go_back()
    expect(page.locator("h1")).to_contain_text('Found "dog"')


@pytest.mark.parametrize("path", sorted(ROOT.glob("traces/example-*.json")), ids=lambda path: path.stem)
def test_the_example_traces_fit_a_phone(page, path):
    visit(page, "t.html", trace_page(Trace.load(path)))
    assert "S <= RF" not in page.inner_text("body")
    assert_fits(page)


def test_a_failed_runs_trace_has_a_page():
    with pytest.raises(Exception, match="broken") as raised:
        build_graph(proposer=ScriptedProposer(KeyError("broken")), segmenter=ScriptedSegmenter()).invoke(toy_input())
    assert "The run failed" in trace_page(raised.value.trace)


def review(page, count):
    for name in ("tinted #1.png", "plain.png"):
        save(name, np.zeros((30, 40, 3)))
    Path("trace.html").write_text("<h1>A trace</h1>")
    common = {"present": True, "overlay": "tinted #1.png", "photo": "plain.png", "score": 0.5}
    common["classes"] = [Found("dog", 3, "puppy", "trace.html")]
    cards = [Card(f"{i}.jpg", ["predicted", "accepted"][i % 2], degraded=i == 0, **common) for i in range(count)]
    pieces = review_page([Card(MARKUP, error=MARKUP * 9), *cards], count + 1, {"dog": (0, 200, 255)})
    visit(page, "review.html", b"".join(pieces).decode())
    return page.locator(".card b")


def test_the_review_page_at_twenty_thousand_photos(page):
    names = review(page, 20_000)
    assert names.count() == 60
    assert names.first.text_content() == MARKUP
    for fact in ('3 objects as "puppy"', "predicted", "degraded", "confidence 0.50"):
        assert fact in page.locator(".card").nth(1).inner_text()
    assert_fits(page)
    page.click("#next")
    assert names.first.inner_text() == "59.jpg"
    page.select_option("#show", "degraded")
    assert names.all_inner_texts() == ["0.jpg"]


def test_going_back_keeps_the_place_and_the_filter(page):
    names = review(page, 2000)
    page.select_option("#show", "accepted")
    page.fill("#find", "1")
    page.click("#next")
    before = names.all_inner_texts()
    names.nth(40).click()
    scrolled = page.evaluate("scrollY")
    page.click("#later")
    page.keyboard.press("ArrowRight")
    page.click("#earlier")
    expect(page.locator("#name")).to_have_text(before[41])
    expect(page.locator("#large")).to_have_js_property("naturalWidth", 40)
    page.click("#tint")
    expect(page.locator("#large")).to_have_attribute("src", "plain.png")
    assert_fits(page)
    page.evaluate("document.querySelector('details').open = false")

    page.get_by_role("link", name="Trace").click()
    expect(page.locator("h1")).to_have_text("A trace")
    page.go_back()
    expect(page.locator("#name")).to_have_text(before[41])
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    assert names.all_inner_texts() == before
    assert page.input_value("#show") == "accepted"
    assert page.input_value("#find") == "1"
    assert scrolled > 1000
    assert page.evaluate("scrollY") == pytest.approx(scrolled, abs=2)

    names.nth(40).click()
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    assert page.evaluate("scrollY") == pytest.approx(scrolled, abs=2)


def test_from_a_jobs_review_page_to_each_class_and_the_search(cgics, page):
    toy_files()
    toy_photos("photos/day 1/a#b.png", "photos/c.png")
    Path("cgics.toml").write_text(OFFLINE)
    marks = ["--ref", "ref.png", "date=mask.png", "--ref", "query.png", "fig=0,0,120,90"]
    assert cgics("segment", "photos", *marks, "--out", "out")[0] == 0
    assert "4 traces: " in cgics("trace", "stats", "out")[1]
    visit(page, "out/review.html")
    page.locator(".card", has_text="a#b").click()
    page.click("#tint")
    expect(page.locator("#large")).to_have_js_property("naturalWidth", 128)
    page.get_by_role("link", name="Trace of date").click()
    page.get_by_role("link", name="fig").click()
    expect(page.locator("header")).to_contain_text("about the class fig")
    page.get_by_role("link", name="search that found them").click()
    expect(page.locator("h1")).to_have_text("A search for the target's name")
    assert_fits(page)


def test_the_report_leads_with_the_accuracy_and_opens_its_worst_cases(page, episodes):  # noqa: F811
    episodes[0].source = MARKUP
    episodes[-1].query_image = episodes[0].query_image
    episodes[1].query_mask = episodes[0].query_mask
    Path("3.png").write_bytes(b"")
    report = run(episodes, protocols=["standard", "corruption", "selection"])
    visit(page, "out/report.html")
    assert page.inner_text("h1") == f"Mean IoU {report['protocols']['standard'][0]['mean_iou']:.1f}% on 2 episodes"
    assert "1 failed" in page.inner_text("header")
    assert page.locator(".histogram").count() == 1 + 7 + 2

    page.locator(".thumb", has_text="absent").click()
    scrolled = page.evaluate("scrollY")
    case = page.locator(".case:visible")
    assert "The target was absent" in case.inner_text()
    assert episodes[0].query_image in case.inner_text()
    expect(case.locator("img").last).to_have_js_property("naturalWidth", 128)
    case.get_by_role("link", name="trace").click()
    expect(page.locator("h1")).to_contain_text('Found "dog"')
    page.go_back()
    case.locator(".step").last.click()
    page.go_back()
    expect(case).to_have_count(0)
    assert page.evaluate("scrollY") == pytest.approx(scrolled, abs=2)
    assert_fits(page)
    page.locator(".thumb").first.click()
    assert_fits(page)


@pytest.mark.usefixtures("episodes")
def test_the_comparison_fits_a_phone_and_opens_both_traces(cgics, page):
    compare(cgics, OFFLINE, TRIMMED)
    visit(page, "out/report.html")
    assert_fits(page)
    page.locator(".thumb").first.click()
    page.locator(".case:visible").get_by_role("link", name="trace").nth(1).click()
    expect(page.get_by_text("Your own nodes")).to_be_visible()
