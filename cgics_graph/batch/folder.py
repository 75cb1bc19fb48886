"""A result folder. A photo counts as done once its line is in `results.jsonl`, which comes after its files."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from cgics_graph.batch.photos import ARCHIVE, JOB_FILE, OURS, Query
from cgics_graph.batch.records import Job, Result
from cgics_graph.errors import InputError, OutputError
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.files import append_line, json_line, read_bytes, read_lines, read_versioned, write, writing
from cgics_graph.runtime.provenance import changes

MAX_NAME_BYTES = 230  # file systems allow 255, and outputs add a suffix


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stamp(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class ResultFolder:
    """Hold the folder's lock while using this."""

    def __init__(self, path: Path) -> None:
        self.path, self._journal = path, path / "results.jsonl"
        self._archive = path / ARCHIVE / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        self.job = read_versioned(path / JOB_FILE, Job) if (path / JOB_FILE).exists() else None
        if self.job is None and (taken := [name for name in OURS if (path / name).exists()]):
            raise OutputError(f"{path / taken[0]} exists and is not a result of ours. Choose another folder.")
        self.results = {result.name: result for result in read_lines(self._journal, Result)}

    def begin(self, job: Job, redo: bool) -> Job:
        """Go on with the job that is here, if it is the same one. `redo` sets the old one aside."""
        if self.job is not None:
            changed = changes(self.job.made_with, job.made_with)
            fitted = self.path / "fitted.json"
            if self.job.fitted and not (fitted.exists() and digest(read_bytes(fitted)) == self.job.fitted):
                changed.append("fitted.json (to use an edited copy, pass it as --profile)")
            if not changed and not redo:
                return self.job
            if not redo and any(result.status == "ok" for result in self.results.values()):
                raise OutputError(
                    f"{self.path} holds results made with other inputs: {', '.join(changed)} changed. Choose "
                    f"another folder, or pass --redo to move them to {ARCHIVE}/ and start again."
                )
            self._set_aside([*OURS, JOB_FILE])
            self.results.clear()
        self.save_job(job)
        return job

    def save_job(self, job: Job) -> None:
        write(self.path / JOB_FILE, job.model_dump_json(indent=1))
        self.job = job

    def claim(self, queries: Sequence[Query]) -> list[Query]:
        """Give each photo a name that no other has, even on a disk that ignores case."""
        ours = tuple(f"{self.path.resolve() / name}{os.sep}" for name in OURS)
        known = {result.source: result.name for result in self.results.values()}
        taken = {fold(name) for name in self.results}
        claimed = []
        for query in queries:
            if query.source.startswith(ours):
                raise InputError(f"{query.path} lies among this job's outputs. Choose another output folder.")
            name, old = known.get(query.source), self.results.get(query.name)
            if name is None and old and old.source in known and not Path(old.source).exists() and _same(old, query):
                name = known.pop(old.source)  # the photos have moved
            if name is None:
                name = query.name.encode(errors="replace").decode()
                place = PurePosixPath(name)
                if fold(name) in taken or len(place.name.encode()) > MAX_NAME_BYTES:
                    name = str(place.with_stem(f"{place.stem[:50]}-{digest(os.fsencode(query.source))[:8]}"))
            taken.add(fold(name))
            claimed.append(replace(query, name=name))
        return claimed

    def is_done(self, query: Query) -> bool:
        """Whether the photo is unchanged and its files are whole. If not, its old files are set aside."""
        old = self.results.get(query.name)
        if old is None or old.status != "ok":
            return False
        # A power cut can leave a file empty although its line was written.
        if all(stamp(self.path / name)[:1] > [0] for name in old.files) and _same(old, query):
            old.query, old.source, old.stamp = str(query.path), query.source, stamp(query.path)
            return True
        self._set_aside(old.files)
        append_line(self._archive / self._journal.name, self.results.pop(query.name))
        return False

    def add(self, result: Result, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            write(self.path / name, data, sync=False)
        append_line(self._journal, result)
        self.results[result.name] = result

    def tidy(self) -> None:
        """Leave one line a photo, in an order that does not depend on which finished first."""
        self.results = dict(sorted(self.results.items()))
        write(self._journal, b"".join(map(json_line, self.results.values())))

    def _set_aside(self, names: Iterable[str]) -> None:
        with writing(self._archive):
            self._archive.mkdir(parents=True, exist_ok=True)
            for name in names:
                if (self.path / name).exists():
                    (self._archive / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.path / name).rename(self._archive / name)


def _same(result: Result, query: Query) -> bool:
    if result.stamp and result.stamp == stamp(query.path):
        return True
    try:
        return digest(read_bytes(query.path)) == result.sha256
    except InputError:
        return False
