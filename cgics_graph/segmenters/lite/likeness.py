"""Where a query looks like the target: a ridge regression on DINOv2 patches, solved for each target."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.masks import Box, Mask, coverage

SIDE = 128  # of every map here; SAM's masks come at this size
RIDGE = 4.0
SHARPNESS = 10.0  # of the averaging among a query's similar patches


class Evidence(NamedTuple):
    """The sums that the regression needs. They add up over photos."""

    gram: Tensor
    target: Tensor
    area: float


def _evidence(patches: Tensor, labels: np.ndarray, weight: float = 1) -> Evidence:
    flat, weights = patches.flatten(0, 1), torch.tensor(labels).flatten() * weight
    return Evidence(flat.T @ flat * weight, weights @ flat, float(weights.sum()))


def marked(patches: Tensor, mask: Mask | None, weight: float = 1) -> Evidence:
    """A reference, or with no mask a counter-example. A target smaller than a patch still counts in full."""
    if mask is None:
        return _evidence(patches, np.zeros(patches.shape[:2], np.float32))
    share = coverage(mask, (patches.shape[0], patches.shape[1]))
    return _evidence(patches, share / share.max(), weight)


def guessed(patches: Tensor, probability: np.ndarray) -> Evidence:
    size_wh = (patches.shape[1], patches.shape[0])
    return _evidence(patches, cv2.resize(probability, size_wh, interpolation=cv2.INTER_AREA))


def total(seen: Sequence[Evidence]) -> Evidence:
    grams, targets, areas = zip(*seen, strict=True)
    return Evidence(torch.stack(grams).sum(0), torch.stack(targets).sum(0), sum(areas))


def smoothed(patches: Tensor) -> Tensor:
    """Each patch averaged with those like it, so that an object responds as a whole."""
    flat = patches.flatten(0, 1)
    return (flat @ flat.T).mul_(SHARPNESS).softmax(1) @ flat


class Likeness(NamedTuple):
    heat: np.ndarray
    """1 at the query's most target-like place."""
    strength: float
    """That place's response, where the references' own targets average 1."""
    look: Tensor
    """The mean patch of the warm area."""


def likeness(patches: Tensor, smooth: Tensor, references: Sequence[Evidence], shared: Sequence[Evidence]) -> Likeness:
    """Each reference has its own regression, and counts by how well it matches, so an odd one misleads little."""
    flat, responses = patches.flatten(0, 1), []
    for reference in references:
        gram, target, area = total([reference, *shared])
        weights = torch.linalg.solve(gram + RIDGE * torch.eye(len(gram)), target)
        responses.append(smooth @ weights * area / (target @ weights))
    each = torch.stack(responses)
    say = each.amax(1).clamp(min=1e-3)
    response = say @ each / say.sum()
    strength = max(float(response.max()), 1e-3)
    heat = response / strength
    look = functional.normalize((heat - 0.5).clamp(min=0) @ flat, dim=0)
    return Likeness(cv2.resize(heat.view(patches.shape[:2]).numpy(), (SIDE, SIDE)), strength, look)


def resemblance(look: Tensor, references: Sequence[Evidence], counter_patches: Sequence[Tensor]) -> float:
    """The cosine with the nearest reference's target, less the margin by which a counter-example comes closer."""
    own = max(float(look @ functional.normalize(e.target, dim=0)) for e in references)
    rival = max((float((patches @ look).max()) for patches in counter_patches), default=0)
    return own - 2 * max(0, rival - own)


def warm_pieces(heat: np.ndarray, most: int = 5) -> list[tuple[Box, Mask]]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats((heat > 0.5).view(np.uint8))
    warmth = np.bincount(labels.ravel(), heat.ravel(), count)
    pieces = []
    for piece in np.argsort(-warmth[1:], kind="stable")[:most] + 1:
        x, y, width, height = (stats[piece, :4] / SIDE).tolist()
        pieces.append(((x, y, x + width, y + height), labels == piece))
    return pieces
