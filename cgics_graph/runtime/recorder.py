"""What a trace needs and the graph's state does not hold: times, and the questions that nodes asked."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from cgics_graph.tracing.schema import Question, Span

current_node: ContextVar[str] = ContextVar("current_node", default="")


class Recorder:
    """One class's record. Nodes on several threads only append to it."""

    def __init__(self) -> None:
        self.started = datetime.now(UTC)
        self.questions: list[Question] = []
        self._clock = time.perf_counter()
        self._spans: list[Span] = []

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._clock

    @contextmanager
    def timing(self, node: str) -> Iterator[Span]:
        span = Span(name=node, start=self.seconds, seconds=0)
        self._spans.append(span)
        token = current_node.set(node)
        try:
            yield span
        finally:
            current_node.reset(token)
            span.seconds = self.seconds - span.start

    def timings(self, now: float) -> list[Span]:
        """A node that is still at work counts up to `now`. `assemble` is left out, since it is making the trace."""
        spans = [span for span in self._spans if span.name != "assemble"]
        return [span.model_copy(update={"seconds": span.seconds or now - span.start}) for span in spans]
