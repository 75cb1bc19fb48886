"""Maps: arrays of float32 that span a whole photo, at whatever resolution a step needs."""

import math

import cv2
import numpy as np

Map = np.ndarray
LONGEST_SHAPE = 16  # a longer photo is squashed to this


def grid_of(size_hw: tuple[int, ...], cells: float) -> tuple[int, int]:
    """About `cells` x `cells` cells in the photo's own shape, so that every photo costs the same."""
    stretch = math.sqrt(min(LONGEST_SHAPE, max(1 / LONGEST_SHAPE, size_hw[1] / size_hw[0])))
    return round(cells / stretch), round(cells * stretch)


def resized(values: Map, size_hw: tuple[int, ...]) -> Map:
    """Averaged when it shrinks, and interpolated when it grows."""
    height, width = size_hw[:2]
    shrinks = height * width < values.shape[0] * values.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(np.asarray(values, np.float32), (width, height), interpolation=method)


def smoothly_enlarged(values: Map, size_hw: tuple[int, ...]) -> Map:
    """Bicubic, which keeps the peak of an object that is only a patch or two across."""
    return cv2.resize(values, (size_hw[1], size_hw[0]), interpolation=cv2.INTER_CUBIC)


def blurred(values: Map, sigma: float) -> Map:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def grown(mask: np.ndarray, size: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((size, size), np.uint8)) > 0


def mean_over(values: Map, weights: Map) -> float:
    return float((values * weights).sum() / max(float(weights.sum()), 1e-9))


def log_share(mask: np.ndarray) -> float:
    """How much of the photo the mask covers, on a scale that tells small shares apart."""
    return math.log10(float(mask.mean()) + 1e-3)
