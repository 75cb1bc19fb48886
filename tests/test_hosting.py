"""The graph inside other people's graphs, threads and checkpoints."""

import asyncio
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from PIL import Image

from cgics_graph import build_graph, graph
from cgics_graph.errors import SettingsError
from cgics_graph.io.drawing import data_url, encode
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from tests.conftest import ROOT
from tests.helpers import dog_graph, dog_segmenter, toy_files
from tests.mock_server import refuses, says

THREAD = {"configurable": {"thread_id": "1"}}
KINDS = [lambda a: a, Image.fromarray, lambda a: encode(a, "png"), lambda a: data_url(a, "png")]


def saver():
    return SqliteSaver(sqlite3.connect("checkpoints.db", check_same_thread=False))


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path().glob("checkpoints.db*"))


def long_search():
    proposer = ScriptedProposer(["a"], {"d": ["e"], "e": ["f"]}, [["b"], ["c"], ["d"]])
    return build_graph(proposer=proposer, segmenter=ScriptedSegmenter({"d": (0.6, 1), "e": (0.7, 1), "f": (1, 1)}))


class HostState(TypedDict, total=False):
    note: str
    query: Any
    references: Any
    concept: str
    mask: Any
    trace: Any
    instances: Any


@dataclass
class HostContext:
    user: str
    search: Any = "web"


def host(node):
    builder = StateGraph(HostState, context_schema=HostContext).add_node("find", node).add_edge(START, "find")
    return builder.compile(checkpointer=saver())


def test_every_way_to_call(capsys):
    found = dog_graph()
    outs = [found.invoke(toy_input()), asyncio.run(found.ainvoke(toy_input())), *found.batch([toy_input()] * 2)]
    assert [out["concept"] for out in outs] == ["dog"] * 4
    events = list(found.stream(toy_input(), stream_mode="custom"))
    assert [(event["phrase"], event["score"]) for event in events] == [("dog", 0.9), ("cat", None)]
    assert capsys.readouterr().out == ""
    assert "query" in graph.get_input_jsonschema()["properties"] and graph.get_output_jsonschema()


def test_as_a_subgraph_of_a_host_with_a_context_a_checkpointer_and_a_low_limit():
    outer, config = host(long_search()), THREAD | {"recursion_limit": 2}
    for _ in range(2):
        assert outer.invoke(toy_files() | {"note": "hi"}, config, context=HostContext("me"))["concept"] == "f"
    kept = outer.get_state(THREAD).values
    assert kept["mask"].sum() == kept["instances"][0].mask.sum() == 1000 and len(kept["trace"].mllm_requests) == 6
    ours = HostContext("me", search={"restarts": 0})
    assert outer.invoke(toy_files(), config, context=ours)["concept"] is None


@pytest.mark.parametrize("kind", KINDS)
def test_inside_a_hosts_node_with_every_kind_of_image(kind):
    def node(state):
        given = toy_input()
        given["query"], given["references"][0]["image"] = kind(given["query"]), kind(given["references"][0]["image"])
        return {"concept": long_search().invoke(given)["concept"]}

    assert host(node).invoke({}, THREAD | {"recursion_limit": 2}, context=HostContext("me"))["concept"] == "f"


@pytest.mark.parametrize("kind", KINDS)
def test_pixels_and_keys_stay_out_of_its_own_checkpoints(server, kind):
    found, given = build_graph(segmenter=dog_segmenter(), checkpointer=saver()), toy_input()
    pixels, given["query"] = given["query"], kind(given["query"])
    context = {"mllm": server.mllm | {"api_key": "sk-very-secret"}}
    assert found.invoke(given, THREAD, context=context)["concept"] == "dog"
    for secret in (b"sk-very-secret", pixels[5].tobytes(), b"PNG\r\n", b"base64,"):
        assert secret not in stored_bytes()


def test_tracers_see_no_pixels_after_the_first_node():
    seen = {}

    class Tracer(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, name=None, **_):
            seen[name] = repr(inputs)

    dog_graph().invoke(toy_input(), {"callbacks": [Tracer()]})
    assert not any("array(" in seen[name] for name in ("expand", "score", "prune", "stitch", "select", "joint_prompt"))


def test_a_reused_thread_starts_afresh():
    found = dog_graph(checkpointer=saver())
    first = found.invoke(toy_input(references=2) | {"concepts": ["cat"]}, THREAD)
    second = found.invoke(toy_input(), THREAD)
    assert (first["concept"], second["concept"]) == ("cat", "dog")
    assert len(second["trace"].searches) == len(second["trace"].exemplars) == 1
    assert first["trace"].run_id != second["trace"].run_id


@pytest.mark.parametrize(("verdict", "concept"), [(True, "dog"), ("cat", "cat"), (False, None)])
def test_a_person_approves_or_replaces_the_concept(verdict, concept):
    found = dog_graph({"search": {"review": True}}, checkpointer=saver())
    assert found.invoke(toy_files(), THREAD)["__interrupt__"][0].value["concept"] == "dog"
    out = found.invoke(Command(resume=verdict), THREAD)
    assert out["concept"] == concept and out["trace"].selection.reviewed
    with pytest.raises(SettingsError, match="needs a checkpointer"):
        dog_graph({"search": {"review": True}}).invoke(toy_input())


def test_a_failed_run_resumes_in_a_new_process_without_repeating_a_request(server):
    server.behave = lambda body: says() if len(server.bodies) == 1 else refuses(401, "expired")
    scores = {"dog": (0.6, 1), "pup": (1, 1)}
    with pytest.raises(Exception, match="expired"):
        build_graph({"mllm": server.mllm}, segmenter=ScriptedSegmenter(scores), checkpointer=saver()).invoke(
            toy_files(), THREAD
        )
    server.behave = lambda body: says('["pup"]')
    program = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
from tests.test_hosting import *
graph = build_graph({{"mllm": {server.mllm}}}, segmenter=ScriptedSegmenter({scores}), checkpointer=saver())
out = graph.invoke(None, THREAD)
print(out["concept"], out["mask"].sum(), len(out["trace"].mllm_requests))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["pup", "1000", "2"]
    assert len(server.bodies) == 3
