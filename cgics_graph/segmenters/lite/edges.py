"""Move SAM's coarse outlines onto the photo's own edges, with a guided filter (He, Sun and Tang, 2010)."""

from collections.abc import Sequence

import cv2
import numpy as np

from cgics_graph.io.drawing import resize
from cgics_graph.masks import Pixels

FINE, COARSE = (512, 512), (256, 256)
WINDOW = (5, 5)  # in coarse pixels
FLAT = 1e-3  # a variance of colour under this is no edge


def on_edges(pixels: Pixels, instances: Sequence[tuple[float, np.ndarray]]) -> list[tuple[float, np.ndarray]]:
    """The instances' logits, finer, and with each pixel given to one of them."""
    if not instances:
        return []
    logits = np.array([cv2.resize(logits, FINE) for _, logits in instances])
    owner, rough = logits.argmax(0), np.tanh(logits.max(0) / 2)
    fine = _guided(resize(pixels, FINE).astype(np.float32) / 255, rough)
    if np.count_nonzero(fine > 0) < 0.8 * np.count_nonzero(rough > 0):  # too thin or small to survive
        fine = rough
    return [(score, np.where(owner == i, fine, -np.abs(fine))) for i, (score, _) in enumerate(instances)]


def _guided(photo: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit the values as a linear function of colour in each window, and apply the fits."""

    def mean(array: np.ndarray) -> np.ndarray:
        return cv2.blur(array.reshape(*COARSE, -1), WINDOW).reshape(array.shape)

    colour = cv2.resize(photo, COARSE, interpolation=cv2.INTER_AREA)[..., None]
    value = cv2.resize(values, COARSE, interpolation=cv2.INTER_AREA)[..., None, None]
    centre, level = mean(colour), mean(value)
    spread = mean(colour * colour.mT) - centre * centre.mT + FLAT * np.eye(3, dtype=np.float32)
    slope = np.linalg.solve(spread, mean(colour * value) - centre * level)
    offset = level - (slope * centre).sum(2, keepdims=True)
    return (cv2.resize(mean(slope)[..., 0], FINE) * photo).sum(2) + cv2.resize(mean(offset)[..., 0, 0], FINE)
