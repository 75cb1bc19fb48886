"""A mask as the polygons and run lengths that annotation formats store."""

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


def polygons(region: Region) -> list[Polygon]:
    """One polygon a piece, through its edge pixels. Readers that paint the outline too get the mask exactly."""
    return [_padded(piece) + region.box[:2] for piece in _pieces(region.crop)]


def outline(region: Region) -> Polygon:
    """All of `polygons` as one, for formats in which an object is one polygon."""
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
    """Pieces as one polygon. Each hangs from those before it by a short line of no width."""
    whole, *others = sorted(pieces, key=len, reverse=True)
    for piece in others:
        hook = _nearest(whole, piece.mean(0))
        whole = _spliced(whole, hook, piece, _nearest(piece, whole[hook]))
    return whole


def _spliced(outer: Polygon, at: int, ring: Polygon, start: int) -> Polygon:
    """`outer`, with a detour from its corner `at` once round `ring` and back the same way."""
    ring = np.roll(ring, -start, 0)
    return np.concatenate([outer[: at + 1], ring, ring[:1], outer[at:]])


def _nearest(corners: Polygon, point: NDArray[Any]) -> int:
    return int(np.square(corners - point, dtype=float).sum(1).argmin())


def _padded(polygon: Polygon) -> Polygon:
    """A dot or a line, with corners repeated until it is a polygon."""
    return np.resize(polygon, (max(_FEWEST_CORNERS, len(polygon)), 2))
