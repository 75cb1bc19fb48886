"""Finding the photos of a job, and opening a record's photo."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cgics_graph.batch.records import ARCHIVE, JOB_FILE, JOURNAL, OURS, Result
from cgics_graph.batch.spilling import DiskSet, sorted_by_key
from cgics_graph.errors import InputError
from cgics_graph.io.images import SUFFIXES, Bands, Photo, load_photo, upright_rgb

_CLUTTER = ("__MACOSX", "@eaDir")


class Query(NamedTuple):
    path: str
    """As the user gave it."""
    name: str
    """Its place under the folder that it was found in. Output files are named after it."""
    source: str
    """Its absolute path."""
    page: int | None = None
    pages: int = 1


def absolute(place: Path) -> str:
    """A folder's real path. A photo that is a link keeps the link's name."""
    if os.path.isdir(place):  # noqa: PTH112 (Path.is_dir raises on long names)
        return os.path.realpath(place)
    return str(Path(os.path.realpath(place.parent), place.name))


def find_photos(places: Sequence[Path]) -> Iterator[Query]:
    """Each named file, and the photos in each named folder and below it, once each."""
    for place in places:
        if not os.path.lexists(place):
            raise InputError(f"There is no file or folder {place}.")
    found = (query for place in places for query in _photos_at(place))
    if len(places) == 1:  # only places that overlap give a photo twice
        return found
    sources = DiskSet()
    return (query for query in found if sources.add(query.source))


def _photos_at(place: Path) -> Iterator[Query]:
    root = absolute(place)
    if not os.path.isdir(place):  # noqa: PTH112
        yield Query(str(place), place.name, root)
        return
    # Joined as text: making two Paths for each of many thousands of photos takes most of a second.
    typed_start = "" if place == Path() else os.path.join(place, "")  # noqa: PTH118
    root_start = os.path.join(root, "")  # noqa: PTH118
    for name in _walk(place, DiskSet()):
        native = name.replace("/", os.sep)
        yield Query(typed_start + native, name, root_start + native)


def _walk(folder: Path, seen: DiskSet) -> Iterator[str]:
    """The photos' names, in order. Follows each linked folder once."""
    if not seen.add(os.path.realpath(folder)):
        return
    for name, is_folder in sorted_by_key(_entries(folder)):
        if is_folder:
            yield from (f"{name}/{below}" for below in _walk(folder / name, seen))
        else:
            yield name


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is a folder's. Skips hidden files, other file types and earlier results."""
    passed_over = {*_CLUTTER, *OURS, ARCHIVE} if _holds_results(folder) else set(_CLUTTER)
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in passed_over:
                    continue
                is_folder = _is_folder(entry)
                if is_folder or suffix_of(entry.name) in SUFFIXES:
                    yield entry.name, is_folder
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error


def _holds_results(folder: Path) -> bool:
    return os.path.lexists(folder / JOB_FILE) and any(os.path.lexists(folder / name) for name in (".lock", JOURNAL))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads back to itself
        return False


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (called for every file, and far faster than a Path)


def open_photo(record: Result, bands: Bands | None = None) -> Photo:
    return load_photo(record.source, "photo", bands, record.page)


def open_full(record: Result, bands: Bands | None = None) -> Image.Image:
    """Upright RGB, at full size."""
    return upright_rgb(record.source, "photo", bands, record.page)[0]
