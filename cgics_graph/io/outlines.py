"""A mask as the polygons and run lengths that annotation formats store."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from cgics_graph.masks import Mask, Region

Polygon = NDArray[np.int32]
"""N x 2 corners, each x and y."""
_FEWEST_CORNERS = 3  # readers refuse or drop a polygon with fewer


def run_lengths(region: Region) -> dict[str, Any]:
    """COCO's compressed RLE, worked out on the crop: a whole frame for each instance would be slow."""
    height, width = region.size_hw
    left, top = region.box[:2]

    # COCO counts pixels down each column. Find where a column enters or leaves the mask.
    columns = np.pad(region.crop.T, ((0, 0), (1, 1)))
    xs, ys = np.nonzero(np.diff(columns))
    positions = (xs + left) * height + ys + top

    # A run that ends at the bottom of one column and goes on at the top of the next has no edge there.
    positions, repeats = np.unique(positions, return_counts=True)
    edges = positions[repeats == 1]

    counts = np.diff([0, *edges, height * width]).tolist()
    if counts[-1] == 0:  # the mask reaches the last pixel
        counts.pop()
    rle = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": rle["counts"].decode()}


def outline(region: Region) -> Polygon:
    """One polygon through the edge pixels. Readers that paint the outline too get the mask, and its pieces' joins."""
    return _padded(_joined(_pieces(region.crop))) + region.box[:2]


def border(region: Region) -> Polygon:
    """One polygon between the pixels, not through them. COCO's reader gets the mask exactly."""
    # At twice the size, each edge pixel lies in one corner of an original pixel, and halving lands on that corner.
    doubled = region.crop.repeat(2, 0).repeat(2, 1)
    corners = _joined([(piece + 1) // 2 for piece in _pieces(doubled)])
    is_repeat = (corners == np.roll(corners, 1, 0)).all(1)
    return corners[~is_repeat] + region.box[:2]


def _pieces(mask: Mask) -> list[Polygon]:
    """The outline of each connected piece, with its holes."""
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces = {}
    holes = []
    for number, contour in enumerate(contours):
        owner = hierarchy[0, number, 3]
        if owner < 0:
            pieces[number] = contour[:, 0]
        else:
            holes.append((owner, contour[:, 0]))

    # Each hole hangs by its top corner from the nearest corner above it. Going from the top down, that
    # cut never has to cross a hole still to come.
    for owner, hole in sorted(holes, key=lambda pair: pair[1][:, 1].min()):
        piece = pieces[owner]
        top = int(hole[:, 1].argmin())
        above = np.flatnonzero(piece[:, 1] <= hole[top, 1])
        hook = int(above[_nearest(piece[above], hole[top])])
        pieces[owner] = _spliced(piece, hook, hole, top)
    return list(pieces.values())


def _joined(pieces: list[Polygon]) -> Polygon:
    """Pieces as one polygon. Each hangs from a neighbour by a short line of no width."""
    if len(pieces) == 1:
        return pieces[0]

    # Turn each piece so that it starts where its line arrives, and note the corner that the line leaves from.
    rings = {0: pieces[0]}
    lines: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for parent, child in _shortest_tree(np.array([piece.mean(0) for piece in pieces])):
        hook = _nearest(rings[parent], pieces[child].mean(0))
        ring = np.roll(pieces[child], -_nearest(pieces[child], rings[parent][hook]), 0)
        rings[child] = np.concatenate([ring, ring[:1]])
        lines[parent].append((hook, child))

    # Walk round the first piece, and at each line round the piece that hangs there. Recursion would go too deep.
    for leaving in lines.values():
        leaving.sort(reverse=True)
    stretches = []
    unfinished = [(0, 0)]
    while unfinished:
        number, start = unfinished.pop()
        if lines[number]:
            hook, child = lines[number].pop()
            stretches.append(rings[number][start : hook + 1])
            unfinished += [(number, hook), (child, 0)]
        else:
            stretches.append(rings[number][start:])
    return np.concatenate(stretches)


def _shortest_tree(points: NDArray[np.float64]) -> Iterator[tuple[int, int]]:
    """Prim's algorithm, from the first point: each step links the nearest loose point to one that is in the tree."""
    is_loose = np.ones(len(points), bool)
    distances = np.full(len(points), np.inf)
    parents = np.zeros(len(points), int)
    xs, ys = points.T
    newest = 0
    for _ in range(len(points) - 1):
        is_loose[newest] = False
        distances[newest] = np.inf
        from_newest = (xs - xs[newest]) ** 2 + (ys - ys[newest]) ** 2
        is_nearer = is_loose & (from_newest < distances)
        distances[is_nearer] = from_newest[is_nearer]
        parents[is_nearer] = newest
        newest = int(distances.argmin())
        yield int(parents[newest]), newest


def _spliced(outer: Polygon, at: int, ring: Polygon, start: int) -> Polygon:
    """`outer`, with a detour from its corner `at` once round `ring` and back the same way."""
    ring = np.roll(ring, -start, 0)
    return np.concatenate([outer[: at + 1], ring, ring[:1], outer[at:]])


def _nearest(corners: Polygon, point: NDArray[Any]) -> int:
    return int(np.square(corners - point, dtype=float).sum(1).argmin())


def _padded(polygon: Polygon) -> Polygon:
    """A dot or a line, with corners repeated until it is a polygon."""
    return np.resize(polygon, (max(_FEWEST_CORNERS, len(polygon)), 2))
