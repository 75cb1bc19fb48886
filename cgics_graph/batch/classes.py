"""Adding, renaming and removing a folder's classes."""

from collections.abc import Iterable, Mapping, Sequence

from cgics_graph.batch.edits import take_in_edits
from cgics_graph.batch.export import refresh_exports
from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.marks import read_guidance, save_guidance
from cgics_graph.batch.records import Instances, LabelledInstance, Result, digest
from cgics_graph.batch.resumable import job_lock
from cgics_graph.batch.saving import class_name, save_objects
from cgics_graph.errors import InputError, unknown


def add_class(folder: ResultFolder, label: str) -> None:
    with folder.editing() as edit:
        edit.add_labels([class_name(label, edit.job.labels)])


def rename_class(folder: ResultFolder, old: str, new: str) -> None:
    """Rename a class in every record, reference and export. No job may be running."""
    with job_lock(folder.path):
        take_in_edits(folder)  # they still use the old name
        with folder.editing() as edit:
            others = _without(edit, old)
            new = class_name(new, others)
            if new in others:
                raise InputError(f"There is already a class named {new!r}.")
            before = edit.job.guidance
            edit.update_job(labels=[new if label == old else label for label in edit.job.labels])
            digests = _rename_in_guidance(edit, old, new)
            for record in folder.records():
                # Another name changes no prediction, so those that were current stay so.
                guidance = edit.job.guidance if record.guidance == before else record.guidance
                _rename_in_record(edit, record.changed(guidance=guidance, marks=digests.get(record.id, "")), {old: new})
        refresh_exports(folder)


def remove_class(folder: ResultFolder, label: str) -> None:
    """Remove a class that no photo and no reference has. No job may be running."""
    with job_lock(folder.path):
        take_in_edits(folder)  # they still use the old numbers
        with folder.editing() as edit:
            others = _without(edit, label)
            guidance = read_guidance(folder)
            referenced = {guidance.renamed.get(name, name) for name in _given_labels(edit)}
            if label in referenced | labels_in_use(folder, folder.records()):
                raise InputError(f"The class {label!r} is still in use.")
            edit.update_job(labels=others)
            for record in folder.records():
                if record.status == "ok":
                    save_objects(edit, record, folder.objects(record))
        refresh_exports(folder)


def labels_in_use(folder: ResultFolder, records: Iterable[Result]) -> set[str]:
    """The classes that these records or the folder's marks have objects of."""
    marked = {instance.label for marks in read_guidance(folder).marks for instance in marks.objects}
    return marked | {finding.label for record in records for finding in record.classes if finding.present}


def _without(edit: Edit, label: str) -> list[str]:
    if label not in edit.job.labels:
        raise InputError(unknown("class", label, edit.job.labels))
    return [other for other in edit.job.labels if other != label]


def _given_labels(edit: Edit) -> list[str]:
    """The classes of the references that the job was started with, as those call them."""
    return [label for label, *_ in edit.job.made_with.get("references", [])]


def _relabelled(objects: Sequence[LabelledInstance], names: Mapping[str, str]) -> list[LabelledInstance]:
    return [each.model_copy(update={"label": names.get(each.label, each.label)}) for each in objects]


def _rename_in_guidance(edit: Edit, old: str, new: str) -> dict[str, str]:
    """Returns the new digest of each photo's marks."""
    guidance = read_guidance(edit.folder)
    names = {old: new}
    for marks in guidance.marks:
        marks.objects = _relabelled(marks.objects, names)
        marks.learnt = [names.get(label, label) for label in marks.learnt]
    guidance.concepts = {names.get(label, label): phrases for label, phrases in guidance.concepts.items()}
    guidance.searched = {names.get(label, label): found for label, found in guidance.searched.items()}
    guidance.renamed |= {label: new for label in _given_labels(edit) if guidance.renamed.get(label, label) == old}
    save_guidance(edit, guidance)
    return {marks.id: marks.digest for marks in guidance.marks}


def _rename_in_record(edit: Edit, record: Result, names: Mapping[str, str]) -> None:
    """Its mask and overlay show numbers and colours, which stay."""
    for name in filter(None, [record.instances, record.prediction]):
        data = Instances(instances=_relabelled(edit.folder.read_objects(name), names)).model_dump_json().encode()
        edit.put(name, data)
        if name == record.instances:
            record = record.changed(instances_sha256=digest(data))
    classes = [each.model_copy(update={"label": names.get(each.label, each.label)}) for each in record.classes]
    edit.save(record.changed(classes=classes))
