"""Marking references in the folder itself, and editing its concepts. None of this needs a model."""

from collections.abc import Sequence

from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.marks import Marks, read_guidance, save_guidance
from cgics_graph.batch.photos import open_photo
from cgics_graph.batch.records import FITTED, GIVEN, MARKED_PHOTOS, LabelledInstance, Result
from cgics_graph.batch.reviewing import changing
from cgics_graph.batch.saving import checked, opened, save_correction, save_objects
from cgics_graph.errors import InputError, unknown
from cgics_graph.io.references import MAX_REFERENCES
from cgics_graph.profiles.profile import Profile, StoredPhoto

PixelBox = tuple[float, float, float, float]


def mark(
    folder: ResultFolder,
    name: str,
    objects: Sequence[LabelledInstance],
    exclude: Sequence[PixelBox] = (),
    complete: bool = False,
    revision: str | None = None,
) -> Result:
    """Make a photo a reference, or replace its marks. `exclude` are boxes around what is not the target.

    `complete` marks are the photo's labels, and it counts as corrected; with no object, it is a counter-example.
    Otherwise the next job adds the objects that it finds to the marked ones, and the photo is reviewed like any.
    """
    with changing(folder, name, revision) as (edit, record):
        record = edit.save(opened(edit, record))
        assert record.size_hw
        objects = checked(objects, record, edit.job.labels)
        edit.add_labels(instance.label for instance in objects)
        guidance = read_guidance(folder)
        before = guidance.on(record.id)
        if before is None and len(guidance.marks) >= MAX_REFERENCES:
            raise InputError(f"There are {len(guidance.marks)} marked photos, which is the limit.")
        photo = before.photo if before else store_photo(edit, record)
        boxes = [_checked_box(box, record.size_hw) for box in exclude]
        new = Marks(id=record.id, name=name, photo=photo, objects=objects, exclude=boxes, complete=complete)
        if complete:
            record = save_correction(edit, record.changed(marks=""), objects)
        elif not record.reviewed or (before and before.complete and not before.learnt):
            record = _partly_marked(edit, record, objects)
        guidance.replace(record.id, new)
        save_guidance(edit, guidance)
        return edit.save(record.changed(marks=new.digest))


def unmark(folder: ResultFolder, name: str, revision: str | None = None) -> Result:
    """Stop using a photo as a reference. If it was reviewed or completely marked, it keeps its labels."""
    with changing(folder, name, revision) as (edit, record):
        guidance = read_guidance(folder)
        if guidance.on(record.id) is None:
            return record
        guidance.replace(record.id, None)
        save_guidance(edit, guidance)
        if record.status == "ok" and not record.reviewed:
            record = _partly_marked(edit, record, [])
        return edit.save(record.changed(marks=""))


def marks(folder: ResultFolder) -> list[Marks]:
    """Every marked photo's marks, under its present name."""
    with folder.locked():
        every = read_guidance(folder).marks
        for each in every:
            if record := folder.by_id(each.id):
                each.name = record.name
        return every


def marked_names(folder: ResultFolder) -> list[str]:
    return [record.name for record in folder.page("marked", "name", limit=-1)]


def marks_on(folder: ResultFolder, name: str) -> Marks | None:
    return next((each for each in marks(folder) if each.name == name), None)


def has_references(folder: ResultFolder) -> bool:
    """Whether a job can run on the folder alone."""
    if folder.job.fitted or (folder.path / GIVEN).exists():
        return True
    return any(each.objects for each in read_guidance(folder).marks)


def given_profile(folder: ResultFolder) -> Profile | None:
    """The references or the profile that a job was started with, if there were any."""
    path = folder.path / (FITTED if folder.job.fitted else GIVEN)
    return Profile.load(path) if path.exists() else None


def concepts(folder: ResultFolder) -> dict[str, list[str]]:
    """Each class's concepts: a person's, or else those of the last search."""
    guidance = read_guidance(folder)
    given = given_profile(folder)
    found = (
        {guidance.renamed.get(t.label, t.label): [c.phrase for c in t.concepts] for t in given.targets} if given else {}
    )
    found |= {label: searched.phrases for label, searched in guidance.searched.items()}
    found |= guidance.concepts
    return {label: found.get(label, []) for label in folder.labels}


def set_concepts(folder: ResultFolder, label: str, phrases: Sequence[str] | None) -> None:
    """Name a class's concepts by hand, or with None leave them to the search again."""
    with folder.editing() as edit:
        if label not in edit.job.labels:
            raise InputError(unknown("class", label, edit.job.labels))
        guidance = read_guidance(folder)
        if phrases is None:
            guidance.concepts.pop(label, None)
        else:
            guidance.concepts[label] = list(dict.fromkeys(" ".join(p.split()) for p in phrases if p.strip()))
        save_guidance(edit, guidance)


def store_photo(edit: Edit, record: Result) -> str:
    """Put a copy of the record's photo into the folder, and return its name there."""
    photo = open_photo(record, edit.job.bands)
    if record.pixels_sha256 not in (None, photo.key) or photo.size_hw != record.size_hw:
        raise InputError(f"{record.source} has changed since it was labelled. Look for new photos first.")
    name = f"{MARKED_PHOTOS}/{photo.key[:16]}.json"
    edit.put(name, StoredPhoto.of(photo).model_dump_json())
    return name


def _partly_marked(edit: Edit, record: Result, objects: Sequence[LabelledInstance]) -> Result:
    """The photo shows its marks alone until a job has run on it."""
    if record.prediction:
        edit.remove(record.prediction)
    fields = {"verdict": "predicted", "guidance": None, "release": None, "prediction": None, "agreement": None}
    return save_objects(edit, record.changed(**fields), objects)


def _checked_box(box: PixelBox, size_hw: tuple[int, int]) -> PixelBox:
    height, width = size_hw
    x0, y0, x1, y1 = box
    if not (x0 < x1 and y0 < y1 and x0 < width and y0 < height and x1 > 0 and y1 > 0):
        raise InputError(f"{box} is not a box x0, y0, x1, y1 on a photo of {width} x {height}.")
    return max(0, x0), max(0, y0), min(width, x1), min(height, y1)
