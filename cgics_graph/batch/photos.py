"""Finding the photos of a job, and opening a record's photo."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cgics_graph.batch.records import ARCHIVE, JOB_FILE, JOURNAL, OURS, Result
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


def find_photos(places: Sequence[Path]) -> list[Query]:
    """Each named file, and the photos in each named folder and below it, once each."""
    found: dict[str, Query] = {}
    for place in places:
        if not os.path.lexists(place):
            raise InputError(f"There is no file or folder {place}.")
        root = absolute(place)
        if not os.path.isdir(place):  # noqa: PTH112
            found.setdefault(root, Query(str(place), place.name, root))
            continue
        typed = "" if place == Path() else str(place)
        for name in _walk(place, set()):
            # Joined as text: making two Paths for each of many thousands of photos takes most of a second.
            native = name.replace("/", os.sep)
            query = Query(os.path.join(typed, native), name, os.path.join(root, native))  # noqa: PTH118
            found.setdefault(query.source, query)
    return list(found.values())


def _walk(folder: Path, seen: set[str]) -> Iterator[str]:
    """Skips hidden files, other file types and earlier results. Follows each linked folder once."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    names = {entry.name for entry in entries}
    holds_results = JOB_FILE in names and not names.isdisjoint({".lock", JOURNAL})
    passed_over = {*_CLUTTER, *OURS, ARCHIVE} if holds_results else set(_CLUTTER)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in passed_over:
            continue
        if _is_folder(entry):
            yield from (f"{entry.name}/{name}" for name in _walk(folder / entry.name, seen))
        elif suffix_of(entry.name) in SUFFIXES:
            yield entry.name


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
