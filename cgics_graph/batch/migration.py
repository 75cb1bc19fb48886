"""Format 1 of a result folder, to format 2. Masks, instances and traces stay as they are."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from cgics_graph.batch.changes import file_digest, inside
from cgics_graph.batch.exports.images import image_names
from cgics_graph.batch.exports.ledger import IMAGE, LEDGER, Entry, ExportedFile, Ledger, image_basis
from cgics_graph.batch.records import Instances, Job, Result
from cgics_graph.errors import InputError
from cgics_graph.io.files import read_model

# Format 1 did not store this, because it could have no other value.
_IMPLIED = {"segmenter.recipe": 1}
_KINDS = {"images": IMAGE, "coco.json": "coco", "labelme": "labelme"}


def migrated(folder: Path, job: Job, records: Iterable[Result]) -> tuple[Job, list[Result]]:
    counted = [_counted(folder, record) for record in records]
    # One record for each place is enough to find it.
    samples = {_place(record.source, record): record for record in counted}
    places = [_find_place(folder.resolve(), place, record) for place, record in samples.items()]
    fields = {"version": 2, "made_with": _IMPLIED | job.made_with, "places": places, "home": str(folder.resolve())}
    return job.model_copy(update=fields), counted


class _FirstLedger(BaseModel):
    formats: list[str] = []
    files: dict[str, str] = {}


def migrated_ledger(folder: Path, job: Job, records: Sequence[Result]) -> Ledger | None:
    """Format 1 kept a digest for each exported file. Say which photos they hold, so that edits are taken in."""
    if not (folder / LEDGER).exists():
        return None
    old = read_model(folder / LEDGER, _FirstLedger)
    done = [record for record in records if record.status == "ok"]
    holds: dict[str, list[Entry]] = defaultdict(list)
    bases = {}
    for record, image in zip(done, image_names(done, lambda *_: False), strict=True):
        stem = PurePosixPath(image).stem
        for name in (f"images/{image}", f"labels/{stem}.txt", f"labelme/{stem}.json", "coco.json"):
            holds[name].append(Entry(id=record.id, image=image, objects=record.instances_sha256))
        bases[f"images/{image}"] = image_basis(record, None)
    files = {}
    for name, sha256 in old.files.items():
        kind = _KINDS.get(name.partition("/")[0], "yolo")
        entries = holds[name] or ([Entry(id=name, image=name, objects=None)] if kind == IMAGE else [])
        files[name] = ExportedFile(kind=kind, sha256=sha256, made_from=bases.get(name, ""), entries=entries)
    return Ledger(formats=old.formats, labels=job.labels, files=files)


def _counted(folder: Path, record: Result) -> Result:
    """The record with its objects' counts and digest. Its mask has no digest, so it is compared with them later."""
    if not record.instances:
        return record
    path = inside(folder, record.instances)
    try:
        counts = Counter(instance.label for instance in read_model(path, Instances).instances)
    except InputError:
        # The next job does the photo again. Nothing tells whether its mask was edited, so that is archived.
        return record.changed(mask_sha256=record.mask and file_digest(inside(folder, record.mask)), mask_edited=True)
    classes = [finding.model_copy(update={"count": counts[finding.label]}) for finding in record.classes]
    return record.changed(count=counts.total(), classes=classes, instances_sha256=file_digest(path))


def _place(path: str, record: Result) -> str:
    """The folder that the photo was found in, or the photo's own path if its name does not tell."""
    was_named_alone = Path(record.query).name == record.query
    if was_named_alone or not Path(path).as_posix().endswith(f"/{record.name}"):
        return path
    return path[: -len(record.name) - 1] or os.sep


def _find_place(folder: Path, place: str, record: Result) -> str:
    """Format 1 stored absolute paths, and the paths as typed. In a copied project, the latter lead to the copy."""
    for start in folder.parents:
        path = os.path.normpath(start / record.query)
        if not Path(record.query).is_absolute() and file_digest(Path(path)) == record.sha256 and record.sha256:
            return _place(path, record)
    return place
