"""Overlapping tiles: where they lie, and how their objects are joined again."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cgics_graph.io import regions
from cgics_graph.masks import Box, Instance

SLACK = 1.15  # a length this much over a tile's is still one tile
SAME_OBJECT = 0.5  # the share of the smaller of two tiles' objects that both must cover
BORDER = 2  # an object within this many pixels of a tile's border may go on beyond it


class Tile(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def size_hw(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def as_box(self, size_hw: tuple[int, int]) -> Box:
        height, width = size_hw
        return self.left / width, self.top / height, self.right / width, self.bottom / height

    def meeting(self, other: Sequence[int]) -> "Tile | None":
        """The part that it shares with another xyxy box, if any."""
        left, top, right, bottom = other
        shared = Tile(max(self.left, left), max(self.top, top), min(self.right, right), min(self.bottom, bottom))
        return shared if min(shared.size_hw) > 0 else None


def grid(size_hw: tuple[int, int], side: int, overlap: int) -> list[Tile]:
    """Equal tiles that cover the frame, row by row, and overlap by at least `overlap`."""
    rows, columns = (_spans(length, side, overlap) for length in size_hw)
    return [Tile(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, side: int, overlap: int) -> list[tuple[int, int]]:
    if length <= side * SLACK:
        return [(0, length)]
    count = math.ceil((length - overlap) / (side - overlap))
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def joined(found: dict[Tile, list[Instance]], size_hw: tuple[int, int]) -> list[Instance]:
    """Each object once and whole, from the objects of each tile, which have been moved into the whole frame."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and the graph imports this module

    groups = DisjointSet((tile, index) for tile, objects in found.items() for index in range(len(objects)))
    for first, second in combinations(found, 2):
        if shared := first.meeting(second):
            for one, other in _same_objects(found[first], found[second], shared):
                groups.merge((first, one), (second, other))
    objects = []
    for group in sorted(map(sorted, groups.subsets())):
        views: dict[Tile, list[Instance]] = defaultdict(list)
        for tile, index in group:
            views[tile].append(found[tile][index])
        objects += _best_view(views, size_hw)
    return objects


def _same_objects(ones: list[Instance], others: list[Instance], shared: Tile) -> Iterator[tuple[int, int]]:
    """The pairs that are one object, judged where both tiles could see it."""
    first, second = _numbered(ones, shared), _numbered(others, shared)
    first_areas, second_areas = np.bincount(first.ravel()), np.bincount(second.ravel())
    both = (first > 0) & (second > 0)
    pairs, overlaps = np.unique(np.stack([first[both], second[both]]), axis=1, return_counts=True)
    for (one, other), overlap in zip(pairs.T.tolist(), overlaps, strict=True):
        if overlap >= SAME_OBJECT * min(first_areas[one], second_areas[other]):
            yield one - 1, other - 1


def _numbered(objects: list[Instance], tile: Tile) -> np.ndarray:
    numbers = np.zeros(tile.size_hw, np.int32)
    for number, found in enumerate(objects, 1):
        if tile.meeting(found.box):
            numbers[regions.within(found, tile)] = number
    return numbers


def _best_view(views: dict[Tile, list[Instance]], size_hw: tuple[int, int]) -> list[Instance]:
    """What the tile with the most room around it saw. If every tile cut it, the union of all that they saw."""
    parts = [part for seen in views.values() for part in seen]
    boxes = np.array([part.box for part in parts])
    extent = Tile(*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
    best = max(views, key=lambda tile: _room(extent, tile, size_hw))
    if len(views) == 1 or _room(extent, best, size_hw) > BORDER:
        return views[best]
    whole = reduce(regions.joined, parts[2:], regions.joined(*parts[:2]))
    return [Instance(**dict(whole), score=max(part.score for part in parts))]


def _room(extent: Tile, tile: Tile, size_hw: tuple[int, int]) -> float:
    """The distance to the nearest of the tile's borders that is not the photo's own."""
    height, width = size_hw
    return min(
        extent.left - tile.left if tile.left else math.inf,
        extent.top - tile.top if tile.top else math.inf,
        tile.right - extent.right if tile.right < width else math.inf,
        tile.bottom - extent.bottom if tile.bottom < height else math.inf,
    )
