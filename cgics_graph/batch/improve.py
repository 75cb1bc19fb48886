"""Learning from the reviews: a reviewed photo becomes a reference if that helps on the other reviewed photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from threading import Event

from cgics_graph.batch.beginning import begin
from cgics_graph.batch.edits import take_in_edits
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.labelling import objects_of
from cgics_graph.batch.marks import Marks, read_guidance, save_guidance
from cgics_graph.batch.photos import open_photo
from cgics_graph.batch.pictures import agreement
from cgics_graph.batch.records import LabelledInstance, Result
from cgics_graph.batch.references import store_photo
from cgics_graph.batch.resumable import job_lock
from cgics_graph.batch.teaching import Teaching, example_of, gather
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import iou, resize_mask, union
from cgics_graph.mllm.base import Proposer
from cgics_graph.profiles.profile import StoredPhoto
from cgics_graph.runtime.hosting import CgicsGraph
from cgics_graph.runtime.provenance import made_with
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.topology import build_graph

# Each candidate costs a prediction on each check, for each class.
MAX_CANDIDATES = 4
MAX_CHECKS = 6
MAX_LEARNT = 8
MIN_GAIN = 0.002  # in mean IoU; less than this is not worth running the folder again
MAX_LOSS = 0.05  # in IoU, on any one photo: a reference that helps on average can still wreck some
# An accepted photo's labels are an earlier prediction, so any change at all lowers its IoU. Above this, it has not.
AS_GOOD_AS_ACCEPTED = 0.9


@dataclass(frozen=True)
class Trial:
    """One reviewed photo, tried as a reference for one class."""

    name: str
    label: str
    kept: bool
    before: float | None
    after: float | None
    """The mean IoU on the other reviewed photos, without it and with it. None if there are none."""
    checked_on: int


@dataclass
class Improvement:
    trials: list[Trial] = field(default_factory=list)
    changed: bool = False
    """Whether the references changed. If so, the unreviewed photos are stale, and the next job renews them."""
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _Reviewed:
    record: Result
    photo: Photo
    objects: Sequence[LabelledInstance]

    def of_class(self, label: str) -> list[LabelledInstance]:
        return [instance for instance in self.objects if instance.label == label]


def improve(
    folder: ResultFolder,
    settings: Settings,
    *,
    stop: Event | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    make_segmenter: Callable[[], Segmenter] | None = None,
    proposer: Proposer | None = None,
) -> Improvement:
    """Try the reviewed photos as references, the worst predicted first, and keep those that help.

    It changes no label. Call `label_photos` afterwards, which runs the unreviewed photos again.
    """
    with job_lock(folder.path):
        improvement = Improvement(notices=take_in_edits(folder) + follow(folder))
        segmenter = make_segmenter() if make_segmenter else None
        run = Run(settings, proposer, segmenter)
        begin(folder, made_with(settings, run.segmenter.info, with_mllm=False), source=None, redo=False)
        teaching = gather(folder, read_guidance(folder), run)
        graph = build_graph(settings, proposer=proposer, segmenter=segmenter)
        vouched = [r for r in folder.records() if r.state in ("accepted", "corrected") and not r.in_bulk]
        vouched.sort(key=lambda record: (record.agreement is None, record.agreement, record.score))
        checks = [_load(folder, record) for record in _evenly(vouched, MAX_CHECKS)]
        candidates = [
            (label, reviewed) for label in teaching.marked for reviewed in _candidates(folder, teaching, label, vouched)
        ]
        judge = _Judge(graph, teaching, checks)
        for done, (label, reviewed) in enumerate(candidates):
            if stop and stop.is_set():
                break
            on_progress(done, len(candidates))
            example = example_of(reviewed.photo, label, reviewed.objects, (), complete=True)
            trial = judge.trial(reviewed.record.name, example)
            improvement.trials.append(trial)
            if trial.kept and _learn(folder, reviewed, label):
                teaching.learnt.setdefault(label, []).append(example)
                improvement.changed = True
        on_progress(len(improvement.trials), len(candidates))
        return improvement


def _evenly(records: Sequence[Result], most: int) -> list[Result]:
    """From the worst predicted to the best: the former show a gain, and the latter a loss."""
    if len(records) <= most:
        return list(records)
    return [records[round(position * (len(records) - 1) / (most - 1))] for position in range(most)]


def _load(folder: ResultFolder, record: Result) -> _Reviewed:
    with folder.locked():
        record = folder.by_id(record.id) or record
        objects = folder.objects(record)
    return _Reviewed(record, open_photo(record, folder.bands), objects)


def _candidates(folder: ResultFolder, teaching: Teaching, label: str, vouched: Sequence[Result]) -> list[_Reviewed]:
    learnt = teaching.learnt.get(label, [])
    in_use = {example.photo.key for example in [*teaching.marked[label], *learnt]}
    partly_marked = {marks.id for marks in read_guidance(folder).marks if not marks.learnt}
    records = [
        record
        for record in vouched
        if record.pixels_sha256 not in in_use
        and record.id not in partly_marked
        and any(finding.label == label and finding.present for finding in record.classes)
    ]
    room = max(0, min(MAX_CANDIDATES, MAX_LEARNT - len(learnt)))
    loaded = [_load(folder, record) for record in records[:room]]
    return [each for each in loaded if each.photo.key not in in_use]  # format 1 did not store the pixels' digest


class _Judge:
    """Measures references. No gain is ever counted on a photo that is predicted from its own labels."""

    def __init__(self, graph: CgicsGraph, teaching: Teaching, checks: Sequence[_Reviewed]) -> None:
        self._graph = graph
        self._teaching = teaching
        self._checks = checks
        self._store = cache(StoredPhoto.of)  # encoding a photo takes as long as predicting on it
        self._found: dict[tuple[str, ...], list[LabelledInstance]] = {}

    def trial(self, name: str, example: Example) -> Trial:
        label = example.label
        references = [*self._teaching.marked[label], *self._teaching.learnt.get(label, [])]
        before = []
        after = []
        for check in self._checks:
            others = [each for each in references if each.photo != check.photo]
            if check.photo != example.photo and others:
                before.append(self._iou(check, label, others))
                after.append(self._iou(check, label, [*others, example]))
        if not before:
            return Trial(name, label, kept=False, before=None, after=None, checked_on=0)
        gains = [new - old for old, new in zip(before, after, strict=True)]
        helps = fmean(gains) >= MIN_GAIN and min(gains) >= -MAX_LOSS
        kept = helps and not self._spoils_marked(example, references)
        return Trial(name, label, kept, fmean(before), fmean(after), len(gains))

    def _spoils_marked(self, example: Example, references: Sequence[Example]) -> bool:
        """People review the odd photos first. The photos that they marked stand for the ordinary ones."""
        fully_marked = [each for each in self._teaching.marked[example.label] if each.counts_as_complete]
        for marked in fully_marked[:MAX_CHECKS]:
            if self._on_marked(marked, [*references, example]) < self._on_marked(marked, references) - MAX_LOSS:
                return True
        return False

    def _on_marked(self, marked: Example, references: Sequence[Example]) -> float:
        found = self._predict(marked.photo, marked.label, references)
        return iou(resize_mask(union(found, marked.photo.size_hw), marked.region.size_hw), marked.mask)

    def _iou(self, check: _Reviewed, label: str, references: Sequence[Example]) -> float:
        overlap = agreement(self._predict(check.photo, label, references), check.of_class(label), check.photo.size_hw)
        return min(1, overlap / AS_GOOD_AS_ACCEPTED) if check.record.verdict == "accepted" else overlap

    def _predict(self, photo: Photo, label: str, references: Sequence[Example]) -> list[LabelledInstance]:
        """One class's objects as the job would find them, which is in competition with the other classes."""
        targets = {
            other: [*marked, *(each for each in self._teaching.learnt.get(other, []) if each.photo != photo)]
            for other, marked in self._teaching.marked.items()
        }
        targets[label] = list(references)
        taught = [f"{other} {each.key}" for other, examples in targets.items() for each in examples]
        key = (photo.key, *taught)
        if key not in self._found:
            counterexamples = [other for other in self._teaching.counterexamples if other != photo]
            teaching = Teaching(targets, counterexamples=counterexamples, concepts=self._teaching.concepts)
            given = {"profile": teaching.profile(self._store), "query": photo}
            self._found[key] = objects_of(self._graph.invoke(given))
        return [instance for instance in self._found[key] if instance.label == label]


def _learn(folder: ResultFolder, reviewed: _Reviewed, label: str) -> bool:
    """Store the photo as a reference, unless its review has changed during the trials."""
    with folder.editing() as edit:
        record = folder.by_id(reviewed.record.id)
        tried = (reviewed.record.verdict, reviewed.record.instances_sha256)
        if record is None or (record.verdict, record.instances_sha256) != tried:
            return False
        guidance = read_guidance(folder)
        marks = guidance.on(record.id)
        if marks is None:
            photo = store_photo(edit, record)
            marks = Marks(id=record.id, name=record.name, photo=photo, objects=list(reviewed.objects), complete=True)
        elif not marks.learnt:
            return False
        marks.learnt.append(label)
        guidance.replace(record.id, marks)
        save_guidance(edit, guidance)
        edit.save(record.changed(marks=marks.digest))
        return True
