"""A folder's size costs disk, and no memory."""

import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from cgics_graph.batch import reviewing
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.photos import find_photos
from cgics_graph.batch.records import JOURNAL, Result, digest, stamp
from cgics_graph.batch.review import write_review
from cgics_graph.io.files import json_line
from tests.folders import lines

FEW = 600  # enough to fill every buffer
MANY = 2000
BYTES_A_PHOTO = 30  # less than the shortest name takes


def new_photos(root, count):
    (root / "photos").mkdir(parents=True)
    for number in range(count):
        (root / "photos" / f"{number:05}.jpg").write_text(f"{number:05}")
    return ResultFolder(root / "out", create=True)


def results(root, count):
    """The first photo is accepted, and the others are predictions."""
    folder = new_photos(root, count)
    with (folder.path / JOURNAL).open("wb") as journal:
        for number, photo in enumerate(sorted((root / "photos").resolve().iterdir())):
            facts = {"source": str(photo), "stamp": stamp(photo), "sha256": digest(photo.read_bytes())}
            record = Result(id=photo.stem, name=photo.name, query=str(photo), status="ok", **facts)
            journal.write(json_line(record.changed(verdict="predicted" if number else "accepted")))
    return folder


def scan(folder):
    follow(folder, [folder.path.with_name("photos")])


def move_and_scan(folder):
    moved = folder.path.with_name("photos").rename(folder.path.with_name("moved"))
    follow(folder, [moved])


def accept_all(folder):
    reviewing.accept_above(folder, 0)


def peak_bytes(action, folder):
    ResultFolder(folder.path).count()  # pydantic keeps a bounded cache of the strings it reads, which this fills
    tracemalloc.start()
    try:
        action(folder)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("make", "action", "state"),
    [
        (new_photos, scan, "pending"),
        (results, scan, "all"),
        (results, move_and_scan, "all"),
        (results, accept_all, "accepted"),
        (results, ResultFolder.tidy, "all"),
        (results, reviewing.accuracy, "all"),
        (results, write_review, "all"),
    ],
)
def test_memory_does_not_grow_with_the_folder(make, action, state, monkeypatch):
    # Paths intern their parts, and the interpreter's table of those is allocated anew at unforeseeable moments.
    monkeypatch.setattr(sys, "intern", str)
    small = make(Path("small"), FEW)
    large = make(Path("large"), MANY)
    small_peak = peak_bytes(action, small)
    large_peak = peak_bytes(action, large)
    assert (large_peak - small_peak) / (MANY - FEW) < BYTES_A_PHOTO
    assert large.count(state) == MANY


def test_many_verdicts_are_added_to_the_journal_and_seen_by_others():
    folder = results(Path(), FEW)
    other = ResultFolder(folder.path)
    assert other.count("accepted") == 1
    before = lines()
    assert reviewing.accept_above(folder, 0) == FEW - 1
    assert lines()[:FEW] == before
    assert other.count("accepted") == FEW
    folder.tidy()
    assert [line["name"] for line in lines()] == [line["name"] for line in before]


def test_many_records_can_begin_a_journal():
    folder = new_photos(Path(), FEW)
    scan(folder)
    with folder.editing() as edit:
        for record in folder.page("pending", limit=-1):
            edit.save(record.changed(status="error"))
    assert len(lines()) == FEW


def test_many_photos_are_found_in_order_and_once_each():
    new_photos(Path(), FEW)
    odd_names = ["Z.jpg", "é.jpg", os.fsdecode(b"\xff.jpg"), "\U0001f415.jpg"]
    for name in odd_names:
        Path("photos", name).touch()
    found = [query.name for query in find_photos([Path("photos"), Path("photos/Z.jpg")])]
    assert found == sorted(path.name for path in Path("photos").iterdir())
