"""A person's verdicts and corrections. Each call is on disk when it returns, and needs no model.

`revision` is the `Result.revision` that the person saw. If the record has changed since, nothing is done.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cgics_graph.batch.accuracy import Accuracy, accuracy
from cgics_graph.batch.classes import add_class, remove_class, rename_class
from cgics_graph.batch.edits import take_in_mask
from cgics_graph.batch.folder import ChangedError, Edit, ResultFolder
from cgics_graph.batch.marks import read_guidance, save_guidance
from cgics_graph.batch.records import LabelledInstance, Result
from cgics_graph.batch.saving import identified, save_correction, save_objects
from cgics_graph.errors import InputError, unknown

__all__ = [
    "Accuracy",
    "accept_above",
    "accuracy",
    "add_class",
    "changing",
    "correct",
    "count_above",
    "current",
    "remove_class",
    "rename_class",
    "revert",
    "set_verdict",
]
_VERDICTS = ("accepted", "rejected", "predicted")


def current(folder: ResultFolder, name: str) -> Result:
    """The photo's record, after taking in any edit of its mask."""
    with folder.locked():
        take_in_mask(folder, folder.get(name))
        return folder.get(name)


@contextmanager
def changing(folder: ResultFolder, name: str, revision: str | None) -> Iterator[tuple[Edit, Result]]:
    """An edit of one photo, as the person saw it."""
    with folder.locked():
        record = current(folder, name)
        if revision is not None and revision != record.revision:
            raise ChangedError(f"{name} has been changed elsewhere. Look at it again.")
        with folder.editing() as edit:
            yield edit, record


def set_verdict(folder: ResultFolder, name: str, verdict: str, revision: str | None = None) -> Result:
    """Accept or reject a photo; "predicted" takes that back. A correction stays, and is `corrected` unless rejected."""
    if verdict not in _VERDICTS:
        raise InputError(unknown("verdict", verdict, _VERDICTS))
    with changing(folder, name, revision) as (edit, record):
        if record.status != "ok":
            return _judge_without_result(edit, record, verdict)
        record = record.changed(in_bulk=False)
        if verdict == "rejected":
            return edit.save(_unlearnt(edit, record).changed(verdict=verdict))
        if record.prediction or record.reference or (record.guidance is None and _is_whole(folder, record, verdict)):
            return edit.save(record.changed(verdict="corrected"))
        return edit.save(record.changed(verdict=verdict))


def _is_whole(folder: ResultFolder, record: Result, verdict: str) -> bool:
    """Whether a person's own objects are all that the photo has, and not just some marks."""
    marks = read_guidance(folder).on(record.id)
    return verdict == "accepted" or marks is None or marks.complete or record.verdict == "corrected"


def _judge_without_result(edit: Edit, record: Result, verdict: str) -> Result:
    """A photo can be ruled out before any model has seen it."""
    if verdict == "accepted":
        raise InputError(f"{record.name} has no result to accept.")
    if verdict == record.verdict:
        return record
    return edit.save(identified(record).changed(status="error", error=record.error or "Not run.", verdict=verdict))


def _unlearnt(edit: Edit, record: Result) -> Result:
    """Labels that a person no longer stands by cannot stay a reference that was learnt from them."""
    guidance = read_guidance(edit.folder)
    marks = guidance.on(record.id)
    if marks is None or not marks.learnt:
        return record
    guidance.replace(record.id, None)
    save_guidance(edit, guidance)
    return record.changed(marks="")


def correct(
    folder: ResultFolder, name: str, objects: Sequence[LabelledInstance], revision: str | None = None
) -> Result:
    """Replace a photo's objects. They are at its full size, and new labels become classes."""
    with changing(folder, name, revision) as (edit, record):
        return save_correction(edit, record, objects)


def revert(folder: ResultFolder, name: str, revision: str | None = None) -> Result:
    """Go back to the model's prediction. The correction moves to the archive."""
    with changing(folder, name, revision) as (edit, record):
        if record.prediction is None or record.instances is None:
            raise InputError(f"{name} has no prediction to go back to.")
        edit.set_aside(record.instances)
        edit.remove(record.prediction)
        restored = _unlearnt(edit, record).changed(
            verdict="predicted", prediction=None, agreement=None, reference=False
        )
        return save_objects(edit, restored, folder.read_objects(record.prediction))


def count_above(folder: ResultFolder, score: float) -> int:
    """How many photos `accept_above` would accept."""
    return folder.count_above(score)


def accept_above(folder: ResultFolder, score: float) -> int:
    """Accept every unreviewed prediction that scores at least `score`. Returns how many there were."""
    with folder.editing() as edit:
        for record in folder.records():
            if record.state == "predicted" and record.guidance is not None and record.score >= score:
                edit.save(record.changed(verdict="accepted", in_bulk=True))
        return len(edit.saved)
