"""Keeping the records with their photos, when those are copied, moved, renamed, changed or deleted.

A photo is known by its content. Its record takes its present name, and outlives it.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from cgics_graph.batch.folder import Edit, ResultFolder
from cgics_graph.batch.matching import Known, Matcher
from cgics_graph.batch.photos import Query, absolute, find_photos
from cgics_graph.batch.records import OURS, Job, Result, output_paths, short_digest, trace_page_of
from cgics_graph.batch.spilling import DiskDict, DiskList, DiskSet
from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import fold

MAX_NAME_BYTES = 230  # file systems allow 255, and outputs add a suffix
_SHORTENED_LETTERS = 50  # of up to four bytes each


@dataclass
class Followed:
    names: Iterator[str]
    """The records of the photos in the places that were given."""
    notices: list[str]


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
    elsewhere = DiskList[Query]()
    if matcher.lost or matcher.failed:
        found = find_photos([Path(place) for place in earlier if os.path.lexists(place)])
        seen = DiskSet(query.source for query in given)
        elsewhere = matcher.match(matcher.with_pages(query for query in found if query.source not in seen))
    placing = _Placing(matcher)
    with folder.editing() as edit:
        edit.update_job(places=_outermost([*earlier, *map(absolute, places)]), home=str(folder.path.resolve()))
        placing.place(edit, new, elsewhere)
    if places:
        folder.set_pending({"name": placing.name_of(query), **_whereabouts(query)} for query in new)
    return Followed(map(placing.name_of, given), placing.notices)


def _refuse_outputs(folder: ResultFolder, queries: Iterable[Query]) -> None:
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

    def __init__(self, matcher: Matcher) -> None:
        """Finds the records that need a change. Most need none, so this is done before the folder is locked."""
        self.notices: list[str] = []
        self._matcher = matcher
        self._taken = DiskSet()
        self._other_names = DiskDict[str]()
        self._keeping_name = DiskList[tuple[Known, Query]]()
        self._moved = DiskList[tuple[Known, Query]]()
        for record, query in matcher.found:
            has_stayed = record.source == query.source and not record.missing
            if has_stayed or record.name == query.name:
                self._taken.add(fold(record.name))
                self._give_name(query, record.name)
                if not self._is_current(record, query, record.name):
                    self._keeping_name.append((record, query))
            else:
                self._moved.append((record, query))

    def place(self, edit: Edit, new: DiskList[Query], elsewhere: DiskList[Query]) -> None:
        """Update the records, and name the `new` photos. `elsewhere` are files without a record, in earlier places."""
        for record, query in self._keeping_name:
            self._follow(edit, record, query, record.name)
        failed = self._keep_failed(edit, chain(new, elsewhere))
        for record, query in self._moved:
            name = self._claim(query.name, record.id)
            self._give_name(query, name)
            self._follow(edit, record, query, name)
        for query in new:
            self._give_name(query, failed.get(_page_key(query)) or self._claim(query.name, query.source))
        self._leave_behind(edit)

    def name_of(self, query: Query) -> str:
        return self._other_names.get(_page_key(query)) or query.name

    def _give_name(self, query: Query, name: str) -> None:
        if name != query.name:
            self._other_names[_page_key(query)] = name

    def _keep_failed(self, edit: Edit, unclaimed: Iterable[Query]) -> DiskDict[str]:
        """An error is worth keeping only while its file is there. Returns the names of those that are kept."""
        kept = DiskDict[str]()
        if not self._matcher.failed:
            return kept
        present = DiskSet(map(_page_key, unclaimed))
        for seen in self._matcher.failed:
            record = edit.folder.find(seen.name)
            if record is None or Known.of(record) != seen:
                continue
            if _page_key(seen) in present and self._taken.add(fold(record.name)):
                kept[_page_key(seen)] = record.name
            else:
                edit.drop(record)
        return kept

    def _claim(self, wanted: str, salt: str) -> str:
        name = wanted.encode(errors="replace").decode()
        while len(name.rpartition("/")[2].encode()) > MAX_NAME_BYTES or not self._taken.add(fold(name)):
            place = PurePosixPath(name)
            stem = f"{place.stem[:_SHORTENED_LETTERS]}-{short_digest(salt, name)[:8]}"
            name = str(place.with_name(stem + place.suffix[:6]))
        return name

    def _is_current(self, seen: Known, query: Query, name: str) -> bool:
        same_place = (seen.source, seen.page, seen.name) == (query.source, query.page, name)
        return same_place and seen.stamp == self._matcher.stamp(query.source) and not seen.missing

    def _follow(self, edit: Edit, seen: Known, query: Query, name: str) -> None:
        # Somebody may have reviewed the photo while the files were being compared.
        if record := edit.folder.by_id(seen.id):
            now = self._matcher.stamp(query.source)
            facts = {"stamp": now, "sha256": self._matcher.digest(query.source), "missing": False}
            edit.save(_renamed(edit, record, name).changed(**_whereabouts(query), **facts))

    def _leave_behind(self, edit: Edit) -> None:
        """Records without a photo are kept. If another photo has their name, they make way."""
        replaced = DiskList[Result]()
        for seen in self._matcher.lost.values():
            record = edit.folder.by_id(seen.id)
            if record is None:
                continue
            if self._taken.add(fold(record.name)):
                if not record.missing:
                    edit.save(record.changed(missing=True))
            elif record.reviewed or record.marks:
                name = self._claim(record.name, record.id)
                edit.save(_renamed(edit, record, name).changed(missing=True))
                self.notices.append(
                    f"{record.name} is no longer the photo that was reviewed, so it counts as new. "
                    f"The review is kept as {name}, and returns if that photo does."
                )
            else:
                replaced.append(record)
        edit.retire(replaced)


def _page_key(photo: Query | Known) -> str:
    return f"{photo.source}:{photo.page}"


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
