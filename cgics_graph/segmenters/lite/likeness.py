"""Where a photo looks like the target: a ridge regression on DINOv2's patches."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.masks import Box, Mask
from cgics_graph.segmenters.lite.maps import Map, resized

RIDGE = 2e-3
# A small target's patches count for more, by this power of how outnumbered they are. At 1 the sides would be equal.
BALANCE = 0.5
SHARPNESS = 10.0  # of the averaging among a photo's similar patches
WARM = 0.5  # of the peak
COUNTER_WEIGHT = 0.7  # about what a reference's own background weighs
TINY = 1e-6


class Evidence(NamedTuple):
    """The sums that the regression needs. They add up over photos."""

    gram: Tensor
    target: Tensor
    look: Tensor
    """The sum of the target's patches, with no balancing."""
    area: float

    def times(self, weight: float) -> "Evidence":
        return Evidence(self.gram * weight, self.target * weight, self.look * weight, self.area * weight)


def evidence(patches: Tensor, target: Map, background: Map, balance: float = BALANCE) -> Evidence:
    """From how far each place counts as the target, and as the background. Where both are 0, it is ignored."""
    flat = patches.flatten(0, 1)
    inside, outside = (torch.from_numpy(resized(share, patches.shape)).flatten() for share in (target, background))
    # A target smaller than a patch still fills one.
    inside = inside / inside.max().clamp(min=TINY)
    outside = torch.minimum(outside, 1 - inside)
    boosted = inside * (outside.sum().clamp(min=1) / inside.sum().clamp(min=1)) ** balance
    weights = boosted + outside
    whole = weights.sum().clamp(min=TINY)
    return Evidence((flat.T * weights) @ flat / whole, boosted @ flat / whole, inside @ flat, float(inside.sum()))


def total(seen: Sequence[Evidence]) -> Evidence:
    grams, targets, looks, areas = zip(*seen, strict=True)
    return Evidence(sum(grams[1:], grams[0]), sum(targets[1:], targets[0]), sum(looks[1:], looks[0]), sum(areas))


def counter(patches: Tensor) -> Evidence:
    """From a photo without the target."""
    nowhere = np.zeros(patches.shape[:2], np.float32)
    return evidence(patches, nowhere, 1 - nowhere).times(COUNTER_WEIGHT)


def pooled(seen: Sequence[Evidence], shares: Tensor) -> Evidence:
    return total([one.times(share) for one, share in zip(seen, shares.tolist(), strict=True)])


def solve(seen: Evidence, ridge: float = RIDGE) -> Tensor:
    """A direction along which the target's own patches average 1."""
    direction = torch.linalg.solve(seen.gram + ridge * torch.eye(len(seen.gram)), seen.target)
    return direction * seen.area / (seen.look @ direction).clamp(min=TINY)


def says(responses: Tensor) -> Tensor:
    """Each reference's share of the vote, by how well it matches, so that an odd one misleads little."""
    peaks = responses.flatten(0, -2).amax(0).clamp(min=1e-3)
    return peaks / peaks.sum()


def smoothed(patches: Tensor) -> Tensor:
    """Each patch averaged with those like it, so that an object responds as a whole."""
    flat = patches.flatten(0, 1)
    return ((flat @ flat.T).mul_(SHARPNESS).softmax(1) @ flat).view_as(patches)


def of_peak(response: Map, quantile: float = 1) -> Map:
    """1 at the most target-like place."""
    return response / max(float(np.quantile(response, quantile)), 1e-3)


def look_of(patches: Tensor, share: Map) -> Tensor:
    """The unit mean of the patches, each by its share."""
    weights = torch.from_numpy(resized(share, patches.shape)).flatten()
    return functional.normalize(weights @ patches.flatten(0, 1), dim=0)


def warm_pieces(heat: Map, most: int = 5) -> list[tuple[Box, Mask]]:
    """The connected warm areas, warmest in all first."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats((heat > WARM).view(np.uint8))
    warmth = np.bincount(labels.ravel(), heat.ravel(), count)
    rows, columns = heat.shape
    pieces = []
    for piece in np.argsort(-warmth[1:], kind="stable")[:most] + 1:
        x, y, width, height = (stats[piece, :4] / [columns, rows, columns, rows]).tolist()
        pieces.append(((x, y, x + width, y + height), labels == piece))
    return pieces
