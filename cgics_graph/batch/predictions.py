"""Storing a prediction, unless a person has had their say in the meantime."""

import errno
from collections.abc import Mapping, Sequence

from cgics_graph.batch.changes import inside
from cgics_graph.batch.edits import mask_differs
from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.labelling import Done, failed
from cgics_graph.batch.marks import read_guidance
from cgics_graph.batch.records import Instances, LabelledInstance, Result, output_paths
from cgics_graph.batch.references import PixelBox
from cgics_graph.batch.saving import keep_prediction, save_objects
from cgics_graph.errors import OutputError
from cgics_graph.io.references import Example
from cgics_graph.io.regions import pieces, placed
from cgics_graph.masks import Region, union
from cgics_graph.runtime.outlining import outlined
from cgics_graph.runtime.run import Run

# What the disk says of a name that it cannot hold. That is one photo's fault, and not the job's.
_BAD_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EILSEQ, errno.EINVAL, errno.ELOOP)


def store(folder: ResultFolder, done: Done, given: Mapping[str, Sequence[Example]], run: Run) -> Result:
    """Returns the photo's record as it is now. `given` are the job's references, which may be among its photos."""
    result, files = done
    own = [each for examples in given.values() for each in examples if each.photo.key == result.pixels_sha256]
    own = [outlined(example, run) for example in own]
    try:
        return _store(folder, result, files, own)
    except OutputError as error:
        if getattr(error.__cause__, "errno", None) not in _BAD_NAME or not files:
            raise
        blank = Result(**result.model_dump(include={"query", "name", "source", "page", "pages", "status"}))
        return _store(folder, *failed(blank, error), [])


def _store(folder: ResultFolder, result: Result, files: dict[str, bytes], references: Sequence[Example]) -> Result:
    with folder.editing(durable=False) as edit:
        old = folder.find(result.name)
        if old and (old.reviewed or old.source != result.source or mask_differs(folder, old)):
            return old
        if old:
            result = result.changed(id=old.id, marks=old.marks)
        if result.status == "error":
            edit.retire([old] if old and old.status == "ok" else [])
            return edit.save(result)

        known = old.files if old else []
        if old and old.mask and old.mask_edited:
            edit.set_aside(old.mask)
        is_their_mask = _make_way(edit, result, [name for name in files if name not in known])
        for name, data in files.items():
            if not (is_their_mask and name == result.mask):
                edit.put(name, data)
        for name in known:
            edit.remove(name)
        if is_their_mask or not (references or result.marks):
            return edit.save(result)
        predicted = Instances.model_validate_json(files[output_paths(result.name)["instances"]]).instances
        return _with_marks(edit, result, predicted, references)


def _make_way(edit: Edit, result: Result, names: Sequence[str]) -> bool:
    """Move files that no record knows to the archive. Returns whether a person has put a mask there.

    That mask stays: it differs from the prediction, and so is taken in as a correction.
    """
    there = [name for name in names if inside(edit.root, name).is_file()]
    if there == [result.mask]:  # a mask of ours would have its instances and traces beside it
        return True
    for name in there:
        edit.set_aside(name)
    return False


def _with_marks(
    edit: Edit, result: Result, predicted: Sequence[LabelledInstance], references: Sequence[Example]
) -> Result:
    """A reference's own marks are better than any prediction of them."""
    assert result.size_hw
    height, width = result.size_hw
    if marks := read_guidance(edit.folder).on(result.id):
        return save_objects(edit, result, _completed(marks.objects, marks.exclude, predicted))
    marked = [instance for example in references for instance in _objects(example)]
    if references and all(map(_marks_every_object, references)):
        return save_objects(edit, keep_prediction(edit, result).changed(verdict="corrected", reference=True), marked)
    boxes = [box for example in references for box in example.exclude]
    exclude = [(x0 * width, y0 * height, x1 * width, y1 * height) for x0, y0, x1, y1 in boxes]
    return save_objects(edit, result, _completed(marked, exclude, predicted))


def _marks_every_object(example: Example) -> bool:
    """Unless told, a mask or a file of outlines is a photo's labels, while a box or a click only points at one."""
    if example.complete is not None:
        return example.complete
    return not (example.boxes or example.points)


def _objects(example: Example) -> list[LabelledInstance]:
    size_hw = example.photo.size_hw
    regions = example.objects or pieces(example.region)
    full_size = [region if region.size_hw == size_hw else Region.of(region.mask, size_hw) for region in regions]
    return [LabelledInstance(**dict(region), label=example.label, score=1) for region in full_size if not region.empty]


def _completed(
    marked: Sequence[LabelledInstance], exclude: Sequence[PixelBox], predicted: Sequence[LabelledInstance]
) -> list[LabelledInstance]:
    """The marked objects, and the predicted ones that are mostly elsewhere and not ruled out."""
    if not predicted:
        return list(marked)
    taken = union(marked, predicted[0].size_hw)
    ruled_out = taken.copy()
    for x0, y0, x1, y1 in exclude:
        ruled_out[round(y0) : round(y1), round(x0) : round(x1)] = True
    others = []
    for instance in predicted:
        if ruled_out[instance.window][instance.crop].mean() < 0.5:
            rest = placed(instance.crop & ~taken[instance.window], *instance.box[:2], instance.size_hw)
            others.append(instance.model_copy(update=dict(rest)))
    return [*marked, *others]
