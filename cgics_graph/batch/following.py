"""Keeping the records with their photos, when those are copied, moved, renamed, changed or deleted.

A photo is known by its content. Its record takes its present name, and outlives it.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.matching import Known, Matcher
from cgics_graph.batch.photos import Query, absolute, find_photos
from cgics_graph.batch.records import OURS, Job, Result, output_paths, short_digest, trace_page_of
from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import fold

MAX_NAME_BYTES = 230  # file systems allow 255, and outputs add a suffix
_SHORTENED_LETTERS = 50  # of up to four bytes each


@dataclass
class Followed:
    names: list[str] = field(default_factory=list)
    """The records of the photos in the places that were given."""
    notices: list[str] = field(default_factory=list)


def follow(folder: ResultFolder, places: Sequence[Path] = ()) -> list[str]:
    """Find each record's photo, and list the new photos in `places` as pending. Returns what to tell the user."""
    return follow_photos(folder, places).notices


def follow_photos(folder: ResultFolder, places: Sequence[Path], count_all_pages: bool = False) -> Followed:
    """`follow`. Counting pages opens each new file, so in a large folder that waits for `count_all_pages`."""
    job = folder.job
    matcher = Matcher(folder.records(), job.bands, count_all_pages)
    given = matcher.with_pages(find_photos(places))
    _refuse_outputs(folder, given)
    new = matcher.match(given)
    earlier = _present_places(job, folder.path)
    elsewhere: list[Query] = []
    if matcher.lost or matcher.failed:
        seen = {query.source for query in given}
        found = find_photos([Path(place) for place in earlier if os.path.lexists(place)])
        elsewhere = matcher.match(matcher.with_pages([query for query in found if query.source not in seen]))
    with folder.editing() as edit:
        edit.update_job(places=_outermost([*earlier, *map(absolute, places)]), home=str(folder.path.resolve()))
        placing = _Placing(edit, matcher)
        placing.place(new, elsewhere)
    if places:
        folder.set_pending({"name": placing.names[query], **_whereabouts(query)} for query in new)
    return Followed([placing.names[query] for query in given], placing.notices)


def _refuse_outputs(folder: ResultFolder, queries: Sequence[Query]) -> None:
    ours = tuple(f"{folder.path.resolve() / name}{os.sep}" for name in OURS)
    for query in queries:
        if query.source.startswith(ours):
            raise InputError(f"{query.path} lies among this job's outputs. Choose another output folder.")


def _present_places(job: Job, folder: Path) -> list[str]:
    """Where the photos were. If the folder has been copied or moved together with them, where they are now."""
    home = folder.resolve()
    if job.home is None or job.home == str(home):
        return job.places
    beside = [os.path.normpath(home / os.path.relpath(place, job.home)) for place in job.places]
    return [new if os.path.lexists(new) else old for old, new in zip(job.places, beside, strict=True)]


def _outermost(places: Sequence[str]) -> list[str]:
    every = dict.fromkeys(places)
    return [place for place in every if not any(str(parent) in every for parent in Path(place).parents)]


class _Placing:
    """Gives each photo a name that no other has, even on a disk that ignores case, and moves its files there."""

    def __init__(self, edit: Edit, matcher: Matcher) -> None:
        self.names: dict[Query, str] = {}
        self.notices: list[str] = []
        self._edit = edit
        self._matcher = matcher
        self._taken: set[str] = set()

    def place(self, new: Sequence[Query], elsewhere: Sequence[Query]) -> None:
        """Update the records, and name the `new` photos. `elsewhere` are files without a record, in earlier places."""
        moved = []
        for record, query in self._matcher.found:
            has_stayed = record.source == query.source and not record.missing
            if has_stayed or record.name == query.name:
                self._taken.add(fold(record.name))
                self._follow(record, query, record.name)
            else:
                moved.append((record, query))
        failed = self._keep_failed([*new, *elsewhere])
        for record, query in moved:
            self._follow(record, query, self._claim(query.name, record.id))
        for query in new:
            self.names[query] = failed.get((query.source, query.page)) or self._claim(query.name, query.source)
        self._leave_behind()

    def _keep_failed(self, unclaimed: Sequence[Query]) -> dict[tuple[str, int | None], str]:
        """An error is worth keeping only while its file is there."""
        present = {(query.source, query.page) for query in unclaimed}
        kept = {}
        for record in filter(None, map(self._unchanged, self._matcher.failed)):
            if (record.source, record.page) in present and fold(record.name) not in self._taken:
                self._taken.add(fold(record.name))
                kept[record.source, record.page] = record.name
            else:
                self._edit.drop(record)
        return kept

    def _unchanged(self, seen: Known) -> Result | None:
        record = self._edit.folder.find(seen.name)
        return record if record and Known.of(record) == seen else None

    def _claim(self, wanted: str, salt: str) -> str:
        name = wanted.encode(errors="replace").decode()
        while fold(name) in self._taken or len(name.rpartition("/")[2].encode()) > MAX_NAME_BYTES:
            place = PurePosixPath(name)
            stem = f"{place.stem[:_SHORTENED_LETTERS]}-{short_digest(salt, name)[:8]}"
            name = str(place.with_name(stem + place.suffix[:6]))
        self._taken.add(fold(name))
        return name

    def _follow(self, seen: Known, query: Query, name: str) -> None:
        self.names[query] = name
        now = self._matcher.stamp(query.source)
        same_place = (seen.source, seen.page, seen.name) == (query.source, query.page, name)
        if same_place and seen.stamp == now and not seen.missing:
            return
        # Somebody may have reviewed the photo while the files were being compared.
        if record := self._edit.folder.by_id(seen.id):
            facts = {"stamp": now, "sha256": self._matcher.digest(query.source), "missing": False}
            self._edit.save(_renamed(self._edit, record, name).changed(**_whereabouts(query), **facts))

    def _leave_behind(self) -> None:
        """Records without a photo are kept. If another photo has their name, they make way."""
        replaced = []
        for record in filter(None, map(self._edit.folder.by_id, self._matcher.lost)):
            if fold(record.name) not in self._taken:
                self._taken.add(fold(record.name))
                if not record.missing:
                    self._edit.save(record.changed(missing=True))
            elif record.reviewed or record.marks:
                name = self._claim(record.name, record.id)
                self._edit.save(_renamed(self._edit, record, name).changed(missing=True))
                self.notices.append(
                    f"{record.name} is no longer the photo that was reviewed, so it counts as new. "
                    f"The review is kept as {name}, and returns if that photo does."
                )
            else:
                replaced.append(record)
        self._edit.retire(replaced)


def _whereabouts(query: Query) -> dict[str, Any]:
    return {"query": query.path, "source": query.source, "page": query.page, "pages": query.pages}


def _renamed(edit: Edit, record: Result, name: str) -> Result:
    """The record under another name, with its files."""
    if name == record.name:
        return record
    edit.drop(record)
    paths = {kind: path for kind, path in output_paths(name).items() if getattr(record, kind)}
    if (stray := paths.get("mask")) and not edit.folder.find(name):
        edit.set_aside(stray)  # a file that somebody put there
    for kind, path in paths.items():
        edit.move(getattr(record, kind), path)
    classes = []
    for finding in record.classes:
        trace = finding.trace and f"traces/{name}{finding.trace.removeprefix(f'traces/{record.name}')}"
        if finding.trace and trace:
            edit.move(finding.trace, trace)
            edit.remove(trace_page_of(finding.trace))  # its links are relative, so it is made anew
        classes.append(finding.model_copy(update={"trace": trace}))
    return record.changed(name=name, classes=classes, **paths)
