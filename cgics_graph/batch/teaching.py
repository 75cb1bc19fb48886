"""What a folder's job goes by: the references that it was given, its own marks, and the concepts for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cgics_graph.batch.changes import inside
from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.marks import Guidance, Marks, Searched, read_guidance, save_guidance
from cgics_graph.batch.records import FITTED, GIVEN, LabelledInstance, digest, search_trace, short_digest, trace_page_of
from cgics_graph.batch.references import PixelBox, given_profile
from cgics_graph.errors import InputError
from cgics_graph.io.files import read_model
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Region, resize_mask, union
from cgics_graph.profiles.fitting import fit_source
from cgics_graph.profiles.profile import Concept, Profile, ProfileTarget, StoredPhoto, StoredReference
from cgics_graph.profiles.sources import Source
from cgics_graph.runtime.run import Run
from cgics_graph.tracing.schema import Trace


@dataclass
class Teaching:
    marked: dict[str, list[Example]] = field(default_factory=dict)
    """Each class's references that a person gave or marked."""
    learnt: dict[str, list[Example]] = field(default_factory=dict)
    counterexamples: list[Photo] = field(default_factory=list)
    concepts: dict[str, list[str]] = field(default_factory=dict)
    given: dict[str, list[Example]] = field(default_factory=dict)
    """The part of `marked` that the job was started with."""
    degraded: bool = False

    def profile(self, store: Callable[[Photo], StoredPhoto] = StoredPhoto.of) -> Profile:
        targets = {label: [*examples, *self.learnt.get(label, [])] for label, examples in self.marked.items()}
        photos = list(dict.fromkeys(example.photo for examples in targets.values() for example in examples))
        stored = [
            ProfileTarget(
                label=label,
                concepts=[Concept(phrase=phrase) for phrase in self.concepts.get(label, [])],
                references=[StoredReference.of(example, photos.index(example.photo)) for example in examples],
            )
            for label, examples in targets.items()
        ]
        return Profile(
            targets=stored,
            degraded=self.degraded,
            counterexamples=[store(photo) for photo in self.counterexamples],
            photos=[store(photo) for photo in photos],
        )


def fit_once(folder: ResultFolder, source: Source, run: Run) -> Profile:
    """Search once and keep the outcome, so that a resumed job goes on with the same concepts."""
    if folder.job.fitted is None:
        profile = fit_source(source, run)
        data = profile.model_dump_json(indent=1).encode()
        with folder.editing() as edit:
            for number, trace in enumerate(profile.traces, 1):
                _save_trace(edit, number, trace)
            edit.put(FITTED, data)
            edit.update_job(fitted=digest(data))
    return Profile.load(folder.path / FITTED)


def remember(folder: ResultFolder, source: Source) -> None:
    """Keep what a job without a `fitted.json` was given, so that the folder can be continued on its own."""
    if folder.job.fitted or (folder.path / GIVEN).exists():
        return
    episodes = {label: source.episode(label, None, "") for label in source.labels}
    teaching = Teaching(
        marked=source.targets,
        counterexamples=episodes[source.labels[0]]["counterexamples"],
        concepts={label: episode["given"] or [] for label, episode in episodes.items()},
        degraded=bool(source.profile and source.profile.degraded),
    )
    data = teaching.profile().model_dump_json(indent=1)
    with folder.editing() as edit:
        edit.put(GIVEN, data)


def gather(folder: ResultFolder, guidance: Guidance, run: Run) -> Teaching:
    """Everything that the folder knows. It searches for the concepts of a class whose references have changed."""
    teaching = _from_given(folder, guidance)
    for marks in guidance.marks:
        _add_marks(teaching, marks, read_model(inside(folder.path, marks.photo), StoredPhoto).photo)
    teaching.marked = {label: teaching.marked[label] for label in folder.labels if label in teaching.marked}
    if not teaching.marked:
        raise InputError(f"Nothing is marked in {folder.path}. Give references (--ref) or a profile (--profile).")

    job = folder.job
    were_named = job.made_with.get("concepts") is not None  # by hand, or by a profile
    for label, examples in teaching.marked.items():
        were_searched = job.fitted is not None and examples == teaching.given.get(label)
        if label in guidance.concepts:
            teaching.concepts[label] = guidance.concepts[label]
        elif label not in teaching.given or not (were_named or were_searched):
            searched = _searched(folder, label, Source({label: examples}, None, teaching.counterexamples, None), run)
            teaching.concepts[label] = searched.phrases
            teaching.degraded |= searched.degraded
    return teaching


def example_of(
    photo: Photo, label: str, objects: Sequence[LabelledInstance], exclude: Sequence[PixelBox], complete: bool
) -> Example:
    """A photo's objects of one class as a reference, which is at the size that the models work at."""
    height, width = photo.size_hw
    working_hw = photo.pixels.shape[:2]
    regions = [_resized(instance, working_hw) for instance in objects if instance.label == label]
    return Example(
        photo=photo,
        region=Region.of(union(regions, working_hw)),
        label=label,
        objects=tuple(regions),
        exclude=tuple((x0 / width, y0 / height, x1 / width, y1 / height) for x0, y0, x1, y1 in exclude),
        complete=complete,
    )


def _resized(region: Region, size_hw: tuple[int, int]) -> Region:
    if region.size_hw == size_hw:
        return Region(size_hw=size_hw, box=region.box, bits=region.bits)
    resized = Region.of(region.mask, size_hw)
    return Region.of(resize_mask(region.mask, size_hw)) if resized.empty else resized  # the slow way keeps a speck


def _from_given(folder: ResultFolder, guidance: Guidance) -> Teaching:
    profile = given_profile(folder)
    if profile is None:
        return Teaching()
    targets: Mapping[str, ProfileTarget] = {guidance.renamed.get(t.label, t.label): t for t in profile.targets}
    given = {
        label: [example.model_copy(update={"label": label}) for example in profile.examples(target)]
        for label, target in targets.items()
    }
    return Teaching(
        marked={label: list(examples) for label, examples in given.items()},
        counterexamples=profile.counter_photos(),
        concepts={label: [concept.phrase for concept in target.concepts] for label, target in targets.items()},
        given=given,
        degraded=profile.degraded,
    )


def _add_marks(teaching: Teaching, marks: Marks, photo: Photo) -> None:
    if marks.complete and not marks.objects and not marks.learnt:
        teaching.counterexamples.append(photo)
    for label in dict.fromkeys(instance.label for instance in marks.objects):
        example = example_of(photo, label, marks.objects, marks.exclude, marks.complete)
        if not marks.learnt:
            others = [each for each in teaching.marked.get(label, []) if each.photo != photo]
            teaching.marked[label] = [*others, example]
        elif label in marks.learnt:
            teaching.learnt.setdefault(label, []).append(example)


def _searched(folder: ResultFolder, label: str, source: Source, run: Run) -> Searched:
    (_, *fingerprints), *_ = source.identity()["references"]
    references = short_digest(fingerprints, [photo.key for photo in source.counterexamples])
    earlier = read_guidance(folder).searched.get(label)
    if earlier and earlier.references == references:
        return earlier
    profile = fit_source(source, run)
    phrases = [concept.phrase for concept in profile.concepts]
    searched = Searched(references=references, phrases=phrases, degraded=profile.degraded)
    with folder.editing() as edit:
        guidance = read_guidance(folder)  # somebody may have marked more during the search
        guidance.searched[label] = searched
        save_guidance(edit, guidance)
        _save_trace(edit, edit.job.labels.index(label) + 1, profile.traces[0])
    return searched


def _save_trace(edit: Edit, class_number: int, trace: Trace) -> None:
    name = search_trace(class_number)
    edit.put(name, trace.model_dump_json())
    edit.remove(trace_page_of(name))  # it is made anew with the review page
