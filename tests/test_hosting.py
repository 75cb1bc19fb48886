"""The graph inside other people's graphs, threads and checkpoints."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from PIL import Image

from cgics_graph import build_graph, fit, graph
from cgics_graph.errors import InputError, SettingsError
from cgics_graph.io.drawing import data_url, encode
from cgics_graph.io.images import load_photo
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


def test_tracers_see_no_photos_pixels():
    seen = {}

    class Tracer(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, name=None, **_):
            seen[name] = repr(inputs)

    dog_graph().invoke(toy_input(), {"callbacks": [Tracer()]})
    assert not any("array(" in seen[name] for name in seen.keys() - {"assemble", "_next_class"})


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


def paused_photos():
    return list(Path("cache").rglob("*.npy"))


def pass_large_photos():
    for shade in range(8):
        load_photo(np.full((2000, 2000, 3), shade, np.uint8))


@pytest.mark.parametrize("make_saver", [saver, InMemorySaver])
def test_a_pause_on_arrays_outlasts_the_photo_cache(make_saver):
    found = dog_graph({"search": {"review": True}, "trace": {"thumbnails": True}}, checkpointer=make_saver())
    found.invoke(toy_input(), THREAD)
    assert len(paused_photos()) == (2 if make_saver is saver else 0)
    pass_large_photos()
    out = found.invoke(Command(resume=True), THREAD)
    assert np.array_equal(out["mask"], toy_input()["query"][..., 0] > 127)
    assert paused_photos() == []


def test_a_paused_large_array_keeps_its_full_size():
    pixels, seen = np.zeros((2100, 2100, 3), np.uint8), []
    pixels[:500:2] = 255
    after = {"select": lambda state, run: seen.append(state["episode"]["query"].full_pixels())}
    found = dog_graph({"search": {"review": True}}, checkpointer=saver(), after=after)
    found.invoke(toy_input() | {"query": pixels}, THREAD)
    found.invoke(Command(resume=True), THREAD)
    assert np.array_equal(seen[0], pixels)


def test_paused_photos_are_private_and_abandoned_ones_go():
    found = dog_graph({"search": {"review": True}}, checkpointer=saver())
    found.invoke(toy_input(), THREAD)
    abandoned = paused_photos()[0].parent
    assert abandoned.parent.stat().st_mode & 0o077 == 0
    os.utime(abandoned, (0, 0))
    found.invoke(toy_input(1), {"configurable": {"thread_id": "2"}})
    assert not abandoned.exists()
    assert len(paused_photos()) == 2


@pytest.mark.parametrize("saved", [True, False], ids=["from its file", "never saved"])
def test_a_run_on_a_profile_resumes_in_a_new_process(saved):
    given = toy_files()
    profile = fit(given.pop("references"), proposer=ScriptedProposer(["dog"]), segmenter=dog_segmenter())
    profile.save("p.json")
    settings = {"search": {"review": True}, "trace": {"thumbnails": True}}
    dog_graph(settings, checkpointer=saver()).invoke(given | {"profile": "p.json" if saved else profile}, THREAD)
    program = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
from tests.test_hosting import *
out = dog_graph({settings}, checkpointer=saver()).invoke(Command(resume="cat"), THREAD)
print(out["concept"], out["mask"].sum(), out["trace"].fitted)
"""
    cache = Path("another machine" if saved else "cache").absolute()
    env = os.environ | {"XDG_CACHE_HOME": str(cache)}
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=env).split() == [
        "cat",
        "1000",
        "True",
    ]


def test_a_reused_thread_that_pauses_shows_no_earlier_answer():
    found = dog_graph(checkpointer=saver())
    found.invoke(toy_input(), THREAD)
    assert found.invoke(toy_input(1), THREAD, context={"search": {"review": True}}).get("mask") is None


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("way", ["config", "with_config", "host"])
def test_the_callers_max_concurrency_holds_across_references(limit, way):
    working, peaks = [], []

    class Counting(ScriptedProposer):
        def propose(self, *arguments):
            working.append(None)
            peaks.append(len(working))
            time.sleep(0.01)
            working.pop()
            return super().propose(*arguments)

    segmenter = ScriptedSegmenter(dict.fromkeys("abc", (0.6, 1)))
    found = build_graph(proposer=Counting(list("abc")), segmenter=segmenter)
    given, config = toy_input(references=2), {"max_concurrency": limit}
    if way == "config":
        list(found.stream(given, config, stream_mode="custom"))
    elif way == "with_config":
        found.with_config(config).invoke(given)
    else:
        host(lambda state: {"concept": found.invoke(given)["concept"]}).invoke({}, THREAD | config)
    assert len(peaks) == 8
    assert max(peaks) <= limit


def test_in_a_host_only_a_misspelt_key_is_refused():
    def calling_with(**keys):
        return host(lambda state: {"concept": dog_graph().invoke(toy_input() | keys)["concept"]}).invoke({}, THREAD)

    assert calling_with(labels=[], profiles=[], user="me")["concept"] == "dog"
    with pytest.raises(InputError, match="Did you mean 'counterexamples'"):
        calling_with(counter_examples=[])


def test_a_hosts_own_graph_is_left_alone_and_one_of_ours_is_refused():
    outer = StateGraph(HostState).add_node("find", dog_graph()).add_edge(START, "find").compile()
    assert outer.invoke(toy_input(), context={"graph": {"nodes": [1, 2]}})["concept"] == "dog"
    with pytest.raises(SettingsError, match="only when a graph is built"):
        outer.invoke(toy_input(), context={"graph": {"nodes": {"prune": "a:b"}}})
