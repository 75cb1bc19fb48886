"""What the method asks, finds and chooses. A trace is made of these."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from cgics_graph.masks import Box

Thumbnail = Annotated[str, Field(pattern=r"^data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*$")]

Kind = Literal["initial", "refine", "restart", "given", "vocabulary"]

Fate = Literal["open", "winner", "expanded", "pruned", "leaf", "skipped", "rejected"]

Stop = Literal["threshold", "rounds", "exhausted", "restarts", "absent", "given", "degraded", "disabled"]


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
