"""Whether a mask's values number objects, as Cellpose's and StarDist's do, or classes."""

from typing import Literal

import cv2
import numpy as np

from cgics_graph.masks import Mask

NEIGHBOURS = np.ones((3, 3), np.uint8)
MIN_MAIN_PIECE = 0.8  # an object has this share of its pixels in one piece
MIN_OBJECT_SHARE = 0.75  # of the values; the others may be objects that something has cut in two
MAX_SIZE_RATIO = 3  # to the median, among objects that are alike
# The fewest values that are taken for ids with nothing else to say so:
MIN_DEEP = 3  # in 16 or 32 bits, and counted or too large for 8
MIN_COUNTED = 5  # alike in size, and counted 1, 2, 3 and so on
MIN_ALIKE = 8  # alike in size
MIN_ANY = 20


def distinct(values: np.ndarray) -> list[int]:
    """Each value starts a run somewhere, and masks have few runs."""
    flat = values.ravel()
    return np.unique(np.r_[flat[:1], flat[1:][flat[1:] != flat[:-1]]]).tolist()


def flat_areas(values: np.ndarray) -> Mask:
    plane = values if values.dtype == np.uint8 else values.astype(np.float32)
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, NEIGHBOURS) == 0


def are_objects(numbers: np.ndarray, present: list[int]) -> bool:
    """Whether most values are one piece each, and are not the thin shades of a soft edge."""
    return _object_areas(numbers, [value for value in present if value], background=0) is not None


def id_verdict(numbers: np.ndarray, values: list[int], background: int, deep: bool) -> Literal["no", "maybe", "yes"]:
    """A few values could be either, which is "maybe": then a label that names them all decides."""
    count = len(values)
    is_counted = values == list(range(1, count + 1))
    if count < 2 or (count < MIN_ALIKE and not (deep or is_counted)):
        return "no"
    areas = _object_areas(numbers, values, background)
    if areas is None:
        return "no"
    ratios = areas / np.median(areas)
    alike = np.mean(np.maximum(ratios, 1 / ratios) <= MAX_SIZE_RATIO) >= MIN_OBJECT_SHARE
    fewest = MIN_ANY
    if alike:
        fewest = MIN_COUNTED if is_counted else MIN_ALIKE
    if deep and (is_counted or count >= MIN_ALIKE or values[-1] > 255):
        fewest = MIN_DEEP
    return "yes" if count >= fewest else "maybe"


def _object_areas(numbers: np.ndarray, values: list[int], background: int) -> np.ndarray | None:
    """Each value's area, or None unless most of the values look like single objects."""
    from skimage.measure import label

    pieces = label(numbers, background=background, connectivity=2)
    piece_areas = np.bincount(pieces.ravel())
    piece_values = np.full(len(piece_areas), background, np.int64)
    piece_values[pieces] = numbers
    wanted = np.isin(piece_values, values)
    owners = np.searchsorted(values, piece_values[wanted])
    areas = np.bincount(owners, piece_areas[wanted], len(values))
    largest = np.zeros(len(values))
    np.maximum.at(largest, owners, piece_areas[wanted])
    is_one_piece = largest >= MIN_MAIN_PIECE * areas

    # A shade of a soft edge can be one piece too, but it is thin and lies between two other shades.
    beside_background = cv2.dilate((numbers == background).view(np.uint8), NEIGHBOURS).view(bool)
    is_solid = np.isin(values, distinct(numbers[flat_areas(numbers) | beside_background]))
    return areas if np.mean(is_one_piece & is_solid) >= MIN_OBJECT_SHARE else None
