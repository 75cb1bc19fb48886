"""The graph.

START -> prepare -+-> search, one per reference:  expand -> score -> prune -+-> select -> joint_prompt -> END
                  |                                  ^----------------------+     ^
                  +-> stitch, one per reference ----------------------------------+
"""

from collections.abc import Mapping
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Send

from cgics_graph.method.records import Search
from cgics_graph.method.search import first_asks
from cgics_graph.mllm.base import Proposer
from cgics_graph.nodes.expand import expand
from cgics_graph.nodes.joint_prompt import joint_prompt
from cgics_graph.nodes.prepare import prepare
from cgics_graph.nodes.prune import prune
from cgics_graph.nodes.score import score
from cgics_graph.nodes.select import select
from cgics_graph.nodes.stitch import stitch
from cgics_graph.runtime.hosting import CgicsGraph, as_node, as_subgraph_node
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.state import Branch, Expansion, Input, Output, SearchState, State


def _each_reference(state: State) -> list[Send]:
    episode = state["episode"]
    branches = [Branch(episode=episode, reference=i) for i in range(len(episode["examples"]))]
    return [Send(node, branch) for branch in branches for node in ("search", "stitch")]


def _each_ask(state: SearchState) -> list[Send] | str:
    episode, reference = state["episode"], state["reference"]
    return [Send("expand", Expansion(episode=episode, reference=reference, ask=a)) for a in state["asks"]] or END


def search_loop(checkpointer: Checkpointer = False) -> CompiledStateGraph:
    """A subgraph, because a superstep is a barrier: only so can the loop turn while `stitch` runs."""
    loop = StateGraph(SearchState)
    for node in (expand, score, prune):
        loop.add_node(node.__name__, as_node(node))
    loop.add_conditional_edges(START, _each_ask, ["expand", END])
    loop.add_edge("expand", "score")
    loop.add_edge("score", "prune")
    loop.add_conditional_edges("prune", _each_ask, ["expand", END])
    return loop.compile(checkpointer=checkpointer, name="search")


def search_start(branch: Branch, run: Run) -> dict[str, Any]:
    asks = first_asks(branch["episode"]["given"] is not None, run.settings.search)
    return {**branch, "asks": asks, "tree": Search(reference=branch["reference"], stop=None if asks else "disabled")}


def build_graph(
    settings: Settings | Mapping[str, Any] | None = None,
    *,
    proposer: Proposer | None = None,
    segmenter: Segmenter | None = None,
    checkpointer: Checkpointer = False,
) -> CgicsGraph:
    """The graph, bound to `settings`; a call's `context` goes on top of them.

    By default it stays out of a host's checkpoints. Pass a saver of its own, or None to use the host's.
    """
    loop = search_loop(False if checkpointer is False else None)

    def search(branch: Branch, run: Run) -> dict[str, Any]:
        return {"searches": {branch["reference"]: loop.invoke(search_start(branch, run))["tree"]}}

    builder = StateGraph(State, input_schema=Input, output_schema=Output)
    builder.add_node("prepare", as_node(prepare, first=True))
    builder.add_node("search", as_subgraph_node(search))
    for node in (stitch, select, joint_prompt):
        builder.add_node(node.__name__, as_node(node))
    builder.add_edge(START, "prepare")
    builder.add_conditional_edges("prepare", _each_reference, ["search", "stitch"])
    builder.add_edge("search", "select")
    builder.add_edge("stitch", "select")
    builder.add_edge("select", "joint_prompt")
    builder.add_edge("joint_prompt", END)
    compiled = builder.compile(checkpointer=checkpointer, name="cgics")
    compiled.nodes["search"].subgraphs = [loop]
    return CgicsGraph.bind_to(compiled, settings, proposer, segmenter)


graph = build_graph()
