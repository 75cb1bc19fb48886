"""Putting objects into a photo's record, and into every file that shows them."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cgics_graph.batch.changes import file_digest
from cgics_graph.batch.folder import Edit
from cgics_graph.batch.marks import read_guidance, save_guidance
from cgics_graph.batch.photos import open_photo
from cgics_graph.batch.pictures import OVERLAY_SIDE, agreement, drawn
from cgics_graph.batch.records import LabelledInstance, Result, digest, output_paths, stamp
from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.drawing import encode, shrink
from cgics_graph.io.images import upright_rgb
from cgics_graph.masks import Pixels

MAX_LABEL_LETTERS = 200


def class_name(text: str, labels: Sequence[str]) -> str:
    """The class that a person means: a known one, however they cased it, or a new one."""
    if text in labels:
        return text
    name = " ".join(text.split())
    has_control_codes = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if not name or has_control_codes or len(name) > MAX_LABEL_LETTERS:
        raise InputError(f"{text[:40]!r} cannot name a class: use 1 to {MAX_LABEL_LETTERS} printable characters.")
    return next((label for label in labels if fold(label) == fold(name)), name)


def checked(objects: Sequence[LabelledInstance], record: Result, labels: Sequence[str]) -> list[LabelledInstance]:
    """A person's objects, less the empty ones, under the folder's names for their classes."""
    known = list(labels)
    kept = []
    for instance in objects:
        if tuple(instance.size_hw) != record.size_hw:
            raise InputError(f"An object of size {instance.size_hw} is not on {record.name}, of size {record.size_hw}.")
        if instance.empty:
            continue
        if not instance.intact:
            raise InputError(f"An object on {record.name} is damaged, or lies outside the photo.")
        label = class_name(instance.label, known)
        if label not in known:
            known.append(label)
        kept.append(instance.model_copy(update={"label": label}))
    return kept


def identified(record: Result) -> Result:
    """A record that no job has filled in, with what recognises its photo later."""
    source = Path(record.source)
    return record.changed(stamp=stamp(source), sha256=file_digest(source), guidance=None, release=None)


def opened(edit: Edit, record: Result) -> Result:
    """The record, ready to take objects even if no model has seen its photo."""
    if record.status == "ok":
        return record
    photo = open_photo(record, edit.job.bands)
    plain = output_paths(record.name)["plain"]
    edit.put(plain, encode(shrink(photo.pixels, OVERLAY_SIDE)))
    return identified(record).changed(size_hw=photo.size_hw, pixels_sha256=photo.key, plain=plain, score=1)


def save_objects(edit: Edit, record: Result, objects: Sequence[LabelledInstance], keep_mask: bool = False) -> Result:
    """Save the record with these objects. With `keep_mask` they were read from its mask, which stays as it is."""
    edit.add_labels(instance.label for instance in objects)
    new, files = drawn(record, objects, edit.job.labels, _plain_picture(edit, record))
    mask = output_paths(record.name)["mask"]
    there = edit.read(mask)
    if there and keep_mask:
        del files[mask]
        new = new.changed(mask_sha256=digest(there), mask_edited=True)
    elif there and (record.mask_edited or digest(there) != record.mask_sha256):
        edit.set_aside(mask)
    for name, data in files.items():
        edit.put(name, data)
    return edit.save(new)


def save_correction(edit: Edit, record: Result, objects: Sequence[LabelledInstance], keep_mask: bool = False) -> Result:
    """Make a person's objects the photo's labels. The prediction is kept, to measure it and to go back to."""
    record = opened(edit, record)
    assert record.size_hw
    objects = checked(objects, record, edit.job.labels)
    if record.guidance is not None and not record.reference:
        predicted = edit.folder.read_objects(record.prediction) if record.prediction else edit.folder.objects(record)
        record = keep_prediction(edit, record).changed(agreement=agreement(predicted, objects, record.size_hw))
    record = _update_marks(edit, record, objects)
    return save_objects(edit, record.changed(verdict="corrected", reference=False, in_bulk=False), objects, keep_mask)


def keep_prediction(edit: Edit, record: Result) -> Result:
    if record.prediction or not record.instances:
        return record
    name = output_paths(record.name)["prediction"]
    edit.put(name, edit.read(record.instances) or b"")
    return record.changed(prediction=name)


def _update_marks(edit: Edit, record: Result, objects: list[LabelledInstance]) -> Result:
    """A reference that marks every object is the photo's labels, so it changes with them."""
    if not record.marks:
        return record
    guidance = read_guidance(edit.folder)
    marks = guidance.on(record.id)
    if marks is None or not marks.complete:
        return record
    marks.objects = objects
    save_guidance(edit, guidance)
    return record.changed(marks=marks.digest)


def _plain_picture(edit: Edit, record: Result) -> Pixels | None:
    with suppress(InputError):  # labels matter more than their picture, and the photo may be missing
        if data := record.plain and edit.read(record.plain):
            return np.asarray(upright_rgb(data)[0])
        if not record.missing:
            return shrink(open_photo(record, edit.job.bands).pixels, OVERLAY_SIDE)
    return None
