"""What a result folder stores."""

from typing import Any, Literal

from pydantic import BaseModel

from cgics_graph.masks import Instance


class Job(BaseModel):
    """`job.json`: what the results were made with."""

    format: Literal["cgics-results"] = "cgics-results"
    version: Literal[1] = 1
    labels: list[str]
    made_with: dict[str, Any]
    fitted: str | None = None
    """The SHA-256 of `fitted.json`, once the job has searched."""


class Finding(BaseModel):
    """One class in one photo."""

    label: str
    present: bool
    concept: str | None
    score: float
    area: int
    trace: str


class Result(BaseModel):
    """A line of `results.jsonl`. Paths of outputs are relative to the folder."""

    query: str
    status: Literal["ok", "error"]
    error: str | None = None
    mask: str | None = None
    overlay: str | None = None
    instances: str | None = None
    present: bool = False
    concept: str | None = None
    score: float = 0
    degraded: bool = False
    classes: list[Finding] = []
    size_hw: tuple[int, int] | None = None
    name: str
    source: str
    sha256: str | None = None
    stamp: list[int] = []
    """The photo's size and change times: while they stand, it need not be hashed again."""

    @property
    def files(self) -> list[str]:
        paths = [self.mask, self.overlay, self.instances, *(finding.trace for finding in self.classes)]
        return [path for path in paths if path]


class LabelledInstance(Instance):
    label: str


class Instances(BaseModel):
    """A photo's instances. They do not overlap, and together they are exactly its mask."""

    instances: list[LabelledInstance]
