"""A graph whose output is `to_json`'s. A server would otherwise send a mask as millions of booleans."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import numpy as np
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command
from typing_extensions import TypedDict

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.outlines import run_lengths
from cgics_graph.masks import Region
from cgics_graph.runtime.hosting import CgicsGraph
from cgics_graph.runtime.internals import BoundGraph, show_subgraph
from cgics_graph.runtime.output import to_json
from cgics_graph.state import Input


class PlainOutput(TypedDict):
    """The graph's output as plain values. Each mask is COCO's compressed RLE."""

    mask: dict[str, Any]
    present: bool
    concept: str | None
    score: float
    instances: list[dict[str, Any]]
    degraded: bool
    trace: dict[str, Any]
    classes: dict[str, dict[str, Any]]


class _State(PlainOutput):
    request: Any


class ServedGraph(BoundGraph):
    """One node around the real graph, which is its `binding`. It takes the same input and context."""

    binding: CgicsGraph

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return self.binding.get_input_jsonschema(config)

    def get_context_jsonschema(self) -> dict[str, Any]:
        return self.binding.get_context_jsonschema()

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        for event in super().stream(_as_request(input), config, **options):
            yield _with_run_lengths(event)

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        async for event in super().astream(_as_request(input), config, **options):
            yield _with_run_lengths(event)


def _with_run_lengths(event: Any) -> Any:
    """A stream that includes subgraphs carries the real graph's state, whose masks are arrays."""
    if isinstance(event, np.ndarray) and event.dtype == bool and event.ndim == 2:
        return run_lengths(Region.of(event))
    if isinstance(event, dict):
        return {key: _with_run_lengths(value) for key, value in event.items()}
    if type(event) in (list, tuple):
        return type(event)(map(_with_run_lengths, event))
    return event


def _as_request(input: Any) -> Any:
    """The input stays whole, so that nothing lingers from a thread's last run."""
    if input is None or isinstance(input, Command):  # a run that goes on from its checkpoint
        return input
    # Inside another graph's node, the real graph would pass over a strange key as its host's.
    if isinstance(input, Mapping) and (strangers := [key for key in input if key not in Input.__annotations__]):
        raise InputError(unknown("input key", strangers[0], Input.__annotations__))
    return {**dict.fromkeys(PlainOutput.__annotations__), "request": input}


def served(graph: CgicsGraph) -> ServedGraph:
    """`graph`, returning plain values. Build it with `checkpointer=None`, so that the server's is used."""

    def segment(state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        out: Any = None
        for mode, event in graph.stream(state["request"], context=runtime.context, stream_mode=["custom", "values"]):
            if mode == "custom":
                runtime.stream_writer(event)
            else:
                out = event
        return {**to_json(out), "request": None}

    builder = StateGraph(_State, output_schema=PlainOutput)
    builder.add_node("segment", segment)
    builder.add_edge(START, "segment")
    compiled: Any = builder.compile(name="cgics")
    show_subgraph(compiled, "segment", graph)
    return ServedGraph.of(compiled, graph)
