"""Everything that relies on how LangGraph works inside. tests/test_internals.py has a test for each assumption."""

from typing import Any, Self

from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime, get_runtime

Compiled = CompiledStateGraph[Any, Any, Any, Any]


class BoundGraph(Compiled):
    """A compiled graph that a subclass can intercept. Every way to call one ends in `stream` or `astream`."""

    binding: Any = None

    @classmethod
    def of(cls, compiled: Compiled, binding: Any) -> Self:
        """`compile` always makes a `CompiledStateGraph`. A subclass that adds no slots can take its place."""
        graph: Any = compiled
        graph.__class__ = cls
        graph.binding = binding
        return graph

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        """`with_config` and LangGraph's server copy a graph through its constructor, which drops what we added."""
        graph = super().copy(update)
        graph.binding = self.binding
        return graph


def show_subgraph(compiled: Compiled, node: str, subgraph: Compiled) -> None:
    """Let `get_graph(xray=True)` and `get_state(subgraphs=True)` see a subgraph that a node calls indirectly."""
    compiled.nodes[node].subgraphs = [subgraph]


def host_runtime() -> Runtime[Any] | None:
    """The runtime of the graph whose node is calling us, if there is one."""
    try:
        config = get_config()
    except RuntimeError:
        return None
    # A tool or a chain has a config too, but only a graph's node has its name in it.
    return get_runtime() if "langgraph_node" in config.get("metadata", {}) else None


def saver_of(compiled: Compiled, config: Any) -> Any:
    """The checkpointer that a call with this (complete) config will write to, or None."""
    if compiled.checkpointer is False:
        return None
    own = None if compiled.checkpointer is True else compiled.checkpointer
    return config.get("configurable", {}).get("__pregel_checkpointer", own)
