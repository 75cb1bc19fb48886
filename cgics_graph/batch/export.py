"""A result folder as a data set, derived from its records. The formats share one folder of images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cgics_graph.batch.changes import Change, file_digest, inside
from cgics_graph.batch.edits import take_in_edits
from cgics_graph.batch.exports.formats import FORMATS, Labelled, data_yaml, meaning
from cgics_graph.batch.exports.images import image_names, portable
from cgics_graph.batch.exports.ledger import IMAGE, Entry, ExportedFile, Ledger, Selection, exporting, image_basis
from cgics_graph.batch.exports.split import split
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.records import EXPORT, Result, digest, has_content
from cgics_graph.errors import InputError, unknown

__all__ = ["FORMATS", "Exported", "Selection", "check_formats", "export", "refresh_exports"]

_REMEMBERED_VERSIONS = 5
Photos = dict[str, Result]
"""Records, by their image's name under `images/`."""


@dataclass
class Exported:
    photos: int = 0
    objects: int = 0
    notices: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """The images, and the files of the formats that were asked for."""


def check_formats(formats: Sequence[str]) -> None:
    for name in formats:
        if name not in FORMATS:
            raise InputError(unknown("export format", name, FORMATS))


def export(
    folder: ResultFolder, formats: Sequence[str], selection: Selection | None = None, places: Sequence[Path] = ()
) -> Exported:
    """Take in edits, find the photos, write `formats`, and refresh those written before. It needs no model.

    Without a `selection`, the last export's holds. `places` say where the photos are, if they have moved away.
    """
    check_formats(formats)
    notices = take_in_edits(folder) + follow(folder, places)
    counts = folder.counts()
    if counts["missing"] and not counts["total"]:
        searched = ", ".join(folder.job.places[:3])
        raise InputError(f"None of the photos is in {searched} any more. Say where they are now, with --photos.")
    exported = refresh_exports(folder, formats, selection)
    exported.notices[:0] = notices
    return exported


def refresh_exports(
    folder: ResultFolder, formats: Sequence[str] = (), selection: Selection | None = None, interim: bool = False
) -> Exported:
    """Bring `export/` in line with the records as they are. `interim` is for a job that has photos still to do."""
    with exporting(folder.path) as (change, ledger):
        ledger.formats = sorted({*ledger.formats, *formats})
        if not ledger.formats:
            return Exported()
        ledger.selection = selection or ledger.selection
        writer = _Writer(folder, change, ledger)
        photos = writer.write_images([record for record in folder.records() if ledger.selection.holds(record)])
        for name in ledger.formats:
            writer.write_format(name, photos)
        writer.finish(interim)
    wanted = [name for name, file in ledger.files.items() if file.kind in (IMAGE, *formats)]
    objects = sum(record.count for record in photos.values())
    return Exported(len(photos), objects, writer.notices, [folder.path / EXPORT / name for name in wanted])


class _Writer:
    """Writes what has changed, and nothing that a person changed or added."""

    def __init__(self, folder: ResultFolder, change: Change, ledger: Ledger) -> None:
        self.notices: list[str] = []
        self._folder = folder
        self._change = change
        self._ledger = ledger
        self._job = folder.job
        self._before = ledger.files
        self._now: dict[str, ExportedFile] = {}
        self._images_before = {file.entries[0].id: name for name, file in ledger.files.items() if file.kind == IMAGE}

    def write_images(self, records: Sequence[Result]) -> Photos:
        selection = self._ledger.selection
        sides = split(self._change, records, selection.val, selection.seed) if selection.val else {}

        def placed(record: Result, name: str) -> str:
            return f"{sides[record.id]}/{name}" if sides else name

        def is_taken(record: Result, name: str) -> bool:
            image = placed(record, name)
            labels = [_file_name(kind, image) for kind in self._ledger.formats if FORMATS[kind].for_each_photo]
            return any(map(self._is_foreign, [f"images/{image}", *labels]))

        photos = {}
        for record, name in zip(records, image_names(records, is_taken), strict=True):
            try:
                if not has_content(self._folder.path / (record.instances or "")):
                    raise InputError(
                        f"The objects of {record.name} are lost. Reset any verdict, and run the job again."
                    )
                self._write_image(record, placed(record, name))
            except InputError as error:
                self.notices.append(f"{error} It is left out of the export.")
            else:
                photos[placed(record, name)] = record
        return photos

    def write_format(self, kind: str, photos: Photos) -> None:
        form = FORMATS[kind]
        is_split = bool(self._ledger.selection.val)
        if form.read is None:
            self._write_note(form.file, kind, form.write(self._labelled(photos), self._job.labels))
        elif form.for_each_photo:
            for image, record in photos.items():
                self._write_labels(_file_name(kind, image), kind, {image: record})
        else:
            self._write_labels(form.file, kind, photos)
            for side in ("train", "val") if is_split else ():
                part = {image: record for image, record in photos.items() if image.startswith(f"{side}/")}
                self._write_labels(form.file.replace(".json", f"-{side}.json"), kind, part)
        if kind == "yolo":
            self._write_note("data.yaml", kind, data_yaml(self._job.labels, is_split))

    def finish(self, interim: bool) -> None:
        """Remove the files that are no longer wanted."""
        for name, file in self._before.items():
            if name in self._now or f"{EXPORT}/{name}" in self._change.plan.steps:
                continue
            if not self._is_edited(name):
                self._change.remove(f"{EXPORT}/{name}")
            elif interim and file.kind == IMAGE:  # its photo is likely to come back
                self._now[name] = file
            else:
                self._set_aside(name)
        self._ledger.files = self._now
        self._ledger.labels = self._job.labels

    def _write_image(self, record: Result, image: str) -> None:
        name = f"images/{image}"
        basis = image_basis(record, self._job.bands)
        entries = [Entry(id=record.id, image=image, objects=None)]
        old_name = self._images_before.get(record.id, "")
        old = self._before.get(old_name)
        same_type = PurePosixPath(old_name).suffix == PurePosixPath(name).suffix
        if not (old and old.made_from == basis and same_type and self._has_content(old_name)):
            data = portable(record, image, self._job.bands)
            self._put(name, data, ExportedFile(kind=IMAGE, sha256=digest(data), made_from=basis, entries=entries))
            return
        if old_name != name:  # the copy moves, with whatever a person has done to it
            if self._is_edited(name):
                self._set_aside(name)
            self._change.move(f"{EXPORT}/{old_name}", f"{EXPORT}/{name}")
        self._now[name] = old.model_copy(update={"entries": entries})

    def _write_labels(self, name: str, kind: str, photos: Photos) -> None:
        old = self._before.get(name)
        if old and self._is_current(name, old, photos):
            self._now[name] = old
            return
        if self._is_foreign(name) or (old and self._holds_unread_edit(name, old)):
            self._leave(name)
            return
        form = FORMATS[kind]
        assert form.read
        written = dict(photos)
        text = form.write(self._labelled(written), self._job.labels)
        shapes = form.read(text, {image: r.size_hw for image, r in written.items() if r.size_hw}, self._job.labels)
        # An editor that had the whole file open may save an earlier version back.
        history = {e.id: [*e.earlier, e.meaning] for e in old.entries} if old and not form.for_each_photo else {}
        entries = []
        for image, record in written.items():
            said = meaning(shapes[image])
            earlier = [version for version in history.get(record.id, []) if version and version != said]
            entry = Entry(id=record.id, image=image, objects=record.instances_sha256, meaning=said)
            entry.earlier = earlier[-_REMEMBERED_VERSIONS:]
            entries.append(entry)
        self._put(name, text.encode(), ExportedFile(kind=kind, sha256=digest(text.encode()), entries=entries))

    def _is_current(self, name: str, old: ExportedFile, photos: Photos) -> bool:
        held = {(entry.id, entry.image, entry.objects) for entry in old.entries if entry.meaning}
        wanted = {(record.id, image, record.instances_sha256) for image, record in photos.items()}
        labels = self._job.labels
        if FORMATS[old.kind].for_each_photo:  # such a file does not list the classes, so new ones do not matter
            labels = labels[: len(self._ledger.labels)]
        is_whole = self._has_content(name) or file_digest(self._path(name)) == old.sha256
        return held == wanted and len(held) == len(old.entries) and labels == self._ledger.labels and is_whole

    def _holds_unread_edit(self, name: str, old: ExportedFile) -> bool:
        return self._has_content(name) and file_digest(self._path(name)) != old.sha256

    def _write_note(self, name: str, kind: str, text: str) -> None:
        """A file whose edits mean nothing to the records."""
        old = self._before.get(name)
        new = ExportedFile(kind=kind, sha256=digest(text.encode()))
        if old and old.sha256 == new.sha256 and self._has_content(name):
            self._now[name] = old
        elif self._is_foreign(name) or self._is_edited(name):
            self._leave(name)
        else:
            self._put(name, text.encode(), new)

    def _labelled(self, photos: Photos) -> Iterator[Labelled]:
        """Each photo's objects, one photo at a time. `photos` gets the records that they belong to."""
        for image, record in photos.items():
            with self._folder.locked():
                photos[image] = self._folder.by_id(record.id) or record
                objects = self._folder.objects(photos[image])
            yield Labelled(photos[image], image, objects)

    def _put(self, name: str, data: bytes, file: ExportedFile) -> None:
        if self._is_foreign(name) or self._is_edited(name):
            self._set_aside(name)
        staged = self._change.put(f"{EXPORT}/{name}", data)
        self._now[name] = file.model_copy(update={"mtime_ns": staged.stat().st_mtime_ns})

    def _leave(self, name: str) -> None:
        self.notices.append(f"{self._path(name)} is yours, so it is left as it is, out of date. Delete it to renew it.")
        if name in self._before:
            self._now[name] = self._before[name]

    def _set_aside(self, name: str) -> None:
        kept = self._folder.path / self._change.set_aside(f"{EXPORT}/{name}")
        self.notices.append(f"{self._path(name)}, which you edited, was out of date. Your version is now {kept}.")

    def _is_edited(self, name: str) -> bool:
        old = self._before.get(name)
        return old is not None and ((old.theirs and self._path(name).exists()) or self._holds_unread_edit(name, old))

    def _is_foreign(self, name: str) -> bool:
        return name not in self._before and os.path.lexists(self._path(name))

    def _has_content(self, name: str) -> bool:
        return has_content(self._path(name))

    def _path(self, name: str) -> Path:
        return inside(self._folder.path, f"{EXPORT}/{name}")


def _file_name(kind: str, image: str) -> str:
    return FORMATS[kind].file.format(stem=PurePosixPath(image).with_suffix(""))
