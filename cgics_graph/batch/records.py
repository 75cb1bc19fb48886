"""What a result folder stores."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cgics_graph.masks import Instance

JOB_FILE = "job.json"
JOURNAL = "results.jsonl"
FITTED = "fitted.json"
GIVEN = "given.json"
CURRENT_PROFILE = "current.profile.json"
MARKS = "marks.json"
MARKED_PHOTOS = "marked-photos"
SPLIT = "split.json"
EXPORT = "export"
ARCHIVE = "previous"
# What a job writes into its folder.
OURS = (
    *("masks", "overlays", "traces", "instances", EXPORT, MARKED_PHOTOS),
    *(JOURNAL, "review.html", FITTED, GIVEN, CURRENT_PROFILE, MARKS, SPLIT),
)
MAX_CLASSES = 254  # a mask is a PNG of 8 bits, in which 0 is the background and 255 is commonly "ignore"
FIRST_FORMAT_RELEASE = "0.2.0 or earlier"

Verdict = Literal["predicted", "accepted", "corrected", "rejected"]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def short_digest(*values: object) -> str:
    return digest(ascii(values).encode())[:16]


def stamp(path: str | Path) -> list[int]:
    """A file's size and change times. While they stand, it need not be hashed again."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every photo, and far faster than a Path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def has_content(path: Path) -> bool:
    """A power cut can leave a file empty although its record was written."""
    return any(stamp(path)[:1])


def version_of(path: Path) -> list[int]:
    """Differs after every write to a file that others replace quickly, even within one tick of the clock."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Job(BaseModel):
    """`job.json`: the classes, where the photos are, and what the predictions were made with."""

    format: Literal["cgics-results"] = "cgics-results"
    version: Literal[1, 2] = 2
    labels: list[str] = []
    made_with: dict[str, Any] = {}
    release: str = FIRST_FORMAT_RELEASE
    fitted: str | None = None
    """The SHA-256 of `fitted.json`, once the job has searched."""
    guidance: str = ""
    """A digest of the marks and concepts in `marks.json`. Empty while there are none."""
    bands: tuple[int, int, int] | None = None
    places: list[str] = []
    """The files and folders that the photos came from."""
    home: str | None = None
    """Where this folder was when `places` was written. If it has been copied, its photos may have come along."""


class Finding(BaseModel):
    """One class in one photo."""

    label: str
    present: bool = False
    concept: str | None = None
    score: float = 1
    area: int = 0
    count: int = 0
    trace: str | None = None


class Result(BaseModel):
    """A photo's record: a line of `results.jsonl`. Paths of outputs are relative to the folder."""

    query: str
    status: Literal["ok", "error", "pending"]
    """A photo that has not been run is `pending`, and has no line yet."""
    verdict: Verdict = "predicted"
    error: str | None = None
    mask: str | None = None
    overlay: str | None = None
    plain: str | None = None
    """The overlay without its tint."""
    instances: str | None = None
    prediction: str | None = None
    """The model's instances, once a correction has taken their place."""
    present: bool = False
    count: int = 0
    concept: str | None = None
    score: float = 0
    degraded: bool = False
    classes: list[Finding] = []
    size_hw: tuple[int, int] | None = None
    name: str
    source: str
    page: int | None = None
    pages: int = 1
    missing: bool = False
    reference: bool = False
    """Whether the labels are those of a reference that the job was given."""
    in_bulk: bool = False
    """Whether it was accepted for its score, with nobody looking. That says nothing about the model."""
    agreement: float | None = None
    """The IoU of the prediction with the person's correction."""
    id: str = ""
    """Stays the same when the photo is renamed."""
    release: str | None = FIRST_FORMAT_RELEASE
    guidance: str | None = ""
    """`Job.guidance` at the time of the prediction. None if no model has seen the photo."""
    marks: str = ""
    """A digest of the photo's marks, if it is a reference."""
    sha256: str | None = None
    pixels_sha256: str | None = None
    mask_sha256: str | None = None
    mask_edited: bool = False
    """Whether the mask's file is a person's own, which is never overwritten."""
    instances_sha256: str | None = None
    stamp: list[int] = []

    @property
    def reviewed(self) -> bool:
        return self.verdict != "predicted"

    @property
    def state(self) -> str:
        """The one word under which lists count this photo."""
        if self.missing:
            return "missing"
        return self.verdict if self.reviewed or self.status == "ok" else self.status

    @property
    def reviewed_iou(self) -> float | None:
        """How good the prediction was. A corrected one is measured, an accepted one right, and a rejected one wrong."""
        if self.agreement is not None or self.in_bulk:
            return self.agreement
        return {"accepted": 1.0, "rejected": 0.0}.get(self.verdict)

    @property
    def revision(self) -> str:
        """Changes with anything that a reviewer could have acted on."""
        return short_digest(self.instances_sha256, self.verdict, self.marks)

    @property
    def files(self) -> list[str]:
        traces = [finding.trace for finding in self.classes if finding.trace]
        paths = [self.mask, self.overlay, self.plain, self.instances, self.prediction]
        return [*filter(None, paths), *traces, *map(trace_page_of, traces)]

    def changed(self, **fields: Any) -> "Result":
        return self.model_copy(update=fields)


def search_trace(class_number: int) -> str:
    return f"traces/fit-{class_number}.json"


def trace_page_of(trace: str) -> str:
    return trace.removesuffix(".json") + ".html"


def output_paths(name: str) -> dict[str, str]:
    """Where a photo's files go, by the field of `Result` that names them."""
    return {
        "mask": f"masks/{name}.png",
        "overlay": f"overlays/{name}.jpg",
        "plain": f"overlays/{name}.plain.jpg",
        "instances": f"instances/{name}.json",
        "prediction": f"instances/{name}.predicted.json",
    }


class LabelledInstance(Instance):
    label: str


class Instances(BaseModel):
    """A photo's objects. Together they are exactly its mask, and predicted ones do not overlap."""

    instances: list[LabelledInstance]
