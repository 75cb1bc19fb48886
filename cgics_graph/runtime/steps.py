"""Turn plain functions of (state, run) into LangGraph's nodes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langgraph.errors import GraphBubbleUp
from langgraph.graph import StateGraph
from langgraph.runtime import Runtime

from cgics_graph.errors import CgicsError, RunError
from cgics_graph.log import log
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.traces import trace_of
from cgics_graph.runtime.updates import checked_update
from cgics_graph.runtime.variants import Variant, Work


@contextmanager
def step(name: str, state: Mapping[str, Any], run: Run, timed_as: str | None = None) -> Iterator[None]:
    """Time some work, and give any error from it the trace so far."""
    with run.spans.node(name), run.recorder.timing(timed_as or name) as span:
        try:
            yield
        except GraphBubbleUp:  # LangGraph pauses a run by raising this
            raise
        except Exception as cause:
            error = cause if isinstance(cause, CgicsError) else RunError(f"{name} failed: {cause!r}")
            error.trace = trace_of(state, run, error=str(error))
            log.info("node_failed", run_id=error.trace.run_id, node=name, error=str(error))
            if error is cause:
                raise
            raise error from cause
    log.debug("node_finished", run_id=run.id, node=name, seconds=span.seconds)


class Builder(StateGraph[Any, Any, Any, Any]):
    """A `StateGraph` whose nodes are functions of (state, run), and which knows the user's variant."""

    def __init__(self, variant: Variant, state: type, output: type | None = None) -> None:
        super().__init__(state, output_schema=output)
        self.variant = variant
        self._inner = output is None

    def add(self, work: Work, waits: bool = False) -> None:
        """Add a node under its function's name, or the user's in its place. One that `waits` runs a subgraph."""
        name = work.__name__
        if own := self.variant.work(name):
            self._add(name, _checked(own, name, None))
        else:
            self._add(name, work, waits)

    def join(self, starts: list[str], end: str) -> None:
        """Lead from `starts` to `end`, through the nodes that the user put after them, in one line.

        `starts` all run in the same superstep, so whatever follows them runs once.
        """
        for start in self._insert_after(starts):
            self.add_edge(start, end)

    def last_after(self, node: str) -> str:
        """Add the nodes that the user put after `node`. A conditional edge starts from the one that this returns."""
        return self._insert_after([node])[0]

    def _insert_after(self, nodes: list[str]) -> list[str]:
        ends = nodes
        for node in nodes:
            for name in self.variant.after(node):
                self._add(name, _checked(self.variant.work(name), name, node))
                for end in ends:
                    self.add_edge(end, name)
                ends = [name]
        return ends

    def _add(self, name: str, work: Work, waits: bool = False) -> None:
        inner = self._inner

        def node(state: Any, runtime: Runtime[Run]) -> Any:
            run = runtime.context
            if not inner:
                # The search's own nodes write to the outer stream, so their events show without `subgraphs=True`.
                run.emit = runtime.stream_writer
            if run.stash:
                state = {**state, "episode": run.stash.restored(state["episode"])}
            if waits:  # it must leave the slots, and the timings, to the nodes that it waits for
                with run.spans.node(name):
                    return work(state, run)
            with run.slots, step(name, state, run):
                return work(state, run)

        self.add_node(name, node)


def _checked(work: Any, name: str, after: str | None) -> Work:
    return lambda state, run: checked_update(work(state, run), state, name, after)
