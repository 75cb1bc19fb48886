import csv
import json
import re
import warnings
from pathlib import Path

import pytest

from cgics_graph import Trace, build_graph
from cgics_graph.method.records import Node, Reply, Request, Search
from cgics_graph.models.info import ModelInfo
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from cgics_graph.tracing import wording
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


@pytest.mark.filterwarnings("always")
def test_a_command_prints_a_warning_as_one_plain_line(cgics, monkeypatch):
    trace = traced()
    monkeypatch.setattr(Trace, "load", lambda path: warnings.warn("odd\x1b[2J", stacklevel=1) or trace)
    assert cgics("trace", "show", "t.json")[1].endswith("\nWarning: odd?[2J\n")


def reasons(scores, **search):
    graph = build_graph(
        {"search": search}, proposer=ScriptedProposer(list(scores)), segmenter=ScriptedSegmenter(scores)
    )
    trace = graph.invoke(toy_input())["trace"]
    (tree,) = trace.searches
    for node in tree.nodes:
        node.note = "a stored note"
    return {node.phrase: wording.reason(tree, node, trace) for node in tree.nodes}


def test_each_name_is_told_why_it_won_or_lost():
    assert reasons({"a": (0.9, 1), "b": (0.9, 1), "c": (0, 1), "d": (0.2, 1), "e": (1, 0.5)}) == {
        "a": "tied for the highest score, and came first",
        "b": 'tied with "a", and came later',
        "c": "matched nothing in the reference",
        "d": "fits the reference too poorly to win, so the query was not checked",
        "e": 'matches the query less well than "a"',
    }
    assert reasons({"a": (0.7, 1), "b": (0.6, 1), "c": (0.6, 0.9)}) == {
        "a": "scored highest",
        "b": 'fits the reference less well than "a"',
        "c": 'fits both the reference and the query less well than "a"',
    }
    assert reasons({"a": (0.9, 0.01)}) == {"a": "fits the reference, but the query does not match it"}
    assert reasons({"a": (0.1, 1)}, scoring="none") == {"a": "came first, and names were not scored"}


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ('{"concepts": ["Cat", "Dog"]}', ""),
        ("1. **dog**\n2. cat", ""),
        ("", ""),
        ("hotdog\nA dog on grass", 'rewritten from "A dog on grass"'),
        ("puppy", "rewritten: the MLLM used another word"),
    ],
)
def test_a_rewritten_name_is_noted(reply, note):
    request = Request(kind="initial", reply=Reply(text=reply))
    search = Search(reference=0, requests=[request], nodes=[Node(id=0, request=0, phrase="dog", rf=1)])
    assert wording.origin(search, search.nodes[0]) == note


STORED = ROOT / "tests/stored/v1/out"


def test_stats_on_a_result_folder_of_version_1(cgics):
    status, text = cgics("trace", "stats", STORED)
    assert status == 0
    assert "2 traces: 2 found with a concept" in text
    assert "1 trace: 1 fitted a profile" in text
    assert re.search(r"dog +2 +0.90 +1.00", text)


def test_stats_count_by_model_and_report_a_damaged_trace(cgics):
    for name, model, threshold in (("a", "small", 0.6), ("b", "large", 0.8), ("c", "large", 0.8)):
        trace = traced(search={"stop_threshold": threshold})
        trace.mllm = ModelInfo(backend="endpoint", models={model: None})
        trace.searches[0].requests[0].reply.input_tokens = 100
        trace.save(f"runs/{name}.json")
    Path("runs/other.json").write_text("[]")
    Path("runs/cut.json").write_text("{")
    status, text = cgics("trace", "stats", "runs")
    small, large = text.split("MLLM: ")[1:]
    assert status == 1
    assert re.search(r"animal +1 +0.60", small)
    assert re.search(r"dog +2 +0.90", large)
    assert re.search(r"high enough to stop +2", large)
    assert re.search(r"initial +2 +0 +200 +0", large)
    assert "joint_prompt" in large
    assert "cut.json" in text
    assert "other.json" not in text


@pytest.mark.parametrize("phrase", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", "007", "1e5", "3-4"])
def test_the_csv_has_a_row_a_node_and_its_text_stays_text(cgics, phrase):
    trace = traced()
    trace.searches[0].nodes[0].phrase = phrase
    trace.save("runs/t.json")
    status, text = cgics("trace", "stats", "runs", "--csv")
    rows = list(csv.DictReader(text.splitlines()))
    assert status == 0
    assert [row["phrase"] for row in rows] == ["'" + phrase.replace("\t", " "), MARKUP.replace("\x1b", " "), "dog"]
    assert [rows[2][name] for name in ("parent", "rf", "fate", "chosen")] == ["0", "0.9", "winner", "True"]
    cgics("trace", "stats", "runs", "--csv", "nodes.csv")
    assert Path("nodes.csv").read_text("utf-8-sig") == text


@pytest.mark.parametrize(
    ("arguments", "message"), [(["."], "no traces"), (["nowhere"], "not a folder"), ([".", "--csv", "t.json"], ".csv")]
)
def test_stats_refuse_what_they_cannot_use(cgics, arguments, message):
    status, text = cgics("trace", "stats", *arguments)
    assert status == 2
    assert message in text
