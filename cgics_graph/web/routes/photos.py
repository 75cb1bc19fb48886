"""Listing and showing photos, and outlining on them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from cgics_graph.batch.records import Result
from cgics_graph.errors import InputError
from cgics_graph.pages.trace import trace_page
from cgics_graph.tracing.schema import Trace
from cgics_graph.web.background import LATEST
from cgics_graph.web.outlining import Marks, Window
from cgics_graph.web.pictures import check_inside
from cgics_graph.web.spans import Spans
from cgics_graph.web.workspace import Here

MAX_ROWS = 200
MAX_OFFSET = 10**9
# The trace page has its script and styles inline. The sandbox gives it an origin of its own, with no way to the API.
TRACE_POLICY = (
    "sandbox allow-scripts; default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)

router = APIRouter()
Show = Literal["all", "marked", "predicted", "accepted", "corrected", "rejected", "error"]


def summary(record: Result) -> dict[str, Any]:
    """A record as the page knows it."""
    # A partly marked photo has a record that holds its marks, but it is no result until a model has seen it.
    awaits_model = record.state == "predicted" and record.guidance is None
    return {
        **record.model_dump(include={"name", "error", "score", "count", "degraded"}),
        "revision": record.revision,
        "state": "pending" if awaits_model else record.state,
        "marked": bool(record.marks),
        "revertible": bool(record.prediction),
        "classes": [{"label": f.label, "concept": f.concept, "traced": bool(f.trace)} for f in record.classes],
    }


@router.get("/photos")
def photos(
    here: Here,
    show: Show = "all",
    order: Literal["certainty", "name"] = "name",
    search: str = "",
    offset: Annotated[int, Query(ge=0, le=MAX_OFFSET)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 50,
) -> dict[str, Any]:
    records = here.folder.page(show, order, search, offset, limit)
    return {"total": here.folder.count(show, search), "records": list(map(summary, records))}


@router.get("/latest")
def latest(here: Here) -> list[dict[str, Any]]:
    """The last job's newest results. Before any job, the least certain ones."""
    progress = here.background.progress
    if progress.latest or progress.running:
        records = list(filter(None, map(here.folder.find, progress.latest)))
    else:
        records = here.folder.page("predicted", "certainty", limit=LATEST)
    return [result for result in map(summary, records) if result["state"] != "pending"]


@router.get("/picture")
def picture(
    here: Here, name: str, window: Annotated[str | None, Query(pattern=r"^\d{1,9}(,\d{1,9}){3}$")] = None
) -> Response:
    corners: Any = window and tuple(map(int, window.split(",")))
    data, media_type = here.pictures.view(here.folder.get(name), corners)
    return Response(data, media_type=media_type)


@router.get("/thumbnail")
def thumbnail(here: Here, name: str, large: bool = False, labelled: bool = False) -> Response:
    return Response(here.pictures.thumbnail(here.folder.get(name), large, labelled), media_type="image/jpeg")


@router.get("/trace")
def trace(here: Here, label: str, name: str | None = None) -> HTMLResponse:
    """The trace of one class in a photo, or without `name` that of the search for its concepts."""
    if name is None:
        paths = here.searches()
    else:
        record = here.folder.get(name)
        check_inside(record)  # the page shows the photo
        paths = {finding.label: finding.trace for finding in record.classes if finding.trace}
    if label not in paths:
        raise InputError(f"There is no trace for {label}.")
    page = trace_page(Trace.load(here.folder.path / paths[label]))
    return HTMLResponse(page, headers={"Content-Security-Policy": TRACE_POLICY})


class Look(BaseModel):
    name: str
    window: Window


@router.post("/look")
def look(here: Here, body: Look) -> None:
    here.outlining.look(here.pictures.full(here.folder.get(body.name)), body.window)


class Pointing(BaseModel):
    name: str
    view: Window
    marks: Marks


@router.post("/outline")
def outline(here: Here, body: Pointing) -> dict[str, Any]:
    found = here.outlining.outline(here.pictures.full(here.folder.get(body.name)), body.marks, body.view)
    return {"masks": [Spans.of(region) for region in found.regions], "closer": found.closer}
