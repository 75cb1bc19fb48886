"""Masks and their geometry."""

import base64
import math
import zlib
from collections.abc import Iterable
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
Logits = NDArray[Any]
"""A map of any resolution that spans the whole photo: above zero, or True, on the target."""
Box = tuple[float, float, float, float]
"""x0, y0, x1, y1, as fractions of the photo's width and height."""
Point = tuple[float, float]
"""x, y, likewise as fractions."""


class Region(BaseModel):
    """A mask that stores only its bounding box's pixels, compressed."""

    model_config = ConfigDict(frozen=True)

    size_hw: tuple[int, int]
    box: tuple[int, int, int, int]
    """xyxy in pixels; x1 and y1 are exclusive."""
    bits: str = Field(repr=False)

    @classmethod
    def of(cls, logits: Logits, size_hw: tuple[int, int] | None = None, **fields: Any) -> Self:
        """Where `logits`, resized to `size_hw`, are positive. Only the part that matters is resized."""
        size_hw = size_hw or logits.shape
        crop, left, top = (logits, 0, 0) if size_hw == logits.shape else _resized_part(logits, size_hw)
        crop = crop if crop.dtype == bool else crop > 0
        x0, y0, x1, y1 = bounds(crop)
        bits = base64.b64encode(zlib.compress(np.packbits(crop[y0:y1, x0:x1]).tobytes(), 1)).decode()
        box = (left + x0, top + y0, left + x1, top + y1) if x1 else (0, 0, 0, 0)
        return cls(size_hw=size_hw, box=box, bits=bits, **fields)

    def moved(self, left: int, top: int, size_hw: tuple[int, ...]) -> Self:
        """A region of a crop, as a region of the whole frame."""
        x0, y0, x1, y1 = self.box
        return self.model_copy(update={"box": (x0 + left, y0 + top, x1 + left, y1 + top), "size_hw": size_hw})

    @property
    def empty(self) -> bool:
        return self.box[2] == 0

    @property
    def intact(self) -> bool:
        """Whether a region that came from a file decodes to something inside its frame."""
        x0, y0, x1, y1 = self.box
        try:
            return 0 <= x0 < x1 <= self.size_hw[1] and 0 <= y0 < y1 <= self.size_hw[0] and self.crop.any().item()
        except (ValueError, zlib.error):
            return False

    @property
    def window(self) -> tuple[slice, slice]:
        """Where `crop` lies in the whole frame."""
        x0, y0, x1, y1 = self.box
        return slice(y0, y1), slice(x0, x1)

    @property
    def crop(self) -> Mask:
        x0, y0, x1, y1 = self.box
        count = (y1 - y0) * (x1 - x0)
        packed = zlib.decompressobj().decompress(base64.b64decode(self.bits), count // 8 + 1)
        return np.unpackbits(np.frombuffer(packed, np.uint8))[:count].view(bool).reshape(y1 - y0, x1 - x0)

    @property
    def mask(self) -> Mask:
        """The whole frame, built anew on each access."""
        mask = np.zeros(self.size_hw, bool)
        mask[self.window] = self.crop
        return mask


class Instance(Region):
    """One found object: `box`, `score`, `label` and `mask`, as attributes or as keys."""

    score: float
    label: str | None = None
    """The class that it belongs to."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _resized_part(logits: Logits, size_hw: tuple[int, int]) -> tuple[Logits, int, int]:
    if logits.dtype == bool:
        logits = logits - np.float32(0.5)
    x0, y0, x1, y1 = bounds(logits > 0)
    if not x1:
        return np.zeros((0, 0), bool), 0, 0
    (height, width), (rows, columns) = size_hw, logits.shape
    left, top = max(0, (x0 - 1) * width // columns), max(0, (y0 - 1) * height // rows)
    right = min(width, math.ceil((x1 + 1) * width / columns))
    bottom = min(height, math.ceil((y1 + 1) * height / rows))
    source = (left * columns / width, top * rows / height, right * columns / width, bottom * rows / height)
    image = Image.fromarray(logits.astype(np.float32))
    return np.asarray(image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, source)), left, top


def union(regions: Iterable[Region], size_hw: tuple[int, int]) -> Mask:
    mask = np.zeros(size_hw, bool)
    for region in regions:
        mask[region.window] |= region.crop
    return mask


def numbered_regions(labels: np.ndarray, left: int, top: int, size_hw: tuple[int, ...]) -> list[Region]:
    """A region for each positive number in `labels`, a crop whose corner lies at `left`, `top` in the frame."""
    from scipy.ndimage import find_objects  # here, because SciPy is slow to import and most runs do not need it

    regions = []
    for number, window in enumerate(find_objects(labels), 1):
        if window:
            rows, columns = window
            regions.append(Region.of(labels[window] == number).moved(left + columns.start, top + rows.start, size_hw))
    return regions


def filled_boxes(boxes: Iterable[Box], size_hw: tuple[int, ...]) -> Mask:
    mask = np.zeros(size_hw, bool)
    for box in boxes:
        mask[window_of(box, size_hw)] = True
    return mask


def bounds(mask: Mask) -> tuple[int, int, int, int]:
    """The tight xyxy box in pixels; all zeros for an empty mask."""
    rows = np.flatnonzero(mask.any(1))
    if not rows.size:
        return 0, 0, 0, 0
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def box_of(mask: Mask) -> Box:
    x0, y0, x1, y1 = bounds(mask)
    height, width = mask.shape
    return x0 / width, y0 / height, x1 / width, y1 / height


def iou(a: Mask, b: Mask) -> float:
    union = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / union) if union else 0.0


def coverage(mask: Mask, size_hw: tuple[int, int]) -> NDArray[np.float32]:
    """The share of each cell of a `size_hw` grid that the mask covers."""
    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize(size_hw[::-1], Image.Resampling.BOX))


def resize_mask(mask: Mask, size_hw: tuple[int, int]) -> Mask:
    """Resize by area. A mask of a few pixels, or of thin lines, does not vanish."""
    if mask.shape == size_hw:
        return mask
    share = coverage(mask, size_hw)
    most = share >= 0.5
    return most if np.count_nonzero(most) >= 0.5 * share.sum() else share > 0


def fit_within(size_hw: tuple[int, ...], side: int) -> tuple[int, int]:
    """The same shape with its longer side at most `side`."""
    height, width = size_hw[:2]
    scale = min(1, side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def component_boxes(mask: Mask, size: int = 512, merge: int = 10, min_area: int = 25) -> list[Box]:
    """Boxes of the mask's pieces, largest first, measured at `size` x `size`.

    Gaps of up to `merge` pixels close. Specks under `min_area` are dropped unless nothing else is left.
    """
    small = resize_mask(mask, (size, size))
    grown = cv2.dilate(small.view(np.uint8), np.ones((merge + 1, merge + 1), np.uint8))
    count, labels = cv2.connectedComponents(grown, connectivity=8)
    ys, xs = np.nonzero(small)
    piece, points = labels[ys, xs], np.stack([xs, ys], 1)
    low, high = np.full((count, 2), size), np.zeros((count, 2), int)
    np.minimum.at(low, piece, points)
    np.maximum.at(high, piece, points + 1)
    areas = np.bincount(piece, minlength=count)
    order = [i for i in np.argsort(-areas, kind="stable") if areas[i]]
    kept = [i for i in order if areas[i] >= min_area] or order
    return [tuple((np.r_[low[i], high[i]] / size).tolist()) for i in kept]


def drawn_boxes(mask: Mask, min_side: int = 16, most: int = 32) -> list[Box]:
    """The mask's pieces, if it consists of filled rectangles alone: such a mask marks boxes, not outlines."""
    x0, y0, x1, y1 = bounds(mask)
    stats = cv2.connectedComponentsWithStats(mask[y0:y1, x0:x1].astype(np.uint8), connectivity=8)[2][1:]
    height, width = mask.shape
    if len(stats) > most or any(area != w * h or min(w, h) < min_side for _, _, w, h, area in stats):
        return []
    return [
        ((x0 + x) / width, (y0 + y) / height, (x0 + x + w) / width, (y0 + y + h) / height)
        for x, y, w, h, _ in stats.tolist()
    ]


def window_of(box: Box, size_hw: tuple[int, ...], scale: float = 1, min_side: int = 1) -> tuple[slice, slice]:
    """The rows and columns of `box`, enlarged about its centre and cut to the frame."""

    def span(low: float, high: float, length: int) -> slice:
        centre, half = (low + high) / 2 * length, max((high - low) * length * scale, min_side) / 2
        start = min(max(0, round(centre - half)), length - 1)
        return slice(start, max(start + 1, min(length, round(centre + half))))

    return span(box[1], box[3], size_hw[0]), span(box[0], box[2], size_hw[1])
