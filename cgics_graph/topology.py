"""The graph. It goes round once for each class.

START -> prepare -+-> search, one per reference:  expand -> score -> prune -+-> select -> joint_prompt -> assemble
            ^     |                                  ^----------------------+     ^                        |  |
            |     +-> stitch, one per reference ----------------------------------+                        |  v
            +---------------------------------------- the next class --------------------------------------+ END
"""

from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from langgraph.graph import END, START
from langgraph.types import Checkpointer, Send

from cgics_graph.mllm.base import Proposer
from cgics_graph.nodes.assemble import assemble
from cgics_graph.nodes.expand import expand
from cgics_graph.nodes.joint_prompt import joint_prompt
from cgics_graph.nodes.prepare import prepare
from cgics_graph.nodes.prune import prune
from cgics_graph.nodes.score import score
from cgics_graph.nodes.search import searching
from cgics_graph.nodes.select import select
from cgics_graph.nodes.stitch import stitch
from cgics_graph.runtime.hosting import Binding, CgicsGraph
from cgics_graph.runtime.internals import Compiled, show_subgraph
from cgics_graph.runtime.steps import Builder
from cgics_graph.runtime.variants import Insertions, Replacements, Variant
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.state import Branch, Expansion, Output, SearchState, State

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    graph: CgicsGraph


def build_graph(
    settings: Settings | Mapping[str, Any] | None = None,
    *,
    nodes: Replacements | None = None,
    after: Insertions | None = None,
    proposer: "Proposer | BaseChatModel | None" = None,
    segmenter: Segmenter | None = None,
    checkpointer: Checkpointer = False,
) -> CgicsGraph:
    """Build the graph. It takes a `state.Input` and returns a `state.Output`.

    Args:
        settings: A call's `context` goes on top of these. By default, cgics.toml and the `CGICS_*` variables.
        nodes: Functions of (state, run) that replace the nodes of these names.
        after: Functions of (state, run) to insert, in order, after the nodes of these names.
        proposer: A `Proposer` or a LangChain chat model, in place of the MLLM that the settings name.
        segmenter: A `Segmenter`, in place of the one that the settings name.
        checkpointer: A saver, or None to use a host's. By default the graph stays out of all checkpoints.

    Example:
        def large_only(state, run):
            return {"instances": [one for one in state["instances"] if one.crop.sum() >= 100]}

        graph = build_graph({"search": {"rounds": 2}}, after={"joint_prompt": [large_only]})
        out = graph.invoke({"references": [{"image": "dog.jpg", "mask": "dog.png"}], "query": "park.jpg"})
    """
    binding = Binding.of(settings, nodes, after, proposer, segmenter)
    loop = search_loop(binding.variant, False if checkpointer is False else None)

    builder = Builder(binding.variant, State, Output)
    builder.add(searching(loop), waits=True)
    for node in (prepare, stitch, select, joint_prompt, assemble):
        builder.add(node)
    builder.add_edge(START, "prepare")
    branches = ["search", "stitch"]
    builder.add_conditional_edges(builder.last_after("prepare"), partial(_each_reference, branches), branches)
    builder.join(branches, "select")
    builder.join(["select"], "joint_prompt")
    builder.join(["joint_prompt"], "assemble")
    builder.add_conditional_edges("assemble", _next_class, ["prepare", END])

    compiled = builder.compile(checkpointer=checkpointer, name="cgics")
    if not binding.variant.work("search"):
        show_subgraph(compiled, "search", loop)
    return CgicsGraph.of(compiled, binding)


def search_loop(variant: Variant, checkpointer: Checkpointer = False) -> Compiled:
    """A subgraph, because a superstep is a barrier: only so can the loop turn while `stitch` runs."""
    loop = Builder(variant, SearchState)
    for node in (expand, score, prune):
        loop.add(node)
    loop.add_conditional_edges(START, _each_ask, ["expand", END])
    loop.join(["expand"], "score")
    loop.join(["score"], "prune")
    loop.add_conditional_edges(loop.last_after("prune"), _each_ask, ["expand", END])
    return loop.compile(checkpointer=checkpointer, name="search")


def fitting_graph(variant: Variant) -> Compiled:
    """The part of the graph that needs no query."""
    builder = Builder(variant, State, State)
    builder.add(prepare)
    builder.add(searching(search_loop(variant)), waits=True)
    builder.add_edge(START, "prepare")
    builder.add_conditional_edges(builder.last_after("prepare"), partial(_each_reference, ["search"]), ["search"])
    builder.join(["search"], END)
    return builder.compile(checkpointer=False, name="cgics-fit")


def _each_reference(nodes: list[str], state: State) -> list[Send]:
    episode = state["episode"]
    branches = [Branch(episode=episode, reference=i) for i in range(len(episode["examples"]))]
    return [Send(node, branch) for branch in branches for node in nodes]


def _each_ask(state: SearchState) -> list[Send] | str:
    episode, reference, tree = state["episode"], state["reference"], state["tree"]
    expansions = [Expansion(episode=episode, reference=reference, tree=tree, ask=ask) for ask in state["asks"]]
    return [Send("expand", expansion) for expansion in expansions] or END


def _next_class(state: State) -> str:
    return "prepare" if len(state["findings"]) < len(state["episodes"]) else END


_default_graph = cache(build_graph)


def __getattr__(name: str) -> CgicsGraph:
    """`graph` is built on first use, since building imports the nodes that cgics.toml declares."""
    if name != "graph":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _default_graph()
