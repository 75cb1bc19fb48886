"""A result folder: one record a photo, which several threads and processes may read and change at once."""

import heapq
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock

from cgics_graph.batch.changes import Change, digest_of_pieces, file_digest, inside, pieces_of, recover
from cgics_graph.batch.exports.ledger import LEDGER
from cgics_graph.batch.index import STATES, Index
from cgics_graph.batch.migration import migrated, migrated_ledger
from cgics_graph.batch.records import (
    JOB_FILE,
    JOURNAL,
    MARKS,
    MAX_CLASSES,
    OURS,
    Instances,
    Job,
    LabelledInstance,
    Result,
    short_digest,
    version_of,
)
from cgics_graph.batch.resumable import job_lock, read_header
from cgics_graph.batch.spilling import DiskDict, DiskList, DiskSet, batches
from cgics_graph.errors import InputError, OutputError
from cgics_graph.io.files import json_line, read_model, read_versioned, writing

_POLL_SECONDS = 0.005  # the lock is held for milliseconds, and a person may be waiting
_MAX_PLANNED_LINES = 500  # of about a kilobyte each


class ChangedError(OutputError):
    """Somebody else changed the photo's record after it was read."""


class ResultFolder:
    """Reading needs no model. To change something, use `editing`, or the functions in `reviewing`."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        self._threads = threading.RLock()
        self._processes = FileLock(path / ".records.lock")
        self._staging = path / ".staging"
        self._index = Index(path / JOURNAL)
        self._job = Job()
        self._job_version: list[int] = []
        if not (path / JOB_FILE).exists() and not create:
            raise InputError(f"{path} is not a result folder: it has no {JOB_FILE}.")
        stored = read_header(path / JOB_FILE, Job, OURS)
        if stored is None:
            with writing(path):
                path.mkdir(parents=True, exist_ok=True)
            with self.editing() as edit:
                edit.save_job(edit.job.model_copy())
        elif stored.version == 1:
            self._migrate()

    @property
    def job(self) -> Job:
        with self.locked():
            return self._job

    @property
    def labels(self) -> list[str]:
        return self.job.labels

    @property
    def bands(self) -> tuple[int, int, int] | None:
        return self.job.bands

    def use_bands(self, bands: tuple[int, int, int] | None) -> None:
        """Say which bands of the photos to show and export."""
        with self.editing() as edit:
            edit.update_job(bands=bands)

    def find(self, name: str) -> Result | None:
        with self.locked():
            return self._index.find("name", name)

    def get(self, name: str) -> Result:
        record = self.find(name)
        if record is None:
            raise InputError(f"{self.path} has no photo named {name!r}.")
        return record

    def named(self, names: Iterable[str]) -> Iterator[Result]:
        """The records of those names that have one. Taking the lock once for many is several times faster."""
        for batch in batches(names):
            with self.locked():
                records = [self._index.find("name", name) for name in batch]
            yield from filter(None, records)

    def by_id(self, photo_id: str) -> Result | None:
        with self.locked():
            return self._index.find("id", photo_id)

    def page(
        self, show: str = "all", order: str = "certainty", search: str = "", offset: int = 0, limit: int = 60
    ) -> list[Result]:
        """Some records. By certainty: errors, predictions by rising score, pending photos, then reviewed ones.

        `show` is "all", "unreviewed", "marked" or a key of `counts()`. `search` is a part of the name.
        A `limit` of -1 is none.
        """
        with self.locked():
            return self._index.page(show, order, search, self._job.guidance, offset, limit)

    def count(self, show: str = "all", search: str = "") -> int:
        with self.locked():
            return self._index.count(show, search, self._job.guidance)

    def counts(self) -> dict[str, int]:
        """Photos by state. `stale` are the predicted ones from before the marks or concepts last changed."""
        with self.locked():
            return {"total": self.count(), **{state: self.count(state) for state in (*STATES, "stale")}}

    def count_above(self, score: float) -> int:
        with self.locked():
            return self._index.count_above(score)

    def reviewed_ious(self) -> list[tuple[float, float]]:
        """The score and the `reviewed_iou` of each prediction that has one."""
        with self.locked():
            return self._index.reviewed_ious()

    def prediction_scores(self) -> DiskList[float]:
        with self.locked():
            return DiskList(self._index.prediction_scores())

    def version(self) -> str:
        """Differs after any change to the records, classes, marks or concepts, by any process."""
        with self.locked():
            return short_digest(self._index.changes(), self._job_version, version_of(self.path / MARKS))

    def releases(self) -> dict[str, int]:
        with self.locked():
            return self._index.releases()

    def records(self) -> Iterator[Result]:
        """Every stored record by name, missing photos' too, with only a few in memory at a time."""
        last = ""
        while True:
            with self.locked():
                batch = self._index.after(last)
            if not batch:
                return
            yield from batch
            last = batch[-1].name

    def objects(self, record: Result) -> list[LabelledInstance]:
        return self.read_objects(record.instances) if record.instances else []

    def read_objects(self, name: str) -> list[LabelledInstance]:
        with self.locked():
            return read_model(inside(self.path, name), Instances).instances

    def set_pending(self, photos: Iterable[Mapping[str, Any]]) -> None:
        with self.locked():
            self._index.set_pending(photos)

    def tidy(self) -> None:
        """Leave one line a photo, in an order that does not depend on which finished first."""
        with self.editing() as edit:
            edit.rewrites_journal = True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out for a moment, with everything that they wrote in view. It may be nested."""
        with self._threads:
            if self._processes.is_locked:
                yield
                return
            with writing(self.path):
                self._processes.acquire(poll_interval=_POLL_SECONDS)
            try:
                recover(self.path, self._staging)
                self._refresh()
                yield
            finally:
                self._processes.release()

    @contextmanager
    def editing(self, durable: bool = True) -> Iterator["Edit"]:
        """All that the block changes is on disk when it ends, or none of it. Reads inside it see the old state."""
        with self.locked():
            edit = Edit(self, self._job, self._staging, durable)
            try:
                yield edit
                self._write_records(edit)
                edit.commit()
            finally:
                recover(self.path, self._staging)
            self._refresh(only_grew=not edit.rewrites_journal)

    def _write_records(self, edit: "Edit") -> None:
        journal = self.path / JOURNAL
        if edit.rewrites_journal:
            if digest_of_pieces(self._tidy_lines(edit)) != file_digest(journal):
                edit.put(JOURNAL, self._tidy_lines(edit), durable=True)
        elif len(edit.saved) > _MAX_PLANNED_LINES:
            # A plan is in memory whole, so many lines are added to a copy of the journal instead.
            earlier = pieces_of(journal) if journal.exists() else ()
            edit.put(JOURNAL, chain(earlier, edit.saved.values()), durable=True)
        else:
            edit.plan.lines = b"".join(edit.saved.values()).decode()

    def _tidy_lines(self, edit: "Edit") -> Iterator[bytes]:
        """The journal after the edit, with one line a photo, by name."""
        kept = ((name, line) for name, line in self._index.lines() if not (name in edit.dropped or name in edit.saved))
        return (line for _, line in heapq.merge(kept, edit.saved.sorted_items()))

    def _refresh(self, only_grew: bool = False) -> None:
        now = version_of(self.path / JOB_FILE)
        if now and now != self._job_version:
            self._job = read_versioned(self.path / JOB_FILE, Job)
            self._job_version = now
        if now:
            with writing(self.path / JOURNAL):
                self._index.refresh(only_grew)

    def _migrate(self) -> None:
        with job_lock(self.path), self.editing() as edit:
            if edit.job.version == 1:
                job, records = migrated(self.path, edit.job, self.records())
                if ledger := migrated_ledger(self.path, job, records):
                    edit.put(LEDGER, ledger.model_dump_json())
                edit.save_job(job)
                edit.rewrites_journal = True
                for record in records:
                    edit.save(record)


class Edit(Change):
    """One change to a folder: its files, its records and its `job.json`."""

    def __init__(self, folder: ResultFolder, job: Job, staging: Path, durable: bool) -> None:
        super().__init__(folder.path, staging, durable)
        self.folder = folder
        self.job = job
        self.saved = DiskDict[bytes]()
        self.dropped = DiskSet()
        self.rewrites_journal = False

    def save_job(self, job: Job) -> None:
        self.job = job
        self.put(JOB_FILE, json_line(job, indent=1), durable=True)

    def update_job(self, **fields: object) -> None:
        job = self.job.model_copy(update=fields)
        if job != self.job:
            self.save_job(job)

    def add_labels(self, labels: Iterable[str]) -> None:
        """New classes go to the end, so that the others keep their numbers."""
        every = list(dict.fromkeys([*self.job.labels, *labels]))
        if len(every) > MAX_CLASSES:
            raise InputError(f"There are {len(every)} classes; the limit is {MAX_CLASSES}.")
        self.update_job(labels=every)

    def save(self, record: Result) -> Result:
        if not record.id:
            record = record.changed(id=self._new_id(record))
        self.saved[record.name] = json_line(record)
        return record

    def drop(self, record: Result) -> None:
        """Take the record's line out of the journal."""
        self.dropped.add(record.name)
        self.rewrites_journal = True

    def retire(self, records: Iterable[Result]) -> None:
        """Move records to the archive, with their files."""
        lines = DiskList[bytes]()
        for record in records:
            for name in record.files:
                self.set_aside(name)
            self.drop(record)
            lines.append(json_line(record))
        if lines:
            self.put(f"{self.archive}/{JOURNAL}", lines)

    def _new_id(self, record: Result) -> str:
        """The same in every run of the same job, unless a photo that was once named so has it."""
        photo_id = short_digest(record.name, record.sha256)
        while (holder := self.folder.by_id(photo_id)) and holder.name != record.name:
            photo_id = short_digest(photo_id)
        return photo_id
