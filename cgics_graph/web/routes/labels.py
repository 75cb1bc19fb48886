"""A person's marks, corrections, verdicts and classes. Each is on disk before its request is answered."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from cgics_graph.batch import references, reviewing
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.settings.sections import Unit
from cgics_graph.web.routes.photos import summary
from cgics_graph.web.spans import Spans
from cgics_graph.web.workspace import Here, Workspace

router = APIRouter()


class Shape(BaseModel):
    label: str
    score: float | None = Field(None, ge=0, le=1)
    """None for an object that a person drew or changed."""
    mask: Spans


class Which(BaseModel):
    name: str
    revision: str
    """Of the record that the page showed. If the record has moved on, the request is refused as a conflict."""


class Content(Which):
    objects: list[Shape]
    exclude: list[tuple[int, int, int, int]] = []
    complete: bool = False

    def instances(self, here: Workspace) -> list[LabelledInstance]:
        size_hw = here.pictures.full(here.folder.get(self.name)).pixels.shape[:2]
        return [
            LabelledInstance(**dict(shape.mask.region(size_hw)), label=shape.label, score=_score(shape))
            for shape in self.objects
        ]


def _score(shape: Shape) -> float:
    return 1.0 if shape.score is None else shape.score


@router.get("/photo")
def photo(here: Here, name: str, layer: Literal["marks", "labels"], unless: str | None = None) -> dict[str, Any]:
    """The photo's marks or labels, `unless` the page has this revision already."""
    record = reviewing.current(here.folder, name)
    if record.revision == unless:
        return {}
    height, width = here.pictures.full(record).pixels.shape[:2]
    content: dict[str, Any] = {"exclude": [], "complete": False}
    objects = here.folder.objects(record) if layer == "labels" else []
    if layer == "marks" and (marks := references.marks_on(here.folder, name)):
        objects = marks.objects
        content = {"exclude": marks.exclude, "complete": marks.complete}
    content["objects"] = [{"label": each.label, "score": each.score, "mask": Spans.of(each)} for each in objects]
    return {"record": summary(record), "size": [width, height], "content": content}


@router.post("/marks")
def mark(here: Here, body: Content) -> dict[str, Any]:
    objects = body.instances(here)
    with here.folder.locked():
        record = references.mark(here.folder, body.name, objects, body.exclude, body.complete, body.revision)
        # Marking nothing first also withdraws an earlier "every object here is marked", which unmarking would keep.
        if not (objects or body.exclude or body.complete):
            record = references.unmark(here.folder, body.name)
    return summary(record)


@router.post("/unmark")
def unmark(here: Here, body: Which) -> dict[str, Any]:
    return summary(references.unmark(here.folder, body.name, body.revision))


@router.post("/labels")
def correct(here: Here, body: Content) -> dict[str, Any]:
    return summary(reviewing.correct(here.folder, body.name, body.instances(here), body.revision))


@router.post("/revert")
def revert(here: Here, body: Which) -> dict[str, Any]:
    return summary(reviewing.revert(here.folder, body.name, body.revision))


class Verdict(Which):
    verdict: Literal["accepted", "rejected", "predicted"]


@router.post("/verdict")
def verdict(here: Here, body: Verdict) -> dict[str, Any]:
    return summary(reviewing.set_verdict(here.folder, body.name, body.verdict, body.revision))


@router.get("/above")
def count_above(here: Here, score: Annotated[float, Query(ge=0, le=1)]) -> dict[str, int]:
    return {"count": reviewing.count_above(here.folder, score)}


class Threshold(BaseModel):
    score: Unit


@router.post("/accept-above")
def accept_above(here: Here, body: Threshold) -> dict[str, int]:
    return {"count": reviewing.accept_above(here.folder, body.score)}


class Class(BaseModel):
    label: str


@router.post("/classes/add")
def add_class(here: Here, body: Class) -> None:
    reviewing.add_class(here.folder, body.label)


@router.post("/classes/remove")
def remove_class(here: Here, body: Class) -> None:
    reviewing.remove_class(here.folder, body.label)


class Renaming(Class):
    name: str


@router.post("/classes/rename")
def rename_class(here: Here, body: Renaming) -> None:
    reviewing.rename_class(here.folder, body.label, body.name)


class Concepts(Class):
    phrases: list[str] | None
    """None has the next run search again."""


@router.post("/concepts")
def set_concepts(here: Here, body: Concepts) -> None:
    references.set_concepts(here.folder, body.label, body.phrases)
