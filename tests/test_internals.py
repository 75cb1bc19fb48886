"""What runtime/internals.py assumes about LangGraph, on graphs that have nothing else of ours in them."""

import asyncio
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda, ensure_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from cgics_graph.runtime.internals import BoundGraph, host_runtime, saver_of, show_subgraph

THREAD = {"configurable": {"thread_id": "1"}}


class Count(TypedDict):
    n: int


def compiled(node=lambda state: {"n": state["n"] + 1}, name="add", **options):
    return StateGraph(Count).add_node(name, node).add_edge(START, name).compile(**options)


class Doubling(BoundGraph):
    def stream(self, input, *arguments, **options):
        return super().stream({"n": input["n"] * 2}, *arguments, **options)

    def astream(self, input, *arguments, **options):
        return super().astream({"n": input["n"] * 2}, *arguments, **options)


CALLS = {
    "invoke": lambda graph: graph.invoke({"n": 5}),
    "ainvoke": lambda graph: asyncio.run(graph.ainvoke({"n": 5})),
    "batch": lambda graph: graph.batch([{"n": 5}])[0],
    "abatch": lambda graph: asyncio.run(graph.abatch([{"n": 5}]))[0],
    "as a node": lambda graph: compiled(graph).invoke({"n": 5}),
    "in a chain": lambda graph: (RunnableLambda(dict) | graph).invoke({"n": 5}),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_passes_once_through_the_subclasss_stream(call):
    assert call(Doubling.of(compiled(), None)) == {"n": 11}


@pytest.mark.parametrize("copy", [lambda g: g.with_config(tags=["a"]), lambda g: g.copy({"checkpointer": None})])
def test_a_copy_keeps_the_class_and_the_binding(copy):
    copied = copy(Doubling.of(compiled(), "ours"))
    assert copied.binding == "ours"
    assert copied.invoke({"n": 1}) == {"n": 3}


def test_a_subgraph_that_was_shown_is_drawn():
    outer = compiled(name="outer")
    show_subgraph(outer, "outer", compiled(name="inner"))
    assert "outer:inner" in outer.get_graph(xray=True).nodes


def test_only_a_graphs_node_is_a_host():
    assert host_runtime() is None
    assert RunnableLambda(lambda _: host_runtime()).invoke(0) is None
    host = compiled(lambda state: {"n": host_runtime().context["n"]})
    assert host.invoke({"n": 0}, context={"n": 7}) == {"n": 7}


@pytest.mark.parametrize("own", [None, False, InMemorySaver()], ids=["the host's", "none", "its own"])
@pytest.mark.parametrize("hosts", [None, InMemorySaver()], ids=["plain host", "checkpointed host"])
def test_saver_of_names_the_saver_that_is_written_to(own, hosts):
    inner, named = compiled(name="inner", checkpointer=own), []

    def node(state):
        named.append(saver_of(inner, ensure_config()))
        return inner.invoke(state)

    def has_inner_checkpoints(saver):
        return any("branch:to:inner" in saved.checkpoint["channel_versions"] for saved in saver.list(None))

    savers = [saver for saver in (own, hosts) if saver]
    for saver in savers:
        saver.delete_thread("1")
    compiled(node, checkpointer=hosts).invoke({"n": 0}, THREAD)
    assert [saver for saver in savers if has_inner_checkpoints(saver)] == [saver for saver in named if saver]


def test_saver_of_a_graph_alone():
    saver = InMemorySaver()
    assert saver_of(compiled(checkpointer=saver), ensure_config(THREAD)) is saver
    assert saver_of(compiled(), ensure_config()) is None
