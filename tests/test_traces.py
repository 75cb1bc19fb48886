import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from cgics_graph import Trace, build_graph
from cgics_graph.batch.records import Result
from cgics_graph.batch.review import write_review
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from cgics_graph.tracing.replay import replay
from tests.conftest import ROOT
from tests.helpers import BOX

MARKUP = "</script><img src=x onerror=alert(1)>[/red]\x1b[2J"


def traced(**settings):
    segmenter = ScriptedSegmenter({"animal": (0.6, 1), MARKUP: (0.3, 1), "dog": (0.9, 1)}, [BOX])
    proposer = ScriptedProposer(["animal", MARKUP], {"animal": ["dog"]})
    return build_graph(settings, proposer=proposer, segmenter=segmenter).invoke(toy_input())["trace"]


def test_the_published_schema_and_examples_are_current():
    assert json.loads((ROOT / "traces/schema.json").read_text()) == Trace.model_json_schema()
    examples = sorted((ROOT / "traces").glob("example-*.json"))
    assert examples and all(replay(Trace.load(path)).same for path in examples)


def test_a_trace_round_trips_and_has_pictures_only_on_request():
    trace = traced()
    trace.save("t.json")
    assert Trace.load("t.json") == trace and "data:image" not in Path("t.json").read_text()
    assert {"prepare", "expand", "score", "prune", "stitch", "select", "joint_prompt"} == {
        s.name for s in trace.timings
    }
    assert len(traced(trace={"thumbnails": True}).references[0].views) == 2


def test_replay_confirms_varies_and_knows_its_reach():
    trace = traced()
    assert replay(trace).same and replay(trace, stop_threshold=0.6).concept == "animal"
    assert "refine request for 'dog'" in replay(trace, stop_threshold=0.95).missing
    assert "QM was never measured" in replay(trace, prune_threshold=0.2).missing
    trace.searches[0].nodes[2].score = 0.99
    assert not replay(trace).same


def test_the_commands(cgics):
    traced().save("a.json"), traced(search={"stop_threshold": 0.6}).save("b.json")
    status, text = cgics("trace", "show", "a.json")
    assert status == 0 and "[/red]?[2J" in text and 'Found "dog"' in text
    assert "search.stop_threshold" in cgics("trace", "diff", "a.json", "b.json")[1]
    assert "Confirmed: 'dog'" in cgics("trace", "replay", "a.json")[1]
    assert "'animal' would have won" in cgics("trace", "replay", "a.json", "--set", "stop_threshold=0.6")[1]
    assert cgics("trace", "html", "a.json", "--out", "b.json")[0] == 2
    for old, new, message in (('"version": 1', '"version": 9', "newer"), ('"parent": 0', '"parent": 7', "damaged")):
        Path("c.json").write_text(Path("a.json").read_text().replace(old, new))
        status, text = cgics("trace", "html", "c.json")
        assert status == 2 and message in text


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=browser, args=["--disable-quic"]).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request))
        yield page
        assert faults == []


def test_clicking_through_the_trace_page(cgics, page):
    trace = traced(trace={"thumbnails": True})
    trace.save("t.json")
    cgics("trace", "html", "t.json")
    page.goto(Path("t.html").absolute().as_uri())
    assert page.locator(".panel:visible b").inner_text() == "dog"
    page.locator("tr[data-panel]", has_text="onerror").click()
    assert page.locator(".panel:visible b").text_content() == MARKUP
    page.get_by_text("Refine request").click()
    assert page.locator("details[open] pre").last.inner_text() == "dog"
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 8
    page.set_content(trace._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text().startswith('Found "dog"')


def test_the_review_page_at_five_thousand_photos(page):
    results = [Result(query="", source="", name=f"{i}.jpg", status="ok", score=1 - i / 5000) for i in range(5000)]
    write_review(Path(), ["dog"], [*results, Result(query="", source="", name=MARKUP, status="error", error=MARKUP)])
    page.goto(Path("review.html").absolute().as_uri())
    names = page.locator(".card b")
    assert names.count() == 60 and names.all_text_contents()[:2] == [MARKUP, "4999.jpg"]
    page.click("#next")
    assert names.first.inner_text() == "4940.jpg"
    page.select_option("#show", "error")
    assert names.count() == 1
