"""One invocation's settings, models and running record. Nodes get it as their context; it is never stored."""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from langgraph.errors import GraphBubbleUp

from cgics_graph.errors import CgicsError, RunError
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.log import log
from cgics_graph.method.records import Exemplar, Search, Selection
from cgics_graph.mllm import load_proposer
from cgics_graph.mllm.base import Proposer
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.state import Episode
from cgics_graph.tracing.schema import ImageInfo, Outcome, ReferenceInfo, Span, Trace
from cgics_graph.tracing.thumbnails import mask_thumbnail, photo_thumbnail


@dataclass(repr=False)
class Run:
    settings: Settings
    own_proposer: Proposer | None = None
    own_segmenter: Segmenter | None = None
    emit: Callable[[Any], None] = lambda event: None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    _clock: float = field(default_factory=time.perf_counter)
    _spans: list[Span] = field(default_factory=list)
    _episode: Episode | None = None
    _searches: dict[int, Search] = field(default_factory=dict)
    _exemplars: dict[int, list[Exemplar]] = field(default_factory=dict)
    _selection: Selection = field(default_factory=Selection)

    @cached_property
    def proposer(self) -> Proposer:
        return self.own_proposer or load_proposer(self.settings)

    @cached_property
    def segmenter(self) -> Segmenter:
        return self.own_segmenter or load_segmenter(self.settings.segmenter)

    def note(self, state: Any) -> None:
        """Keep what a node was given or returned, so that a failure can still be traced."""
        if episode := state.get("episode"):
            self._episode, self.id = episode, episode["run_id"]
        if tree := state.get("tree"):
            self._searches[tree.reference] = tree
        self._searches.update(state.get("searches") or {})
        self._exemplars.update(state.get("exemplars") or {})
        self._selection = state.get("selection") or self._selection

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a node, and give any error from it the trace so far."""
        span = Span(name=name, start=time.perf_counter() - self._clock, seconds=0)
        self._spans.append(span)
        try:
            yield
        except GraphBubbleUp:
            raise
        except Exception as cause:
            error = cause if isinstance(cause, CgicsError) else RunError(f"{name} failed: {cause!r}")
            error.trace = self.trace(error=str(error))
            log.info("node_failed", run_id=self.id, node=name, error=str(error))
            if error is cause:
                raise
            raise error from cause
        span.seconds = time.perf_counter() - self._clock - span.start
        log.debug("node_finished", run_id=self.id, node=name, seconds=span.seconds)

    def trace(self, outcome: Outcome | None = None, error: str | None = None) -> Trace:
        searches = [search for _, search in sorted(self._searches.items())]
        asked = any(request.to_mllm for search in searches for request in search.requests)
        proposer = self.proposer if asked else vars(self).get("proposer")
        segmenter = vars(self).get("segmenter")  # only if it has loaded
        trace = Trace(
            run_id=self.id,
            started=self.started,
            seconds=0,
            settings=self.settings.model_dump(mode="json", exclude={"mllm": {"extra_body"}}),
            mllm=proposer.info if proposer else None,
            segmenter=segmenter.info if segmenter else None,
            searches=searches,
            **self._inputs(self.settings.trace.thumbnails and error is None, proposer),
            exemplars=[exemplar for _, found in sorted(self._exemplars.items()) for exemplar in found],
            selection=self._selection,
            outcome=outcome,
            degraded=any(search.stop == "degraded" for search in searches),
            error=error,
        )
        trace.seconds = time.perf_counter() - self._clock
        # A node that is still at work, such as the one that makes this trace, counts up to now.
        trace.timings = [s.model_copy(update={"seconds": s.seconds or trace.seconds - s.start}) for s in self._spans]
        return trace

    def _inputs(self, pictures: bool, proposer: Proposer | None) -> dict[str, Any]:
        if (episode := self._episode) is None:
            return {}
        return {
            "query": episode["query"] and _image(episode["query"], pictures),
            "references": [self._reference(example, pictures, proposer) for example in episode["examples"]],
            "counterexamples": [_image(photo, False) for photo in episode["counterexamples"]],
        }

    def _reference(self, example: Example, pictures: bool, proposer: Proposer | None) -> ReferenceInfo:
        views = proposer.views(example, self.settings.search) if proposer and pictures else []
        return ReferenceInfo(
            **dict(_image(example.photo, pictures)),
            mask_sha256=hashlib.sha256(example.region.model_dump_json().encode()).hexdigest(),
            mask_thumbnail=mask_thumbnail(example.mask) if pictures else None,
            views=[photo_thumbnail(view) for view in views],
        )


def _image(photo: Photo, pictures: bool) -> ImageInfo:
    return ImageInfo(
        sha256=photo.key,
        size_hw=photo.size_hw,
        name=photo.name,
        thumbnail=photo_thumbnail(photo.pixels) if pictures else None,
    )
