"""The folder as a whole: its state, its job, its accuracy and its export."""

from dataclasses import asdict
from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from cgics_graph.batch import references, reviewing
from cgics_graph.batch.export import Selection, export
from cgics_graph.batch.marks import read_guidance
from cgics_graph.settings.sections import Unit
from cgics_graph.web.background import Task
from cgics_graph.web.workspace import Here, Workspace

router = APIRouter()


@router.get("/status")
def status(here: Here) -> dict[str, Any]:
    # These are read before the records, so that the page never takes older records for their outcome.
    job = asdict(here.background.progress)
    listing = not here.listed.is_set()
    version = here.folder.version()
    contents = _contents(here, version)
    here.note_total(contents["counts"]["total"])
    return {
        **contents,
        "folder": here.setup.roots[0].name.encode(errors="replace").decode(),
        "revision": str((version, listing, job["running"], job["latest"][:1])),
        "listing": listing,
        "job": job,
        "notices": here.notices,
    }


@lru_cache(maxsize=1)
def _contents(here: Workspace, version: str) -> dict[str, Any]:
    """Every tab asks once a second, and this reads all the marks, so it is kept until the folder's version changes."""
    concepts = references.concepts(here.folder)
    edited = read_guidance(here.folder).concepts
    searches = here.searches()
    return {
        "counts": here.folder.counts(),
        "classes": [
            {"label": label, "concepts": phrases, "edited": label in edited, "searched": label in searches}
            for label, phrases in concepts.items()
        ],
        "has_references": references.has_references(here.folder),
        "has_run": bool(here.folder.job.made_with),
    }


@router.post("/rescan")
def rescan(here: Here) -> None:
    here.scan()


class Start(BaseModel):
    task: Task
    redo: bool = False


@router.post("/job/start")
def start(here: Here, body: Start) -> None:
    here.background.start(body.task, body.redo)


class Pause(BaseModel):
    now: bool = False


@router.post("/job/pause")
def pause(here: Here, body: Pause) -> None:
    here.background.pause(body.now)


@router.get("/accuracy")
def accuracy(here: Here) -> dict[str, Any] | None:
    estimate = reviewing.accuracy(here.folder)
    return asdict(estimate) if estimate else None


class Choice(BaseModel):
    formats: list[str] = Field(min_length=1)
    only: Literal["accepted", "corrected", "predicted"] | None = None
    min_score: Unit | None = None
    val: float | None = Field(None, gt=0, lt=1)


@router.post("/export")
def write_export(here: Here, body: Choice) -> dict[str, Any]:
    exported = export(here.folder, body.formats, Selection(only=body.only, min_score=body.min_score, val=body.val))
    return {
        "photos": exported.photos,
        "objects": exported.objects,
        "notices": exported.notices,
        "download": here.downloads.offer(exported.files),
    }


@router.get("/download")
def fetch_export(here: Here, download: str) -> StreamingResponse:
    chunks = here.downloads.zipped(download, here.folder.path / "export")
    disposition = {"Content-Disposition": 'attachment; filename="cgics-export.zip"'}
    return StreamingResponse(chunks, media_type="application/zip", headers=disposition)
