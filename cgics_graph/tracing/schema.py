"""The trace: everything that a run decided, and why."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from cgics_graph.io.files import read_versioned, write
from cgics_graph.masks import Box

Thumbnail = Annotated[str, Field(pattern=r"^data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*$")]
Kind = Literal["initial", "refine", "restart", "given", "vocabulary"]
Fate = Literal["open", "winner", "expanded", "pruned", "leaf", "skipped", "rejected"]
Stop = Literal["threshold", "rounds", "exhausted", "restarts", "absent", "given", "degraded", "disabled"]


class ModelInfo(BaseModel):
    backend: str
    models: dict[str, str | None] = Field(default={}, description="Each model's name, and its revision if known.")
    recipe: int = Field(default=1, description="Rises when a release changes the answers that these models give.")
    device: str | None = None
    dtype: str | None = None
    reason: str | None = Field(default=None, description="Why `auto` chose this back end.")


class ImageInfo(BaseModel):
    sha256: str
    size_hw: tuple[int, int]
    name: str | None = None
    thumbnail: Thumbnail | None = None


class ReferenceInfo(ImageInfo):
    mask_sha256: str
    mask_thumbnail: Thumbnail | None = None
    views: list[Thumbnail] = Field(default=[], description="What the MLLM was shown.")


class Ask(BaseModel):
    """A request for concepts. `given` and `vocabulary` are answered without the MLLM."""

    kind: Kind
    parent: int | None = Field(default=None, description="The node to refine.")
    parent_phrase: str | None = None
    tried: list[str] = []


class Reply(BaseModel):
    concepts: list[str] = []
    prompt: str = ""
    text: str = Field(default="", description="The MLLM's own words.")
    input_tokens: int | None = None
    output_tokens: int | None = None
    served_by: str | None = None
    error: str | None = None


class Request(Ask):
    reply: Reply
    seconds: float = 0

    @property
    def to_mllm(self) -> bool:
        return self.kind not in ("given", "vocabulary")


class Candidate(BaseModel):
    phrase: str
    rf: float = Field(description="Reference fidelity: the IoU of the phrase's mask with the reference mask.")
    qm: float | None = Field(default=None, description="Query match. Null when RF proved that it could not matter.")
    score: float | None = None


class Node(Candidate):
    id: int
    parent: int | None = None
    depth: int = Field(default=1, ge=1, le=16)
    request: int
    fate: Fate = "open"
    note: str | None = None
    thumbnail: Thumbnail | None = None


class Search(BaseModel):
    """One reference's tree of concepts."""

    reference: int
    requests: list[Request] = []
    nodes: list[Node] = []
    stop: Stop | None = None
    winner: int | None = None

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        for index, node in enumerate(self.nodes):
            rooted = node.parent is None or (0 <= node.parent < index and self.nodes[node.parent].depth < node.depth)
            if node.id != index or not rooted or not 0 <= node.request < len(self.requests):
                raise ValueError(f"node {index} does not fit the tree")
        if self.winner is not None and not 0 <= self.winner < len(self.nodes):
            raise ValueError("the winner is not a node")
        return self


class Exemplar(BaseModel):
    """A place in the query that looks like a reference's target."""

    box: Box = Field(description="xyxy, as fractions of the query's width and height.")
    score: float
    reference: int = 0


class Ranked(Candidate):
    rf_each: list[float] = Field(default=[], description="RF on each reference; `rf` is their mean.")


class Selection(BaseModel):
    ranking: list[Ranked] = Field(default=[], description="Each search's winner, scored on every reference.")
    chosen: Ranked | None = None
    reviewed: bool = Field(default=False, description="Whether a person approved or replaced the choice.")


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
        from cgics_graph.tracing.html import notebook_view

        return notebook_view(self)


if __name__ == "__main__":
    print(json.dumps(Trace.model_json_schema(), indent=1))
