"""Which file is which record's photo."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self, TypeVar

from PIL import Image

from cgics_graph.batch.changes import file_digest
from cgics_graph.batch.photos import Query, suffix_of
from cgics_graph.batch.records import Result, stamp
from cgics_graph.batch.spilling import DiskDict, DiskList, DiskSet, temporary_database
from cgics_graph.errors import InputError
from cgics_graph.io.files import allowed
from cgics_graph.io.images import Bands, load_photo, page_count

T = TypeVar("T")
_QUICK_TO_COUNT = 500  # files; opening more than these would keep a person waiting
_NEVER_PAGED = (".jpg", ".jpeg", ".jfif", ".bmp", ".ppm", ".pgm")
_CANDIDATES_SCHEMA = """
CREATE TABLE candidates (key, reviewed, present, id);
CREATE INDEX by_key ON candidates (key, reviewed, present);
"""


class Known(NamedTuple):
    """What recognises a record's photo. It is far quicker to store and to read than the whole record."""

    id: str
    name: str
    source: str
    page: int | None
    pages: int
    state: str
    reviewed: bool
    missing: bool
    stamp: list[int]
    sha256: str | None
    pixels_sha256: str | None

    @classmethod
    def of(cls, record: Result) -> Self:
        return cls(*[getattr(record, name) for name in cls._fields])


class Matcher:
    """Pairs files with records. It only reads, and may take long, so it works without the folder's lock."""

    def __init__(self, stored: Iterable[Result], bands: Bands | None, count_all_pages: bool) -> None:
        self.failed = DiskList[Known]()
        self.lost = DiskDict[Known]()
        """The records whose photo has not been found so far, by id."""
        self.found = DiskList[tuple[Known, Query]]()
        self.stamp = _once_a_file(stamp)
        self.digest = _once_a_file(_digest_if_readable)
        self._bands = bands
        self._count_all_pages = count_all_pages
        self._at_source = DiskDict[Known]()
        self._paged_sizes = DiskSet()
        for record in map(Known.of, stored):
            if record.state == "error":
                self.failed.append(record)
                continue
            self.lost[record.id] = record
            if suffix_of(record.source) not in _NEVER_PAGED:
                self._at_source[record.source] = record
            if record.pages > 1 and record.stamp:
                self._paged_sizes.add(_size_in(record.stamp))

    def with_pages(self, queries: Iterator[Query]) -> DiskList[Query]:
        """A query for each page of each file."""
        paged = DiskList[Query]()
        first = list(islice(queries, _QUICK_TO_COUNT + 1))
        counts_all = self._count_all_pages or len(first) <= _QUICK_TO_COUNT
        for query in chain(first, queries):
            count = self._pages(query.source, counts_all)
            if count == 1:
                paged.append(query)
                continue
            place = PurePosixPath(query.name)
            for page in range(1, count + 1):
                name = place.with_stem(f"{place.stem}.page-{page:0{len(str(count))}}")
                paged.append(query._replace(name=str(name), page=page, pages=count))
        return paged

    def match(self, queries: DiskList[Query]) -> DiskList[Query]:
        """Give the queries their records, the surest pairs first. Returns those that have none."""
        left = self._pair(queries, lambda record: record.source, lambda query: query.source, self._same_file)
        left = self._pair(left, lambda record: record.name, lambda query: query.name, self._same_file)
        sizes = DiskSet(_size_in(record.stamp) for record in self.lost.values())

        def content(query: Query) -> str | None:
            could_match = _size_in(self.stamp(query.source)) in sizes
            return self.digest(query.source) if could_match else None

        # Among identical photos, each keeps the record with its own file name.
        left = self._pair(
            left,
            lambda record: (record.sha256, _file_name(record.source)),
            lambda query: (content(query), _file_name(query.source)),
            self._same_file,
        )
        left = self._pair(left, lambda record: record.sha256, content, self._same_file)
        return self._pair(left, lambda record: record.name, lambda query: query.name, self._same_pixels)

    def _pair(
        self,
        queries: DiskList[Query],
        of_record: Callable[[Known], object],
        of_query: Callable[[Query], object],
        fits: Callable[[Known, Query], bool],
    ) -> DiskList[Query]:
        if not self.lost or not queries:
            return queries
        candidates = _Candidates(self.lost.values(), of_record)
        left = DiskList[Query]()
        for query in queries:
            for row, record_id in candidates.under(of_query(query), query.page):
                record = self.lost[record_id]
                if fits(record, query):
                    candidates.remove(row)
                    del self.lost[record_id]
                    self.found.append((record, query))
                    break
            else:
                left.append(query)
        return left

    def _same_file(self, record: Known, query: Query) -> bool:
        if record.stamp and record.stamp == self.stamp(query.source) and record.source == query.source:
            return True
        return record.sha256 is not None and record.sha256 == self.digest(query.source)

    def _same_pixels(self, record: Known, query: Query) -> bool:
        """Whether a reviewed photo was only saved again, as when its keywords are edited."""
        if not record.reviewed:
            return False
        with suppress(InputError):
            return load_photo(query.source, "photo", self._bands, query.page).key == record.pixels_sha256
        return False

    def _pages(self, source: str, counts_all: bool) -> int:
        if suffix_of(source) in _NEVER_PAGED:
            return 1
        known = self._at_source.get(source)
        if known and known.pixels_sha256 and known.stamp == self.stamp(source):  # format 1 did not count pages
            return known.pages
        may_be_known = self._paged_sizes and _size_in(self.stamp(source)) in self._paged_sizes
        if (counts_all or may_be_known) and not _has_one_frame(Path(source)):
            with suppress(InputError):  # the job reports a file that cannot be read
                return page_count(Path(source), self._bands)
        return 1


class _Candidates:
    """The ids of records, each under its page and a key."""

    def __init__(self, records: Iterable[Known], key_of: Callable[[Known], object]) -> None:
        self._db = temporary_database(self, _CANDIDATES_SCHEMA)
        rows = ((_as_text(key_of(each), each.page), each.reviewed, not each.missing, each.id) for each in records)
        self._db.executemany("INSERT INTO candidates VALUES (?, ?, ?, ?)", rows)

    def under(self, key: object, page: int | None) -> Iterator[tuple[int, str]]:
        """Each one's row and id. A person's work goes before a prediction."""
        query = "SELECT rowid, id FROM candidates WHERE key = ? ORDER BY reviewed DESC, present DESC, rowid DESC"
        return self._db.execute(query, [_as_text(key, page)])

    def remove(self, row: int) -> None:
        self._db.execute("DELETE FROM candidates WHERE rowid = ?", [row])


def _as_text(key: object, page: int | None) -> str:
    return ascii((key, page or 1))


def _file_name(source: str) -> str:
    return source.rpartition(os.sep)[2]


def _size_in(file_stamp: list[int]) -> str:
    """As a key. Files that cannot be read share one."""
    return str(file_stamp[:1])


def _once_a_file(look: Callable[[str], T]) -> Callable[[str], T]:
    """A record must get the stamp and digest that it was matched by, even if its file changes during the scan."""
    seen = DiskDict[T]()

    def remembered(source: str) -> T:
        try:
            return seen[source]
        except KeyError:
            answer = look(source)
            seen[source] = answer
            return answer

    return remembered


def _has_one_frame(path: Path) -> bool:
    """From the header, since `page_count` reads the whole file. False if the header does not tell."""
    with suppress(Exception):  # a damaged header can raise anything, and `page_count` then decides
        if allowed(path) and path.is_file():
            with Image.open(path, formats=("PNG", "TIFF", "WEBP", "GIF")) as image:
                return not getattr(image, "is_animated", False)
    return False


def _digest_if_readable(source: str) -> str | None:
    with suppress(InputError):
        return file_digest(Path(source))
    return None
