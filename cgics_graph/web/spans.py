"""Masks as the page holds them: for each row of pixels, the columns where the mask starts and stops."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from cgics_graph.errors import InputError
from cgics_graph.masks import Region


class Spans(BaseModel):
    top: NonNegativeInt
    rows: list[list[NonNegativeInt]] = Field(min_length=1)
    """From `top` down: start, stop, start, stop and so on, ascending. A stop is exclusive."""

    @classmethod
    def of(cls, region: Region) -> Self:
        left, top, _, bottom = region.box
        rows, columns = np.nonzero(np.diff(np.pad(region.crop, ((0, 0), (1, 1)))))
        edges = (columns + left).tolist()
        firsts = np.searchsorted(rows, np.arange(bottom - top + 1)).tolist()
        return cls.model_construct(top=top, rows=[edges[first:last] for first, last in pairwise(firsts)])

    def region(self, size_hw: tuple[int, int]) -> Region:
        filled = [row for row in self.rows if row]
        if not filled or any(len(row) % 2 or row != sorted(set(row)) for row in filled):
            raise InputError("An object's rows must hold ascending pairs of columns.")
        left = min(row[0] for row in filled)
        right = max(row[-1] for row in filled)
        if self.top + len(self.rows) > size_hw[0] or right > size_hw[1]:
            raise InputError(f"An object reaches outside the photo, which is {size_hw[1]} x {size_hw[0]}.")

        crop = np.zeros((len(self.rows), right - left), bool)
        for line, row in zip(crop, self.rows, strict=True):
            for start, stop in zip(row[::2], row[1::2], strict=True):
                line[start - left : stop - left] = True
        return Region.of(crop).moved(left, self.top, size_hw)
