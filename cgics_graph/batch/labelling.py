"""Photos' work, from their bytes to their output files' bytes. It needs no disk, so it can run anywhere."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cgics_graph.batch.pictures import OVERLAY_SIDE, drawn
from cgics_graph.batch.records import Finding, LabelledInstance, Result, output_paths
from cgics_graph.batch.review import trace_pages
from cgics_graph.errors import InputError, RunError
from cgics_graph.io.drawing import encode, shrink
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.mllm.base import Proposer
from cgics_graph.runtime.hosting import CgicsGraph
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.topology import build_graph

Task = tuple[Result, bytes]
"""A record to fill in, and its photo's file."""
Done = tuple[Result, dict[str, bytes]]
"""The record, and its files by their names."""


@dataclass
class Labeller:
    settings: Settings
    given: Mapping[str, Any] = field(default_factory=dict)
    """The graph's input, less the query."""
    labels: Sequence[str] = ()
    """The folder's classes, which number the masks. By default, those of the answer."""
    degraded: bool = False
    searches: Mapping[str, str] = field(default_factory=dict)
    """The trace of each class's search, for the trace pages to link to."""
    make_segmenter: Callable[[], Segmenter] | None = None
    proposer: Proposer | None = None

    @cached_property
    def own_segmenter(self) -> Segmenter | None:
        return self.make_segmenter() if self.make_segmenter else None

    @cached_property
    def graph(self) -> CgicsGraph:
        return build_graph(self.settings, proposer=self.proposer, segmenter=self.own_segmenter)

    def label(self, blank: Result, data: bytes) -> Done:
        return self.label_many([(blank, data)])[0]

    def label_many(self, tasks: Sequence[Task]) -> list[Done]:
        """A fault of one photo is its result; any other ends the job."""
        done = []
        opened = []
        for blank, data in tasks:
            try:
                photo = load_photo(data, "photo", self.settings.photos.bands, blank.page)
            except InputError as error:
                done.append(failed(blank, error))
            else:
                opened.append((blank, photo.model_copy(update={"path": blank.query})))
        if len(opened) > 1:
            # This is only a hint. If the batch is too much, each photo is encoded, or fails, on its own.
            with suppress(RuntimeError, RunError):
                Run(self.settings, None, self.own_segmenter).segmenter.encode_many([photo for _, photo in opened])
        for blank, photo in opened:
            try:
                answer = self.graph.invoke({**self.given, "query": photo})
            except RunError as error:
                done.append(failed(blank, error))
            else:
                done.append(self._package(blank, photo, answer))
        return done

    def _package(self, blank: Result, photo: Photo, answer: Mapping[str, Any]) -> Done:
        labels = list(self.labels or answer["classes"])
        files = {}
        findings = []
        names = {}
        for label, found in answer["classes"].items():
            number = f".{labels.index(label) + 1}" if len(labels) > 1 else ""
            names[label] = f"traces/{blank.name}{number}.json"
            files[names[label]] = found["trace"].model_dump_json().encode()
            findings.append(Finding(label=label, concept=found["concept"], score=found["score"], trace=names[label]))
        files |= trace_pages(
            names, {label: found["trace"] for label, found in answer["classes"].items()}, self.searches
        )
        plain = shrink(photo.pixels, OVERLAY_SIDE)
        record = blank.changed(
            plain=output_paths(blank.name)["plain"],
            concept=answer["concept"],
            score=answer["score"],
            degraded=self.degraded or answer["degraded"],
            classes=findings,
            size_hw=photo.size_hw,
            pixels_sha256=photo.key,
        )
        files[output_paths(blank.name)["plain"]] = encode(plain)
        record, pictures = drawn(record, objects_of(answer), labels, plain)
        return record, files | pictures


def objects_of(answer: Mapping[str, Any]) -> list[LabelledInstance]:
    return [LabelledInstance(**dict(instance)) for instance in answer["instances"]]


def failed(blank: Result, error: object) -> Done:
    return blank.changed(status="error", error=str(error)), {}
