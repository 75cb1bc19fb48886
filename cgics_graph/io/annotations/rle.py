"""COCO's run-length masks, to regions. Only the columns that an object spans are ever drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cgics_graph.io.regions import placed
from cgics_graph.masks import Region


def region_of_rle(rle: Mapping[str, Any]) -> Region:
    """pycocotools fills the rest of the mask with stale memory when the runs fall short, so it is not used here."""
    height, width = rle["size"]
    runs: Sequence[int] = rle["counts"] if isinstance(rle["counts"], list) else _unpacked(rle["counts"])
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError("the run lengths of a mask do not add up to its size")

    # Runs go down the columns, and alternate from background. Cut them to the columns that hold the object.
    ends = np.cumsum([0, *runs])
    last_end = ends[len(runs) - len(runs) % 2]
    left = int(runs[0] // height)
    right = max(left, int(-(-last_end // height)))
    kept = np.diff(ends.clip(left * height, right * height))
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, kept).reshape(right - left, height)
    return placed(columns.T, left, 0, (height, width))


def _unpacked(packed: str | bytes) -> list[int]:
    """COCO's text form: signed numbers, five bits a letter; from the fourth on, relative to two back."""
    runs: list[int] = []
    value = shift = 0
    for letter in packed.encode() if isinstance(packed, str) else packed:
        bits = letter - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            runs.append(value - (bool(bits & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
