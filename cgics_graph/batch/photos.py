"""Finding the photos of a job."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cgics_graph.errors import InputError
from cgics_graph.io.images import SUFFIXES

JOB_FILE = "job.json"
# What a job writes into its folder.
OURS = ("masks", "overlays", "traces", "instances", "export", "results.jsonl", "review.html", "fitted.json")
ARCHIVE = "previous"
_CLUTTER = ("__MACOSX", "@eaDir")


@dataclass(frozen=True)
class Query:
    path: Path
    name: str
    """Its place under the folder that it was found in. Output files are named after it."""
    source: str
    """Its absolute path."""


def find_photos(places: Sequence[Path]) -> list[Query]:
    """Each named file, and the photos in each named folder and below it, once each."""
    found: dict[str, Query] = {}
    for place in places:
        if not place.exists():
            raise InputError(f"There is no file or folder {place}.")
        root = place.resolve() if place.is_dir() else place.parent.resolve()
        for name in _walk(place, set()) if place.is_dir() else [place.name]:
            source = str(root / name)
            found.setdefault(source, Query(place / name if place.is_dir() else place, name, source))
    if not found:
        raise InputError(f"There are no photos in {', '.join(map(str, places))}.")
    return list(found.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[str]:
    """Skips hidden files, other file types and earlier results. Follows each linked folder once."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    results = {JOB_FILE, ".lock"} <= {entry.name for entry in entries} or (
        (folder / JOB_FILE).exists() and (folder / "results.jsonl").exists()
    )
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _CLUTTER or (results and entry.name in (*OURS, ARCHIVE)):
            continue
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _walk(folder / entry.name, seen))
        elif Path(entry.name).suffix.lower() in SUFFIXES:
            yield entry.name
