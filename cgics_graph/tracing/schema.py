"""The trace: everything that a run decided, and why."""

import json
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from cgics_graph.io.files import read_versioned, write
from cgics_graph.masks import Box, Point
from cgics_graph.method.records import (
    Ask,
    Candidate,
    Exemplar,
    Node,
    Ranked,
    Reply,
    Request,
    Search,
    Selection,
    Thumbnail,
)
from cgics_graph.models.info import ModelInfo

# A trace, and every record that it holds.
__all__ = [
    "Ask",
    "Candidate",
    "Evidence",
    "Exemplar",
    "ImageInfo",
    "ModelInfo",
    "Node",
    "Outcome",
    "Question",
    "Ranked",
    "ReferenceInfo",
    "Reply",
    "Request",
    "Search",
    "Selection",
    "Span",
    "Thumbnail",
    "Trace",
    "UserNode",
]


class ImageInfo(BaseModel):
    sha256: str
    size_hw: tuple[int, int]
    name: str | None = None
    thumbnail: Thumbnail | None = None


class ReferenceInfo(ImageInfo):
    mask_sha256: str
    mask_thumbnail: Thumbnail | None = None
    views: list[Thumbnail] = Field(default=[], description="What the MLLM was shown.")
    boxes: list[Box] = Field(default=[], description="The boxes that the user drew: xyxy, as fractions of the photo.")
    points: list[Point] = Field(default=[], description="The user's clicks: xy, as fractions of the photo.")
    exclude: list[Box] = Field(default=[], description="Boxes around things that are not the target.")
    complete: bool | None = Field(default=None, description="Whether every object is marked, if the user said.")


class Evidence(BaseModel):
    """What the segmenter reported on the query, before any later node or class changed the mask."""

    presence: float
    quality: float = Field(description="How good the mask is likely to be, if the target is there.")
    has_evidence: bool
    area: int
    tiles: list[Box] = []


class Outcome(BaseModel):
    present: bool
    concept: str | None
    score: float
    presence: float = Field(description="How likely the target is to be in the query.")
    area: int
    instances: int
    mask_sha256: str
    thumbnail: Thumbnail | None = None
    presence_threshold: float | None = Field(
        default=None, description="Under this presence the mask is empty. Null if no such test was made."
    )
    has_evidence: bool = Field(default=True, description="False if there was no concept and no exemplar to go by.")
    drawn_area: int | None = Field(
        default=None, description="The area that the segmenter drew, before a user's node or another class took any."
    )


class UserNode(BaseModel):
    """A node of the user's."""

    name: str = Field(description="Its name in the graph and in `timings`.")
    after: str | None = Field(default=None, description="The node that it follows. Null if it replaces `name`.")
    function: str = Field(description="module:name. It is for the reader, and is never imported.")


class Question(BaseModel):
    """What a node asked the MLLM through `run.ask`."""

    node: str
    question: str
    pictures: int
    reply: Reply
    seconds: float


class Span(BaseModel):
    """A node's working time, in seconds since the run began."""

    name: str
    start: float
    seconds: float


class Trace(BaseModel):
    """Everything that a run decided about one class, and why."""

    format: Literal["cgics-trace"] = "cgics-trace"
    version: Literal[1] = 1
    run_id: str
    started: datetime
    seconds: float
    settings: dict[str, dict[str, Any]]
    mllm: ModelInfo | None = None
    segmenter: ModelInfo | None = None
    query: ImageInfo | None = None
    references: list[ReferenceInfo] = []
    counterexamples: list[ImageInfo] = []
    searches: list[Search] = []
    exemplars: list[Exemplar] = []
    selection: Selection = Selection()
    outcome: Outcome | None = None
    degraded: bool = False
    error: str | None = None
    timings: list[Span] = []
    label: str | None = Field(default=None, description="The class that this trace is about.")
    labels: list[str] = Field(default=[], description="All classes of the run. Each has a trace with this `run_id`.")
    fitted: bool = Field(default=False, description="Whether the concepts came from a profile.")
    fitted_by: str | None = Field(default=None, description="The `run_id` of the search that found them, if known.")
    tiles: list[Box] = Field(default=[], description="The parts of the query that were looked at one by one.")
    user_nodes: list[UserNode] = []
    questions: list[Question] = []

    @model_validator(mode="after")
    def _searches_have_references(self) -> Self:
        if any(not 0 <= search.reference < len(self.references) for search in self.searches):
            raise ValueError("a search names a reference that is not in the trace")
        return self

    @property
    def mllm_requests(self) -> list[Request]:
        return [request for search in self.searches for request in search.requests if request.to_mllm]

    @property
    def mllm_tokens(self) -> int:
        replies = [request.reply for request in self.mllm_requests] + [asked.reply for asked in self.questions]
        return sum((reply.input_tokens or 0) + (reply.output_tokens or 0) for reply in replies)

    def save(self, path: str | Path) -> None:
        """Write the trace as JSON, for `Trace.load` and `cgics trace`."""
        write(Path(path), self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: str | Path) -> "Trace":
        """Read a trace that this or an earlier release saved. Any other file is an `InputError`."""
        return read_versioned(Path(path), cls)

    def _repr_html_(self) -> str:
        # Notebooks look for this method on the object. The viewer is found by name, as a plug-in would be, so that
        # the record does not depend on the pages, which depend on it.
        return resolve_name("cgics_graph.pages.trace:notebook_view")(self)


if __name__ == "__main__":
    print(json.dumps(Trace.model_json_schema(), indent=1))
