"""Replacing and inserting nodes, in code and in cgics.toml."""

import asyncio
import json
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from langchain_core.language_models import FakeListChatModel

from cgics_graph import Settings, Trace, build_graph, fit
from cgics_graph.errors import RunError, SettingsError
from cgics_graph.method.records import Ask
from cgics_graph.models.info import ModelInfo
from cgics_graph.nodes.joint_prompt import joint_prompt
from cgics_graph.nodes.prune import prune
from cgics_graph.pages.trace import trace_page
from cgics_graph.runtime.provenance import changes, made_with
from cgics_graph.runtime.variants import OPEN_NODES
from cgics_graph.testing import ScriptedProposer, toy_input
from cgics_graph.tracing.replay import replay
from tests.helpers import dog_graph, dog_segmenter, toy_files, toy_photos

MY_PACKAGE = """
from cgics_graph.nodes.prune import prune
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter

def my_prune(state, run):
    return prune(state, run)

def veto(state, run):
    return {"mask": state["mask"] & False}

class MySegmenter(ScriptedSegmenter):
    def __init__(self):
        super().__init__({"dog": (0.9, 1)})

proposer = ScriptedProposer(["dog"])
"""
DECLARED = """
[graph]
nodes.prune = "my_package:my_prune"
after.joint_prompt = ["my_package:veto"]
segmenter = "my_package:MySegmenter"
proposer = "my_package:proposer"
"""


@pytest.fixture
def declared(monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/my_package.py").write_text(MY_PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    Path("cgics.toml").write_text(DECLARED)
    yield
    sys.modules.pop("my_package", None)


def my_prune(state, run):
    return prune(state, run)


def veto(state, run):
    return {"mask": state["mask"] & False}


def finishing_with(update):
    def last(state, run):
        return update(state) if callable(update) else update

    return dog_graph(after={"joint_prompt": [last]}).invoke(toy_input())


def test_the_output_and_the_trace_follow_a_changed_mask():
    graph = dog_graph(nodes={"prune": my_prune}, after={"joint_prompt": [veto]})
    assert ("joint_prompt", "veto") in {(edge.source, edge.target) for edge in graph.get_graph().edges}
    for out in (graph.invoke(toy_input()), asyncio.run(graph.ainvoke(toy_input()))):
        trace = out["trace"]
        assert (out["present"], out["instances"], out["mask"].any(), out["score"]) == (False, [], False, 0)
        assert (trace.outcome.present, trace.outcome.area, trace.outcome.drawn_area) == (False, 0, 1000)
        assert [(node.name, node.after) for node in trace.user_nodes] == [("prune", None), ("veto", "joint_prompt")]
        assert trace.user_nodes[0].function == "tests.test_variants:my_prune"
        assert trace.timings[-1].name == "veto"


def test_a_nodes_mask_comes_out_as_it_was_returned():
    mask = np.zeros((96, 128), bool)
    mask[:20, 100:120] = mask[70:90, 100:120] = mask[95, 0] = True
    out = finishing_with(lambda state: {"mask": state["mask"] | mask})
    assert np.array_equal(out["mask"], dog_graph().invoke(toy_input())["mask"] | mask)
    assert len(out["instances"]) == out["trace"].outcome.instances == 3


def test_a_node_may_set_the_score_and_the_concept():
    out = finishing_with({"score": np.float32(0.25), "concept": "hound"})
    assert (out["score"], out["concept"]) == (0.25, "hound")
    assert (out["trace"].outcome.score, out["trace"].outcome.concept) == (0.25, "hound")


def test_joint_prompt_can_be_wrapped_or_written_anew():
    def emptied(state, run):
        update = joint_prompt(state, run)
        return update | {"mask": update["mask"] & False}

    def everything(state, run):
        return {"mask": np.ones(state["episode"]["query"].size_hw, bool)}

    assert not dog_graph(nodes={"joint_prompt": emptied}).invoke(toy_input())["present"]
    out = dog_graph(nodes={"joint_prompt": everything}).invoke(toy_input())
    assert (out["mask"].all(), len(out["instances"]), out["score"], out["concept"]) == (True, 1, 0.5, None)


@pytest.mark.parametrize("name", [name for name in OPEN_NODES if name != "search"])
def test_every_node_can_be_replaced_by_one_that_calls_it(name):
    original, calls = getattr(__import__(f"cgics_graph.nodes.{name}", fromlist=[name]), name), []

    def counted(state, run):
        calls.append(name)
        return original(state, run)

    out = dog_graph(nodes={name: counted}).invoke(toy_input())
    assert calls == [name]
    assert (out["concept"], out["mask"].sum(), len(out["trace"].mllm_requests)) == ("dog", 1000, 1)


def test_the_whole_search_can_be_replaced():
    def no_search(state, run):
        return {"searches": {state["reference"]: {"reference": state["reference"], "stop": "disabled"}}}

    out = dog_graph(nodes={"search": no_search}).invoke(toy_input())
    assert (out["concept"], out["present"]) == (None, True)


def test_nodes_can_follow_every_node_and_each_runs_once_in_order():
    order = []

    def note(place, state, run):
        order.append(place)

    after = {name: [partial(note, name)] for name in OPEN_NODES}
    after["stitch"].append(partial(note, "stitch again"))
    out = dog_graph(after=after).invoke(toy_input())
    assert order == [
        "prepare",
        "expand",
        "score",
        "prune",
        "search",
        "stitch",
        "stitch again",
        "select",
        "joint_prompt",
    ]
    assert [node.name for node in out["trace"].user_nodes][:2] == ["note", "note_2"]
    assert out["concept"] == "dog"


def test_a_node_after_expand_may_rewrite_the_replies():
    def no_dogs(state, run):
        requests = [request.model_copy(deep=True) for request in state["requests"]]
        for request in requests:
            request.reply.concepts = [phrase for phrase in request.reply.concepts if phrase != "dog"]
        return {"requests": requests}

    out = dog_graph({"search": {"restarts": 1}}, after={"expand": no_dogs}).invoke(toy_input())
    assert out["concept"] == "cat"
    assert [request.kind for request in out["trace"].mllm_requests] == ["initial", "restart"]


def test_a_node_asks_the_mllm_and_emits_events():
    def check(state, run):
        run.emit({"event": "check", "reply": run.ask("Sure?", [state["episode"]["query"], state["mask"]]).text})

    proposer = ScriptedProposer(["dog"], answer="quite")
    graph = build_graph(proposer=proposer, segmenter=dog_segmenter(), after={"joint_prompt": check})
    events = list(graph.stream(toy_input(), stream_mode=["custom", "values"]))
    assert ("custom", {"event": "check", "reply": "quite"}) in events
    (asked,) = events[-1][1]["trace"].questions
    assert (asked.node, asked.question, asked.pictures, asked.reply.text) == ("check", "Sure?", 2, "quite")
    assert np.array_equal(proposer.questions[0][1][0], toy_input()["query"])


def test_a_langchain_chat_model_is_a_proposer():
    model = FakeListChatModel(responses=['["dog"]'])
    assert build_graph(proposer=model, segmenter=dog_segmenter()).invoke(toy_input())["concept"] == "dog"


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"maks": None}, "Did you mean 'mask'"),
        ({"trace": None}, "Unknown key 'trace'"),
        ([1], "Expected a dict or None; got list"),
        ({"mask": None}, "got NoneType"),
        ({"mask": np.zeros((3, 4), bool)}, r"shape \(96, 128\); got bool of shape \(3, 4\)"),
        ({"mask": np.zeros((96, 128))}, "got float64"),
        ({"score": 2}, "'score': Input should be less than or equal to 1"),
        ({"instances": [1]}, "'instances'"),
        ({"present": False}, "'present' follows the mask"),
    ],
)
def test_a_wrong_update_names_the_node_and_the_fault(update, message):
    with pytest.raises(RunError, match=f"The node 'last'.*{message}") as error:
        finishing_with(update)
    assert error.value.trace.selection.chosen.phrase == "dog"


def test_a_replaced_node_that_fails_forgets_its_key_or_never_stops():
    with pytest.raises(RunError, match="prune failed: ZeroDivisionError") as error:
        dog_graph(nodes={"prune": lambda state, run: 1 / 0}).invoke(toy_input())
    assert [node.phrase for node in error.value.trace.searches[0].nodes] == ["cat", "dog"]
    with pytest.raises(RunError, match=r"'prune'.*must have 'asks'"):
        dog_graph(nodes={"prune": lambda state, run: {}}).invoke(toy_input())
    with pytest.raises(RunError, match="still asking after 50 rounds"):
        dog_graph(nodes={"prune": lambda state, run: {"asks": [Ask(kind="initial")]}}).invoke(toy_input())


def test_a_search_that_a_node_just_ends_still_has_a_winner():
    out = dog_graph(nodes={"prune": lambda state, run: {"asks": []}}).invoke(toy_input())
    assert out["concept"] == "dog"
    assert "dog" in trace_page(out["trace"])


@pytest.mark.parametrize(
    ("node", "update", "message"),
    [
        ("prepare", lambda state: {"episode": state["episode"] | {"examples": []}}, "at least one"),
        ("prepare", lambda state: {"episode": state["episode"] | {"query": None}}, r"\(96, 128\).*got None"),
        ("search", lambda state: {"searches": {0: {"reference": 3}}}, "no reference 3"),
        ("score", lambda state: {"mask": None}, "Unknown key 'mask'"),
    ],
)
def test_an_update_that_later_nodes_could_not_use_is_refused(node, update, message):
    with pytest.raises(RunError, match=message):
        dog_graph(after={node: lambda state, run: update(state)}).invoke(toy_input())


def test_an_error_while_scoring_keeps_the_reply_in_its_trace():
    with pytest.raises(RunError) as error:
        dog_graph(nodes={"score": lambda state, run: 1 / 0}).invoke(toy_input())
    assert error.value.trace.mllm_requests[0].reply.concepts == ["cat", "dog"]


async def waiting(state, run):
    return {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": {"prun": my_prune}}, "Did you mean 'prune'"),
        ({"after": {"assemble": [veto]}}, "Unknown node 'assemble'"),
        ({"after": [veto]}, "after must be a dict"),
        ({"nodes": {"prune": 3}}, "'prune' must be a function"),
        ({"after": {"select": [lambda state: {}]}}, r"must take \(state, run\)"),
        ({"nodes": {"prune": waiting}}, "must not be async"),
        ({"settings": {"graph": {"nodes": {"prune": "nowhere:f"}}}}, "Cannot import nowhere:f.*PYTHONPATH"),
        ({"settings": {"graph": {"after": {"select": "json:nothing"}}}}, "Cannot import json:nothing"),
        ({"settings": {"graph": {"segmenter": "nowhere:S"}}}, "Cannot import nowhere:S"),
        ({"settings": {"graph": {"nodes": {"prune": "my/file.py"}}}}, "'my/file.py' is not an import path"),
        ({"settings": {"graph": {"node": {}}}}, "Did you mean 'nodes'"),
    ],
)
def test_a_bad_variant_is_named_when_the_graph_is_built(options, message):
    with pytest.raises(SettingsError, match=message):
        build_graph(**options)


def test_a_declared_variant_holds_in_invoke_and_fit_and_through_pickle(declared):
    for graph in (build_graph(), build_graph(pickle.loads(pickle.dumps(Settings())))):
        trace = graph.invoke(toy_input())["trace"]
        assert (trace.outcome.present, trace.outcome.concept, trace.segmenter.backend) == (False, "dog", "MySegmenter")
        assert [node.function for node in trace.user_nodes] == ["my_package:my_prune", "my_package:veto"]
    profile = fit(toy_input()["references"])
    assert [concept.phrase for concept in profile.concepts] == ["dog"]
    assert [node.name for node in profile.traces[0].user_nodes] == ["prune"]


def test_fit_runs_nodes_from_code():
    seen = []
    after = {name: lambda state, run, name=name: seen.append(name) for name in OPEN_NODES}
    fit(toy_input()["references"], proposer=ScriptedProposer(["dog"]), segmenter=dog_segmenter(), after=after)
    assert seen == ["prepare", "expand", "score", "prune", "search"]


def test_code_wins_over_the_file_and_inserts_after_it(declared):
    trace = dog_graph(nodes={"prune": my_prune}, after={"joint_prompt": veto}).invoke(toy_input())["trace"]
    assert [(node.name, node.function.split(":")[0]) for node in trace.user_nodes] == [
        ("prune", __name__),
        ("veto", "my_package"),
        ("veto_2", __name__),
    ]
    assert trace.segmenter.backend == "ScriptedSegmenter"


def test_the_default_graph_reads_the_file_and_importing_the_builder_does_not(declared, monkeypatch):
    program = """
import sys; sys.path.insert(0, "lib")
from cgics_graph import build_graph
print("my_package" in sys.modules)
from cgics_graph import graph
print("veto" in graph.nodes)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def test_variables_and_the_command_lines_dotted_names_declare_too(monkeypatch):
    assert Settings(graph={"after.select": "a:b"}).graph.after == {"select": ["a:b"]}
    monkeypatch.setenv("CGICS_GRAPH__NODES__PRUNE", "a.b:c")
    assert Settings().graph.nodes == {"prune": "a.b:c"}


def test_nothing_but_building_imports(declared):
    Path("cgics.toml").rename("variant.toml")
    graph, variant = dog_graph(), {"graph": {"after": {"joint_prompt": ["my_package:veto"]}}}
    for context in (variant, Settings(**variant), Settings("variant.toml")):
        with pytest.raises(SettingsError, match="only when a graph is built"):
            graph.invoke(toy_input(), context=context)
    Path("variant.toml").rename("cgics.toml")
    trace = graph.invoke(toy_input(), context=Settings())["trace"]
    assert trace.outcome.present
    trace.settings |= variant
    assert replay(trace).same
    assert "my_package" not in sys.modules
    assert "graph" not in graph.get_context_jsonschema()["properties"]


def test_the_settings_that_built_a_graph_may_be_its_context(declared):
    settings = Settings("cgics.toml")
    assert not build_graph(settings).invoke(toy_input(), context=settings)["present"]


def test_the_working_folder_is_not_searched():
    Path("beside.py").write_text("def node(state, run): ...")
    with pytest.raises(SettingsError, match="Cannot import beside:node"):
        build_graph({"graph": {"nodes": {"prepare": "beside:node"}}})


def test_a_variant_an_edit_to_it_the_recipe_and_the_bands_count_in_provenance(declared):
    info = ModelInfo(backend="b")
    made = made_with(Settings(), info)
    assert changes(made, made_with(Settings(), info)) == []
    assert changes(made, made_with(Settings(graph={"after": {}}), info)) == ["graph.after"]
    assert changes(made, made_with(Settings(), ModelInfo(backend="b", recipe=2))) == ["segmenter.recipe"]
    assert changes(made, made_with(Settings(photos={"bands": [3, 2, 1]}), info)) == ["photos.bands"]
    assert "graph.nodes" in changes({}, made), "a folder from before variants was made without one"
    Path("lib/my_package.py").write_text(MY_PACKAGE.replace("& False", "| True"))
    assert changes(made, made_with(Settings(), info)) == ["source of my_package:veto"]


def vetoed(folder):
    """For each query's trace in a folder, whether the user's node emptied its mask."""
    traces = [Trace.load(path) for path in Path(folder).rglob("traces/**/*.json")]
    return [(trace.outcome.drawn_area, trace.outcome.area) == (1000, 0) for trace in traces if trace.outcome]


@pytest.mark.parametrize("options", [[], ["--workers", 1]], ids=["in process", "on a cluster"])
def test_a_declared_variant_holds_in_a_folder_job(declared, cgics, options):
    toy_files()
    toy_photos("photos/a.png", "photos/b.png")
    command = ["segment", "photos", "--ref", "ref.png", "mask.png", "--out", "out"]
    status, text = cgics(*command, *options)
    assert status == 0, text
    assert vetoed("out") == [True, True]
    status, text = cgics(*command, "--set", "graph.after={}")
    assert status == 2
    assert "graph.after" in text


def test_a_declared_variant_holds_in_an_evaluation(declared, cgics):
    toy_files()
    files = {"reference_image": "ref.png", "reference_mask": "mask.png", "query_image": "ref.png"}
    Path("episodes.jsonl").write_text(json.dumps({"id": "1", "category": "dog", "query_mask": "mask.png", **files}))
    status, text = cgics("eval", "episodes.jsonl", "--out", "out")
    assert status == 0, text
    assert vetoed("out") == [True]
