"""Arithmetic on regions that costs what the objects cover, however large their photo is."""

import cv2
import numpy as np

from cgics_graph.io.rasters import MIRRORS_X, MIRRORS_Y, SWAPS_AXES, turn_array
from cgics_graph.masks import Mask, Region

PixelBox = tuple[int, int, int, int]


def placed(crop: Mask, left: int, top: int, size_hw: tuple[int, int]) -> Region:
    """A crop as a region of the whole frame. What lies outside the frame is cut off."""
    height, width = size_hw
    inside = crop[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    if not inside.any():
        return Region(size_hw=size_hw, box=(0, 0, 0, 0), bits=Region.of(np.zeros((1, 1), bool)).bits)
    return Region.of(inside).moved(max(0, left), max(0, top), size_hw)


def within(region: Region, box: PixelBox) -> Mask:
    """The region's pixels in the window `box`."""
    x0, y0, x1, y1 = box
    window = np.zeros((y1 - y0, x1 - x0), bool)
    own_x0, own_y0, own_x1, own_y1 = region.box
    left, right = max(x0, own_x0), min(x1, own_x1)
    top, bottom = max(y0, own_y0), min(y1, own_y1)
    if left < right and top < bottom:
        shared = region.crop[top - own_y0 : bottom - own_y0, left - own_x0 : right - own_x0]
        window[top - y0 : bottom - y0, left - x0 : right - x0] = shared
    return window


def overlap(a: Region, b: Region) -> int:
    shared = within(b, a.box)
    return int(np.count_nonzero(a.crop & shared)) if shared.any() else 0


def without(region: Region, hole: Region) -> Region:
    return placed(region.crop & ~within(hole, region.box), *region.box[:2], region.size_hw)


def around(a: PixelBox, b: PixelBox) -> PixelBox:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def joined(a: Region, b: Region) -> Region:
    box = around(a.box, b.box)
    return placed(within(a, box) | within(b, box), *box[:2], a.size_hw)


def pieces(region: Region) -> list[Region]:
    """The region's connected pieces."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(region.crop.astype(np.uint8), connectivity=8)
    left, top = region.box[:2]
    return [
        placed(numbers[y : y + height, x : x + width] == number, left + x, top + y, region.size_hw)
        for number, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1)
    ]


def turned(region: Region, orientation: int) -> Region:
    """A region of a photo as it is stored, as a region of the upright photo."""
    if orientation == 1:
        return region
    x0, y0, x1, y1 = region.box
    height, width = region.size_hw
    if orientation in SWAPS_AXES:
        x0, y0, x1, y1 = y0, x0, y1, x1
        height, width = width, height
    left = width - x1 if orientation in MIRRORS_X else x0
    top = height - y1 if orientation in MIRRORS_Y else y0
    return placed(turn_array(region.crop, orientation), left, top, (height, width))


def reduced(region: Region, whole: Mask) -> Region:
    """The pixels of `whole`, a reduced mask, that the region touches at its own full size."""
    if region.size_hw == whole.shape:
        return region
    crop = region.crop
    corner = []
    for axis, span in enumerate(region.window):
        # Each pixel goes to the reduced pixel that holds its centre.
        centres = np.arange(span.start, span.stop) + 0.5
        targets = np.ceil(centres * whole.shape[axis] / region.size_hw[axis]).astype(int) - 1
        firsts = np.flatnonzero(np.diff(targets, prepend=-1))
        crop = np.logical_or.reduceat(crop, firsts, axis)
        corner.append(int(targets[0]))
    top, left = corner
    return placed(crop & whole[top : top + crop.shape[0], left : left + crop.shape[1]], left, top, whole.shape)
