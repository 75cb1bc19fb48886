"""Closer looks: at a reference's target, and at a small find in the query."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from cgics_graph.io.drawing import faded
from cgics_graph.io.images import Photo
from cgics_graph.masks import Mask, Pixels, box_of, window_of
from cgics_graph.segmenters.lite.proposals import SIDE

SMALL = 0.45  # a window of at most this share of the query is worth a look of its own
# Shares of the reference between which close-ups fade in. Cut out, a speck is only a dot, like every other dot.
SPECK = (0.002, 0.006)
ZOOM = 4  # at most


class View(NamedTuple):
    pixels: Pixels
    mask: Mask
    cells: int
    weight: float
    """Against the whole reference's 1."""


def reference_views(pixels: Pixels, mask: Mask) -> Iterator[View]:
    """The target alone, mirrored and upside down: what it looks like whatever its size, setting and pose."""
    worth = float(np.interp(np.count_nonzero(mask) / mask.size, SPECK, (0, 1)))
    if not worth:
        return
    box = box_of(mask)
    for axis, margin, cells, weight in ((1, 1.6, 20, 0.3), (0, 1.8, 14, 0.4)):
        window = window_of(box, mask.shape, margin, min_side=48)
        alone = faded(pixels[window], mask[window])
        yield View(np.flip(alone, axis), np.flip(mask[window], axis), cells, weight * worth)


@dataclass(frozen=True)
class Zoom:
    """A window on the query's maps."""

    CELLS = 24
    rows: slice
    columns: slice

    @classmethod
    def around(cls, found: Mask) -> "Zoom | None":
        window = window_of(box_of(found), found.shape, 1.6, min_side=SIDE // ZOOM)
        return cls(*window) if found[window].size <= SMALL * found.size else None

    def photo(self, query: Photo) -> Photo:
        image = Image.fromarray(query.pixels)
        x, y = image.width / SIDE, image.height / SIDE
        box = (self.columns.start * x, self.rows.start * y, self.columns.stop * x, self.rows.stop * y)
        width, height = box[2] - box[0], box[3] - box[1]
        size_wh = [math.ceil(ZOOM * SIDE * side / max(width, height)) for side in (width, height)]
        return Photo.of(np.asarray(image.resize(size_wh, Image.Resampling.BICUBIC, box)))

    def enlarged(self, whole: np.ndarray) -> np.ndarray:
        return cv2.resize(whole[self.rows, self.columns], (SIDE, SIDE))

    def cuts(self, mask: Mask) -> bool:
        """Whether a mask of the close-up runs into a side that is not also a side of the query."""
        sides = (
            (mask[0], self.rows.start > 0),
            (mask[-1], self.rows.stop < SIDE),
            (mask[:, 0], self.columns.start > 0),
            (mask[:, -1], self.columns.stop < SIDE),
        )
        return any(is_inner and side.any() for side, is_inner in sides)

    def put_back(self, logits: np.ndarray) -> np.ndarray:
        whole = np.full((ZOOM * SIDE,) * 2, -32, np.float32)
        part = whole[tuple(slice(ZOOM * span.start, ZOOM * span.stop) for span in (self.rows, self.columns))]
        part[:] = cv2.resize(logits, part.shape[::-1])
        return whole
