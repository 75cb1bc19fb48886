"""`export/.written.json`: what each exported file held when it was written. That is how an edit is recognised."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, Field

from cgics_graph.batch.changes import Change, recover
from cgics_graph.batch.records import EXPORT, Result, short_digest
from cgics_graph.io.files import read_versioned, writing

LEDGER = f"{EXPORT}/.written.json"
IMAGE = "image"


class Selection(BaseModel):
    """Which photos an export holds, and how they are split. Rejected and missing ones are always left out."""

    only: Literal["accepted", "corrected", "predicted"] | None = None
    """`accepted` includes the corrected photos: it is everything that a person has vouched for."""
    min_score: float | None = Field(default=None, ge=0, le=1)
    """For predictions that nobody has reviewed."""
    val: float | None = Field(default=None, ge=0, lt=1)
    """The share of photos for validation."""
    seed: int = 0

    def holds(self, record: Result) -> bool:
        if record.status != "ok" or record.state in ("missing", "rejected"):
            return False
        if record.reviewed:
            return self.only in (None, "accepted", record.verdict)
        only_partly_marked = record.guidance is None
        return not only_partly_marked and self.only in (None, "predicted") and record.score >= (self.min_score or 0)


class Entry(BaseModel):
    """One photo in one file."""

    id: str
    image: str
    objects: str | None
    """The digest of the photo's instances that this stands for. None if it stands for none."""
    meaning: str | None = None
    earlier: list[str] = []
    """What earlier exports of this file said about the photo."""


class ExportedFile(BaseModel):
    kind: str
    """A format, or `image`."""
    sha256: str
    made_from: str = ""
    """A digest of what, besides the entries, the file depends on."""
    theirs: bool = False
    """Whether a person has edited it. Such a file is never overwritten."""
    mtime_ns: int | None = None
    entries: list[Entry] = []


class Ledger(BaseModel):
    format: Literal["cgics-export"] = "cgics-export"
    version: Literal[2] = 2
    formats: list[str] = []
    labels: list[str] = []
    selection: Selection = Selection()
    files: dict[str, ExportedFile] = {}


def image_basis(record: Result, bands: tuple[int, int, int] | None) -> str:
    return short_digest(record.sha256, record.page or 1, bands)


@contextmanager
def exporting(folder: Path) -> Iterator[tuple[Change, Ledger]]:
    """One change to `export/` and its ledger. It has a lock of its own, so that reviewing goes on meanwhile."""
    staging = folder / ".staging-export"
    lock = FileLock(folder / ".export.lock")
    with writing(folder):
        lock.acquire()
    try:
        recover(folder, staging)
        ledger = read_versioned(folder / LEDGER, Ledger) if (folder / LEDGER).exists() else Ledger()
        before = ledger.model_dump_json()
        change = Change(folder, staging, durable=False)
        try:
            yield change, ledger
            if (after := ledger.model_dump_json()) != before:
                change.put(LEDGER, after, durable=True)
            change.commit()
        finally:
            recover(folder, staging)
    finally:
        lock.release()
