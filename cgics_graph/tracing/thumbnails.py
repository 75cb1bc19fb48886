"""Small pictures for traces."""

import numpy as np

from cgics_graph.io.drawing import data_url, shrink
from cgics_graph.masks import Mask, Pixels, fit_within, resize_mask

SIDE = 320


def photo_thumbnail(pixels: Pixels) -> str:
    return data_url(shrink(pixels, SIDE), quality=70)


def mask_thumbnail(mask: Mask) -> str:
    step = max(1, max(mask.shape) // (4 * SIDE))
    small = resize_mask(mask[::step, ::step], fit_within(mask.shape, SIDE))
    return data_url(np.asarray(small), "png")
