"""Which side of an outline a pixel is on, by the colours on either side of it nearby.

A rule for the whole photo learns whatever rim its first guess had. This one draws the line halfway between the two
colours at each place, and so takes the rim off.
"""

import numpy as np

from cgics_graph.segmenters.lite.maps import Map, blurred, resized

REACH = 12  # the blur, in the map's pixels, over which a side's colour is averaged
REDUCTION = 6  # so wide a blur is taken on a map this many times smaller
FAR_SAY = 0.02  # of a side's mean colour in the whole photo, which stands in where that side is not near
NOISE = 0.02  # the least variance of colour, in `colour.LAB_UNITS`
SURE = 2.0  # log odds at which a vote is about three quarters of its utmost


def vote(lab: np.ndarray, guess: Map) -> Map:
    """From -1 to 1. `guess` is each pixel's probability of being the target."""
    share = guess[..., None]
    inside, outside = _local_colour(lab, share), _local_colour(lab, 1 - share)
    unexplained = lab - np.where(share > 0.5, inside, outside)
    variance = _nearby(_dot(unexplained, unexplained)) + NOISE
    log_odds = _dot(lab - (inside + outside) / 2, inside - outside) / variance
    return np.tanh(log_odds / SURE)


def _local_colour(lab: np.ndarray, share: np.ndarray) -> np.ndarray:
    sums = _nearby(np.dstack([lab * share, share]))
    whole = sums.mean((0, 1))
    sums += FAR_SAY * whole / max(float(whole[-1]), 1e-9)
    return sums[..., :-1] / np.maximum(sums[..., -1:], 1e-9)


def _nearby(values: np.ndarray) -> np.ndarray:
    reduced = resized(values, (values.shape[0] // REDUCTION, values.shape[1] // REDUCTION))
    return resized(blurred(reduced, REACH / REDUCTION), values.shape)


def _dot(one: np.ndarray, other: np.ndarray) -> Map:
    return np.einsum("yxc,yxc->yx", one, other)
