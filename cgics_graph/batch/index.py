"""A searchable copy of `results.jsonl`.

It is a temporary SQLite database of this process, which spills to disk, so memory does not grow with the folder.
The journal is the only truth: a photo's last line there is its record.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from cgics_graph.batch.changes import CHUNK_BYTES
from cgics_graph.batch.records import Result, short_digest, version_of
from cgics_graph.batch.spilling import BATCH
from cgics_graph.errors import InputError, unknown
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.files import end_last_line, parse_line

STATES = ("pending", "error", "predicted", "accepted", "corrected", "rejected", "missing")
_VIEWS = {
    "all": "state != 'missing'",
    "unreviewed": "state IN ('predicted', 'error', 'pending')",
    "stale": "state = 'predicted' AND guidance IS NOT :guidance",
    "marked": "marks != ''",
    **{state: f"state = '{state}'" for state in STATES},
}
_IS_PREDICTION = "state NOT IN ('error', 'missing') AND guidance NOT NULL AND NOT reference"
_ORDERS = {"certainty": "turn, score, name", "name": "name"}
_TURNS = {"error": 0, "predicted": 1, "pending": 2}  # reviewed photos come after these
_CACHE_KIB = 512  # the system caches the file too, so more gains little
_SCHEMA = f"""
PRAGMA cache_size = -{_CACHE_KIB};
CREATE TABLE records (
    name TEXT PRIMARY KEY, folded, id, state, turn, score, guidance, release, marks, reference, reviewed_iou, line
);
CREATE INDEX by_id ON records (id);
CREATE INDEX by_certainty ON records (turn, score, name, state, guidance);
"""
_REPLACE = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Index:
    """Not thread-safe: its folder's lock guards it."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._version: list[int] = []
        self._read = _Progress()

    def refresh(self, only_grew: bool = False) -> None:
        """Catch up with the journal. `only_grew` spares the check that what was read before is still there."""
        if version_of(self._journal) == self._version:
            return
        end_last_line(self._journal)
        if not self._journal.exists():
            self._journal.touch()
        try:
            with self._journal.open("rb") as file, self._db:
                if not only_grew and not self._read.still_begins(file):
                    self._db.execute("DELETE FROM records WHERE state != 'pending'")
                    self._read = _Progress()
                file.seek(self._read.size)
                self._db.executemany(_REPLACE, self._new_rows(file))
        except BaseException:
            self._read = _Progress(size=-1)  # the insertions were rolled back, so the next refresh starts over
            raise
        self._version = version_of(self._journal)

    def set_pending(self, photos: Iterable[Mapping[str, Any]]) -> None:
        """The photos that have no line yet, each as the fields of its record. Making the records would be slow."""
        columns = "name, folded, line, state, turn, score, marks"
        query = f"INSERT OR IGNORE INTO records ({columns}) VALUES (?, ?, ?, 'pending', {_TURNS['pending']}, 0, '')"
        lines = ((photo["name"], json.dumps({**photo, "status": "pending", "guidance": None})) for photo in photos)
        with self._db:
            self._db.execute("DELETE FROM records WHERE state = 'pending'")
            self._db.executemany(query, ((name, fold(name), line) for name, line in lines))

    def find(self, column: str, value: str) -> Result | None:
        plain = value.encode(errors="replace").decode()
        row = self._db.execute(f"SELECT line FROM records WHERE {column} = ?", [plain]).fetchone()
        return row and self._parse(row[0])

    def page(self, show: str, order: str, search: str, guidance: str, offset: int, limit: int) -> list[Result]:
        if order not in _ORDERS:
            raise InputError(unknown("order", order, _ORDERS))
        query = f"SELECT line FROM records WHERE {_where(show, search)} ORDER BY {_ORDERS[order]} LIMIT :n OFFSET :at"
        rows = self._db.execute(query, {"guidance": guidance, "search": fold(search), "n": limit, "at": offset})
        return [self._parse(line) for (line,) in rows]

    def count(self, show: str, search: str, guidance: str) -> int:
        query = f"SELECT count(*) FROM records WHERE {_where(show, search)}"
        return int(self._db.execute(query, {"guidance": guidance, "search": fold(search)}).fetchone()[0])

    def count_above(self, score: float) -> int:
        query = "SELECT count(*) FROM records WHERE state = 'predicted' AND guidance NOT NULL AND score >= ?"
        return int(self._db.execute(query, [score]).fetchone()[0])

    def reviewed_ious(self) -> list[tuple[float, float]]:
        query = f"SELECT score, reviewed_iou FROM records WHERE {_IS_PREDICTION} AND reviewed_iou NOT NULL"
        return self._db.execute(query).fetchall()

    def prediction_scores(self) -> Iterator[float]:
        return (score for (score,) in self._db.execute(f"SELECT score FROM records WHERE {_IS_PREDICTION}"))

    def changes(self) -> int:
        return self._db.total_changes

    def releases(self) -> dict[str, int]:
        """How many unreviewed predictions each release made."""
        query = "SELECT release, count(*) FROM records WHERE state = 'predicted' AND release NOT NULL GROUP BY release"
        return dict(self._db.execute(query))

    def after(self, name: str) -> list[Result]:
        """The next few stored records, by name."""
        query = "SELECT line FROM records WHERE name > ? AND state != 'pending' ORDER BY name LIMIT ?"
        return [self._parse(line) for (line,) in self._db.execute(query, [name, BATCH])]

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Each stored record's name and line, by name."""
        return self._db.execute("SELECT name, line FROM records WHERE state != 'pending' ORDER BY name")

    def _new_rows(self, file: BinaryIO) -> Iterator[tuple[object, ...]]:
        for line in file:
            self._read.add(line)
            if line.strip():
                yield _row(self._parse(line), line)

    def _parse(self, line: bytes) -> Result:
        try:
            record = Result.model_validate_json(line)
        except ValidationError:  # the slower way reads file names that are not Unicode, and words the error
            record = parse_line(line, Result, self._journal, self._read.lines)
        if not record.id and record.status != "pending":  # a line of format 1
            record.id = short_digest(record.name, record.sha256)
        return record


class _Progress:
    """How much of the journal has been read."""

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.lines = 0
        self._checksum = 0

    def add(self, line: bytes) -> None:
        self.size += len(line)
        self.lines += 1
        self._checksum = zlib.crc32(line, self._checksum)

    def still_begins(self, file: BinaryIO) -> bool:
        """Whether the file starts with what has been read: then others have only added lines."""
        checksum = 0
        left = self.size
        while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
            checksum = zlib.crc32(chunk, checksum)
            left -= len(chunk)
        return left == 0 and checksum == self._checksum


def _row(record: Result, line: bytes) -> tuple[object, ...]:
    state = record.state
    order = (state, _TURNS.get(state, len(_TURNS)), record.score)
    making = (record.guidance, record.release, record.marks, record.reference, record.reviewed_iou)
    return (record.name, fold(record.name), record.id, *order, *making, line)


def _where(show: str, search: str) -> str:
    if show not in _VIEWS:
        raise InputError(unknown("view", show, _VIEWS))
    return f"{_VIEWS[show]} AND instr(folded, :search)" if search.strip() else _VIEWS[show]
