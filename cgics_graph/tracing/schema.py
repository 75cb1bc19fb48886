"""The trace: everything that a run decided, and why."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from cgics_graph.io.files import read_versioned, write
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
    "Exemplar",
    "ImageInfo",
    "ModelInfo",
    "Node",
    "Outcome",
    "Ranked",
    "ReferenceInfo",
    "Reply",
    "Request",
    "Search",
    "Selection",
    "Span",
    "Thumbnail",
    "Trace",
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


class Outcome(BaseModel):
    present: bool
    concept: str | None
    score: float
    presence: float = Field(description="How likely the target is to be in the query.")
    area: int
    instances: int
    mask_sha256: str
    thumbnail: Thumbnail | None = None


class Span(BaseModel):
    """A node's working time, in seconds since the run began."""

    name: str
    start: float
    seconds: float


class Trace(BaseModel):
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
        return sum((r.reply.input_tokens or 0) + (r.reply.output_tokens or 0) for r in self.mllm_requests)

    def save(self, path: str | Path) -> None:
        write(Path(path), self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: str | Path) -> "Trace":
        return read_versioned(Path(path), cls)

    def _repr_html_(self) -> str:
        from cgics_graph.pages.trace import notebook_view

        return notebook_view(self)


if __name__ == "__main__":
    print(json.dumps(Trace.model_json_schema(), indent=1))
