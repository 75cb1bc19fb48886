"""Which file is which record's photo."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from PIL import Image

from cgics_graph.batch.changes import file_digest
from cgics_graph.batch.photos import Query, suffix_of
from cgics_graph.batch.records import Result, stamp
from cgics_graph.errors import InputError
from cgics_graph.io.files import allowed
from cgics_graph.io.images import Bands, load_photo, page_count

_QUICK_TO_COUNT = 500  # files; opening more than these would keep a person waiting
_NEVER_PAGED = (".jpg", ".jpeg", ".jfif", ".bmp", ".ppm", ".pgm")


class Known(NamedTuple):
    """What recognises a record's photo. It takes a tenth of the record's memory, and all are needed at once."""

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
        return cls(*(getattr(record, name) for name in cls._fields))


class Matcher:
    """Pairs files with records. It only reads, and may take long, so it works without the folder's lock."""

    def __init__(self, stored: Iterable[Result], bands: Bands | None, count_all_pages: bool) -> None:
        records = list(map(Known.of, stored))
        self.failed = [record for record in records if record.state == "error"]
        self.lost = {record.id: record for record in records if record.state != "error"}
        """The records whose photo has not been found so far."""
        self.found: list[tuple[Known, Query]] = []
        self.stamp = cache(stamp)
        self.digest = cache(_digest_if_readable)
        self._bands = bands
        self._count_all_pages = count_all_pages
        self._at_source = {record.source: record for record in self.lost.values()}
        self._paged_sizes = {record.stamp[0] for record in self.lost.values() if record.pages > 1 and record.stamp}

    def with_pages(self, queries: Sequence[Query]) -> list[Query]:
        """A query for each page of each file."""
        paged = []
        counts_all = self._count_all_pages or len(queries) <= _QUICK_TO_COUNT
        for query in queries:
            count = self._pages(query.source, counts_all)
            if count == 1:
                paged.append(query)
                continue
            place = PurePosixPath(query.name)
            for page in range(1, count + 1):
                name = place.with_stem(f"{place.stem}.page-{page:0{len(str(count))}}")
                paged.append(query._replace(name=str(name), page=page, pages=count))
        return paged

    def match(self, queries: Sequence[Query]) -> list[Query]:
        """Give the queries their records, the surest pairs first. Returns those that have none."""
        left = self._pair(queries, lambda record: record.source, lambda query: query.source, self._same_file)
        left = self._pair(left, lambda record: record.name, lambda query: query.name, self._same_file)
        sizes = {tuple(record.stamp[:1]) for record in self.lost.values()}

        def content(query: Query) -> str | None:
            could_match = tuple(self.stamp(query.source)[:1]) in sizes
            return self.digest(query.source) if could_match else None

        # Among identical photos, each keeps the record with its own file name.
        left = self._pair(
            left,
            lambda record: (record.sha256, Path(record.source).name),
            lambda query: (content(query), Path(query.source).name),
            self._same_file,
        )
        left = self._pair(left, lambda record: record.sha256, content, self._same_file)
        return self._pair(left, lambda record: record.name, lambda query: query.name, self._same_pixels)

    def _pair(
        self,
        queries: Sequence[Query],
        of_record: Callable[[Known], Hashable],
        of_query: Callable[[Query], Hashable],
        fits: Callable[[Known, Query], bool],
    ) -> list[Query]:
        if not self.lost or not queries:
            return list(queries)
        candidates = defaultdict(list)
        # The last is tried first, so a person's work goes before a prediction.
        for record in sorted(self.lost.values(), key=lambda record: (record.reviewed, not record.missing)):
            candidates[of_record(record), record.page or 1].append(record)
        left: list[Query] = []
        for query in queries:
            same_key = candidates.get((of_query(query), query.page or 1), [])
            match = next((each for each in reversed(same_key) if each.id in self.lost and fits(each, query)), None)
            if match is None:
                left.append(query)
            else:
                self.found.append((self.lost.pop(match.id), query))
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
        may_be_known = self._paged_sizes and not self._paged_sizes.isdisjoint(self.stamp(source)[:1])
        if (counts_all or may_be_known) and not _has_one_frame(Path(source)):
            with suppress(InputError):  # the job reports a file that cannot be read
                return page_count(Path(source), self._bands)
        return 1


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
