"""Reference fidelity (RF): how well a phrase's mask agrees with what the user marked."""

import cv2
import numpy as np

from cgics_graph.masks import Mask, bounds, iou

NECK = 0.6  # touching objects part where their blob is thinner than this share of a marked object's thickness
LARGEST_NEIGHBOUR = 2  # what touches a marked object is another of its kind if it is at most this many times as large


def fidelity(drawn: Mask, marked: Mask, complete: bool = True, excluded: Mask | None = None) -> float:
    """The IoU of `drawn` and `marked`.

    Unless the marks are `complete`, other objects that the phrase found are left out, since they may be unmarked
    objects of the class. What it found in `excluded` always counts against it.
    """
    if complete or not (drawn & marked).any():
        return iou(drawn, marked)
    judged = _on_the_marks(drawn, marked)
    if excluded is not None:
        judged |= drawn & excluded
    return iou(judged, marked)


def _on_the_marks(drawn: Mask, marked: Mask) -> Mask:
    """The objects in `drawn` that overlap the marks, each one whole, so that spilling over a mark still costs."""
    _, blobs = cv2.connectedComponents(drawn.view(np.uint8), connectivity=8)
    judged = _overlapping(blobs, marked)[blobs] & drawn
    left, top, right, bottom = bounds(judged | marked)
    window = slice(top, bottom), slice(left, right)
    judged[window] &= ~_neighbours(judged[window], marked[window])
    return judged


def _neighbours(blobs: Mask, marked: Mask) -> Mask:
    """Objects that only touch a marked one, as coins in a heap do.

    Each has a thick core of its own, and is of a marked object's size. The body below a marked head is far larger,
    so it stays, and "person" is no name for a head.
    """
    if not (blobs & ~marked).any():
        return np.zeros_like(blobs)
    cores = _depth(blobs) > NECK * _depth(marked).max()
    if not cores.any():
        return np.zeros_like(blobs)
    # Each pixel gets the number of the nearest core.
    _, nearest = cv2.distanceTransformWithLabels((~cores).view(np.uint8), cv2.DIST_L2, 3)
    objects = np.where(blobs, nearest, 0)
    marked_areas = cv2.connectedComponentsWithStats(marked.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    alike = np.bincount(objects.ravel()) <= LARGEST_NEIGHBOUR * marked_areas.max()
    unmarked = ~_overlapping(objects, marked & cores)
    return (alike & unmarked)[objects] & blobs & ~marked


def _overlapping(numbers: np.ndarray, mask: Mask) -> Mask:
    """For each number in the map, whether any of its pixels lies in the mask."""
    return np.bincount(numbers[mask], minlength=numbers.max() + 1) > 0


def _depth(mask: Mask) -> np.ndarray:
    """How far each pixel is from the mask's edge, or from the frame's."""
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
