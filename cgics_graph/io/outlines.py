"""A mask as the polygons and run lengths that annotation formats store."""

from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from cgics_graph.masks import Region


def run_lengths(region: Region) -> dict[str, Any]:
    """COCO's compressed RLE, worked out on the crop: a whole frame for each instance would be slow."""
    (height, width), (left, top, _, _) = region.size_hw, region.box
    columns, rows = np.nonzero(np.diff(np.pad(region.crop.T, ((0, 0), (1, 1)))))
    edges, repeats = np.unique((columns + left) * height + rows + top, return_counts=True)
    counts = np.diff(np.r_[0, edges[repeats == 1], height * width]).tolist()
    rle = coco_mask.frPyObjects(
        {"size": [height, width], "counts": counts if counts[-1] else counts[:-1]}, height, width
    )
    return {"size": [height, width], "counts": rle["counts"].decode()}


def polygons(region: Region) -> list[np.ndarray]:
    """One polygon a piece, through its edge pixels. A hole hangs from its piece by a cut of no width."""
    contours, hierarchy = cv2.findContours(region.crop.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces = {i: contour[:, 0] for i, contour in enumerate(contours) if hierarchy[0, i, 3] < 0}
    holes = [(hierarchy[0, i, 3], contour[:, 0]) for i, contour in enumerate(contours) if i not in pieces]
    # From the top down, so that a cut to the nearest point above never has to cross a hole still to come.
    for owner, hole in sorted(holes, key=lambda pair: pair[1][:, 1].min()):
        ring, piece = np.roll(hole, -hole[:, 1].argmin(), 0), pieces[owner]
        distance = ((piece - ring[0]).astype(float) ** 2).sum(1) + 1e12 * (piece[:, 1] > ring[0, 1])
        at = distance.argmin()
        pieces[owner] = np.concatenate([piece[: at + 1], ring, ring[:1], piece[at:]])
    return [np.resize(piece, (max(3, len(piece)), 2)) + region.box[:2] for piece in pieces.values()]
