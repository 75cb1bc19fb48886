"""Dividing the photos into a training and a validation set."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from cgics_graph.batch.changes import Change
from cgics_graph.batch.records import SPLIT, Result, short_digest
from cgics_graph.io.files import read_model

Side = Literal["train", "val"]


class Split(BaseModel):
    """`split.json`. It lies outside `export/`, which users delete to start afresh."""

    val: float
    seed: int
    sides: dict[str, Side] = {}


def _content(record: Result) -> str:
    """Copies of a photo, and the pages of a file, stay together: validating on one would flatter the model."""
    return record.sha256 or record.id


def split(change: Change, records: Sequence[Result], val: float, seed: int) -> dict[str, Side]:
    """Each record's side, by its id. A photo never changes sides; new ones bring the share back to `val`."""
    path = change.root / SPLIT
    stored = read_model(path, Split) if path.exists() else None
    sides = dict(stored.sides) if stored and (stored.val, stored.seed) == (val, seed) else {}

    # A photo that was saved again has other content, but the same record.
    for record in records:
        if record.id in sides:
            sides.setdefault(_content(record), sides[record.id])
    contents = {_content(record) for record in records}
    wanted = round(val * len(contents))
    if len(contents) > 1:  # trainers refuse an empty side
        wanted = min(max(wanted, 1), len(contents) - 1)
    lacking = wanted - sum(sides.get(content) == "val" for content in contents)
    new = sorted(contents - sides.keys(), key=lambda content: short_digest(seed, content))
    for position, content in enumerate(new):
        sides[content] = "val" if position < lacking else "train"

    by_id = {record.id: sides[_content(record)] for record in records}
    updated = Split(val=val, seed=seed, sides=sides | by_id)
    if updated != stored:
        change.put(SPLIT, updated.model_dump_json(), durable=True)
    return by_id
