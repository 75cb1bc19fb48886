"""Taking in, as corrections, what people have done to masks and exported files in other programs."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from cgics_graph.batch.changes import file_digest, inside
from cgics_graph.batch.exports.formats import FORMATS, Labelled, Shape, meaning
from cgics_graph.batch.exports.ledger import IMAGE, Entry, ExportedFile, Ledger, exporting
from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.mask_edits import read_class_map, repainted
from cgics_graph.batch.pictures import class_map
from cgics_graph.batch.records import EXPORT, LabelledInstance, Result, digest
from cgics_graph.batch.saving import checked, save_correction
from cgics_graph.errors import InputError, OutputError
from cgics_graph.io.files import read_bytes

_OUTLINE = np.ones((3, 3), np.uint8)  # programs paint a polygon's outline differently, by up to two pixels


class ConflictError(OutputError):
    """Two edits of one photo disagree."""


class Unread(str):
    """A notice about an edit that could not be taken in."""


@dataclass
class _Version:
    """One file's account of a photo's objects."""

    file: str
    objects: list[LabelledInstance]
    entry: Entry | None = None
    meaning: str | None = None


@dataclass
class _Edited:
    """An exported file that differs from what was written."""

    name: str
    file: ExportedFile
    sha256: str
    shapes: dict[str, list[Shape]]
    settled: bool = True


@dataclass
class _Intake:
    keep: set[str] = field(default_factory=set)
    labels: Sequence[str] = ()
    """The classes as the export numbers them."""
    notices: list[str] = field(default_factory=list)


def take_in_edits(folder: ResultFolder, keep: Sequence[Path] = ()) -> list[str]:
    """Make every edit a correction, and return what to tell the user. Among edits that disagree, `keep` wins."""
    conflicts = []
    with exporting(folder.path) as (_, ledger):
        intake = _Intake({os.path.realpath(path) for path in keep}, ledger.labels)
        edited = list(_edited_files(folder, ledger, intake))
        by_photo: dict[str, list[tuple[_Edited, Entry]]] = defaultdict(list)
        for each in edited:
            for entry in each.file.entries:
                if meaning(each.shapes[entry.image]) != entry.meaning:
                    by_photo[entry.id].append((each, entry))
        repainted_ids = [record.id for record in folder.records() if mask_differs(folder, record)]
        for photo_id in dict.fromkeys([*by_photo, *repainted_ids]):
            try:
                _settle(folder, photo_id, by_photo[photo_id], intake)
            except (ConflictError, InputError) as error:
                if isinstance(error, ConflictError):
                    conflicts.append(str(error))
                else:
                    intake.notices.append(Unread(f"An edit could not be taken in, and is left as it is. {error}"))
                for each, _ in by_photo[photo_id]:
                    each.settled = False
        for each in edited:
            if each.settled:
                each.file.sha256 = each.sha256
                each.file.theirs = True
    if conflicts:
        advice = f"Nothing is lost. Choose with: cgics review {folder.path} --keep FILE"
        raise ConflictError(" ".join([*conflicts, advice]))
    return intake.notices


def take_in_mask(folder: ResultFolder, record: Result) -> None:
    """Take in an edit of one photo's mask. One that cannot be read stays as it is."""
    if mask_differs(folder, record):
        _settle(folder, record.id, [], _Intake())


def mask_differs(folder: ResultFolder, record: Result) -> bool:
    """Whether the mask's file is not the one that the record knows. One that is gone or empty is no edit."""
    if record.mask is None:
        return False
    return file_digest(inside(folder.path, record.mask)) not in (None, digest(b""), record.mask_sha256)


@contextmanager
def _reading(path: Path, intake: _Intake) -> Iterator[None]:
    """Turns a file that cannot be understood into a notice."""
    try:
        yield
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        intake.notices.append(Unread(f"{path} was edited, but cannot be read, so it is left as it is: {cause}."))


def _edited_files(folder: ResultFolder, ledger: Ledger, intake: _Intake) -> Iterator[_Edited]:
    for name, file in ledger.files.items():
        read = None if file.kind == IMAGE else FORMATS[file.kind].read
        path = inside(folder.path, f"{EXPORT}/{name}")
        if read is None or not file.entries or file_digest(path) in (None, file.sha256):
            continue
        data = read_bytes(path)
        if not data and path.stat().st_mtime_ns == file.mtime_ns:
            continue  # nobody emptied it: the power failed before it reached the disk
        records = {entry.image: folder.by_id(entry.id) for entry in file.entries}
        sizes = {image: record.size_hw for image, record in records.items() if record and record.size_hw}
        with _reading(path, intake):
            shapes = read(data.decode("utf-8-sig"), sizes, ledger.labels) if sizes else {}
            if dropped := [image for image in sizes if image not in shapes]:
                intake.notices.append(
                    f"{dropped[0]} was taken out of {path}, and returns. To leave a photo out, reject it."
                )
            file.entries = [entry for entry in file.entries if entry.image in shapes]
            yield _Edited(f"{EXPORT}/{name}", file, digest(data), shapes)


def _settle(folder: ResultFolder, photo_id: str, exports: Sequence[tuple[_Edited, Entry]], intake: _Intake) -> None:
    """Take in all the edits of one photo."""
    with folder.editing() as edit:
        record = folder.by_id(photo_id)
        if record is None or record.size_hw is None or record.instances is None:
            return
        current = _Version(record.instances, folder.objects(record))
        exported = []
        for edited, entry in exports:
            version = _from_export(edit, record, current.objects, edited, entry, intake)
            edited.settled &= version is not None
            exported += [version] if version else []
        mask = _from_mask(edit, record, current.objects, intake)

        rivals = [version for version in [mask, *exported] if version and not _same(version, current)]
        if not record.reviewed:  # an earlier export's predictions, saved back, are nobody's word
            rivals = [version for version in rivals if not _is_earlier_export(version)]
        elif any(_overlooks(version, record) for version in rivals):
            rivals.insert(0, current)
        winner = _choose(folder, record, rivals, intake) if rivals else current

        if winner is not current:
            if record.verdict == "corrected":
                edit.set_aside(record.instances)
            is_outdated = len(record.classes) <= 1 < len(edit.job.labels)
            record = save_correction(edit, record, winner.objects, keep_mask=winner is mask and not is_outdated)
            intake.notices.append(f"Took in {folder.path / winner.file} as a correction of {record.name}.")
        elif mask in rivals:
            edit.set_aside(mask.file)  # it is drawn again from the record
        elif mask and mask.meaning:  # only saved again, or of format 1
            edit.plan.durable = False
            edit.save(record.changed(mask_sha256=mask.meaning, mask_edited=record.mask_sha256 is not None))
    for version in exported:
        assert version.entry
        version.entry.meaning = version.meaning
        version.entry.objects = record.instances_sha256 if _same(version, winner) else None


def _from_export(
    edit: Edit, record: Result, current: Sequence[LabelledInstance], edited: _Edited, entry: Entry, intake: _Intake
) -> _Version | None:
    """Polygons are not exact, so an entry whose points were not moved keeps the pixels that it was made from."""
    form = FORMATS[edited.file.kind]
    assert form.read and record.size_hw
    as_exported = form.write([Labelled(record, entry.image, current)], edit.job.labels)
    ours = form.read(as_exported, {entry.image: record.size_hw}, edit.job.labels)[entry.image]
    known = {shape.geometry: instance for shape, instance in zip(ours, current, strict=True)}
    shapes = edited.shapes[entry.image]
    with _reading(edit.root / edited.name, intake):
        objects = []
        for shape in shapes:
            instance = known.get(shape.geometry) or LabelledInstance.of(shape.draw(), label=shape.label, score=1)
            objects.append(instance.model_copy(update={"label": shape.label}))
        return _Version(edited.name, checked(objects, record, edit.job.labels), entry, meaning(shapes))
    return None


def _from_mask(edit: Edit, record: Result, current: Sequence[LabelledInstance], intake: _Intake) -> _Version | None:
    if not mask_differs(edit.folder, record):
        return None
    assert record.mask and record.size_hw
    path = edit.root / record.mask
    labels = edit.job.labels
    with _reading(path, intake):
        # A mask that was drawn while there was one class is still black and white.
        classes = read_class_map(path, record.size_hw, len(labels) if len(record.classes) > 1 else 1)
        return _Version(record.mask, repainted(current, classes, labels), meaning=file_digest(path))
    return None


def _is_earlier_export(version: _Version) -> bool:
    return version.entry is not None and version.meaning in version.entry.earlier


def _overlooks(version: _Version, record: Result) -> bool:
    """Whether the edit was made on other objects than those that have been reviewed since."""
    if version.entry is None:
        return False
    return version.entry.objects != record.instances_sha256 or _is_earlier_export(version)


def _choose(folder: ResultFolder, record: Result, rivals: Sequence[_Version], intake: _Intake) -> _Version:
    for version in rivals:
        if os.path.realpath(folder.path / version.file) in intake.keep:
            return version
    # A mask's pixels are exact, so it comes first, unless another file tells more objects apart.
    best = max(rivals, key=lambda version: len(version.objects))
    for other in rivals:
        if not _agree(best, other, record):
            names = [str(folder.path / version.file) for version in (best, other)]
            review = " The one under instances/ is its earlier review." * (record.instances in (best.file, other.file))
            raise ConflictError(f"{names[0]} and {names[1]} disagree about {record.name}.{review}")
    return best


def _same(first: _Version, second: _Version) -> bool:
    def content(version: _Version) -> list[tuple[str, tuple[int, ...], bytes]]:
        return sorted((each.label, each.box, np.packbits(each.crop).tobytes()) for each in version.objects)

    return first is second or content(first) == content(second)


def _agree(first: _Version, second: _Version, record: Result) -> bool:
    """Whether two versions differ only along outlines."""
    assert record.size_hw
    both_tell_objects_apart = record.mask not in (first.file, second.file)
    if both_tell_objects_apart and len(first.objects) != len(second.objects):
        return False
    labels = list({each.label for each in (*first.objects, *second.objects)})
    differ = class_map(first.objects, labels, record.size_hw) != class_map(second.objects, labels, record.size_hw)
    return not cv2.erode(differ.view(np.uint8), _OUTLINE, borderValue=0).any()
