"""Whether a job may go on in a folder, and starting again without losing what people have done."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from cgics_graph.batch.changes import file_digest
from cgics_graph.batch.classes import labels_in_use
from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.marks import read_guidance, save_guidance
from cgics_graph.batch.records import ARCHIVE, FITTED, GIVEN, JOB_FILE, Result, search_trace, trace_page_of
from cgics_graph.batch.resumable import MixedResultsError, check_same
from cgics_graph.batch.saving import save_objects
from cgics_graph.profiles.sources import Source

RELEASE = version("cgics-graph")
_ADVICE = f"Choose another folder, or pass --redo to move the predictions to {ARCHIVE}/ and start again. Reviews stay."
_COME_WITH_A_RELEASE = ("segmenter.recipe", "segmenter.models")
_NO_SOURCE: dict[str, Any] = {"references": [], "concepts": None, "counterexamples": []}


def begin(folder: ResultFolder, made_with: Mapping[str, Any], source: Source | None, redo: bool) -> None:
    """Go on with the job that is here, if it is the same one. Otherwise start again, if `redo` allows it."""
    job = folder.job
    stored = dict(job.made_with)
    now = {**made_with, **(source.identity() if source else {})}
    if job.release != RELEASE:  # a finished folder can still be exported, so `begin_predicting` checks these
        stored = {name: value for name, value in stored.items() if name not in _COME_WITH_A_RELEASE}
    fitted = "fitted.json (to use an edited copy, pass it as --profile)"
    if stored and not redo:
        try:
            check_same(folder.path, stored | {fitted: job.fitted}, now | {fitted: _fitted_digest(folder)}, _ADVICE)
        except MixedResultsError:
            if any(record.status == "ok" and record.guidance is not None for record in folder.records()):
                raise
        else:
            return
    with folder.editing() as edit:
        _start_again(edit, source)
        kept = {name: job.made_with.get(name, default) for name, default in _NO_SOURCE.items()}
        edit.update_job(made_with=kept | now, release=RELEASE)


def begin_predicting(folder: ResultFolder, made_with: Mapping[str, Any]) -> None:
    """Refuse to add predictions to those of a release whose models answer differently."""
    job = folder.job
    counts = folder.counts()
    if counts["predicted"] > counts["stale"]:
        check_same(folder.path, job.made_with, made_with, f"They are from release {job.release}. {_ADVICE}")
    with folder.editing() as edit:
        edit.update_job(made_with={**job.made_with, **made_with}, release=RELEASE)


def _fitted_digest(folder: ResultFolder) -> str | None:
    return folder.job.fitted and file_digest(folder.path / FITTED)


def _start_again(edit: Edit, source: Source | None) -> None:
    """Move the predictions and the search to the archive. Verdicts, corrections and marks stay."""
    folder = edit.folder
    given_again = {example.photo.key for examples in source.targets.values() for example in examples} if source else ()
    kept = []
    retired = []
    for record in folder.records():
        # A reference's labels give way only to a newer reference on the same photo.
        is_renewed = record.reference and record.verdict == "corrected" and record.pixels_sha256 in given_again
        if (record.reviewed and not is_renewed) or record.marks:
            kept.append(record if record.reviewed else edit.save(record.changed(guidance=None, release=None)))
        else:
            retired.append(record)
    edit.retire(retired)
    if edit.job.made_with:
        edit.put(f"{edit.archive}/{JOB_FILE}", edit.read(JOB_FILE) or b"")
    for number in range(1, len(edit.job.labels) + 1):
        edit.set_aside(search_trace(number))
        edit.remove(trace_page_of(search_trace(number)))

    guidance = read_guidance(folder)
    before = guidance.model_copy(deep=True)
    guidance.searched = {}
    if source:
        edit.set_aside(FITTED)
        edit.set_aside(GIVEN)
        edit.update_job(fitted=None)
        guidance.renamed = {old: new for old, new in guidance.renamed.items() if old in source.labels}
        given = [guidance.renamed.get(label, label) for label in source.labels]
        _renumber(edit, given, kept)
    elif edit.job.fitted:
        edit.update_job(fitted=_fitted_digest(folder))
    if guidance != before:
        save_guidance(edit, guidance)


def _renumber(edit: Edit, given: Sequence[str], kept: Sequence[Result]) -> None:
    """The given classes come first, then any others that people's labels have."""
    old = edit.job.labels
    in_use = labels_in_use(edit.folder, kept)
    edit.update_job(labels=[])
    edit.add_labels([*given, *(label for label in old if label in in_use)])
    if edit.job.labels != old:
        for record in kept:
            if record.status == "ok":
                save_objects(edit, record, edit.folder.objects(record))
