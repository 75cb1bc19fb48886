"""lite's joint prompt: weigh the concept against the exemplars, pixel by pixel, and pick masks to match.

The weights are logistic fits on two thirds of the development episodes; docs/evaluation.md has the method.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cgics_graph.masks import Box, Mask
from cgics_graph.segmenters.lite.likeness import SIDE, warm_pieces

Place = Box | tuple[float, float]
Draw = Callable[[Place], tuple[np.ndarray, np.ndarray]]
MOST_POINTS = 6


@dataclass(frozen=True)
class Proposal:
    logits: np.ndarray
    quality: float
    """SAM's estimate; zero for a mask that SAM did not draw."""
    named: float = 0
    """The detector's probability that this is the concept."""

    @property
    def mask(self) -> Mask:
        return self.logits > 0


def faith(rf: float) -> float:
    """How far to rely on a concept: not at all below an RF of 0.2, and fully from 0.7."""
    return min(1, max(0, (rf - 0.2) / 0.5))


def presence(strength: float, resemblance: float, faithful: float = 0, qm: float = 0) -> float:
    """A faithful concept speaks for the target when the detector finds it, and against when it does not."""
    logit = 4.0 * strength + 8.6 * resemblance + faithful * (5.3 * qm - 2.0) - 4.5
    return (1 + math.tanh(logit / 2)) / 2


def from_heat(heat: np.ndarray, draw: Draw) -> Iterator[Proposal]:
    """The warm pieces themselves, for targets with no outline; then SAM at each warm spot not yet explained."""
    for _, piece in warm_pieces(heat):
        yield Proposal(np.where(_grown(piece, 3), (heat - 0.5) * 10, np.float32(-5)), 0)
    left = heat.copy()
    for _ in range(MOST_POINTS):
        if left.max() < 0.55:
            return
        y, x = divmod(int(cv2.GaussianBlur(left, (0, 0), 1.5).argmax()), SIDE)
        for logits, quality in zip(*draw(((x + 0.5) / SIDE, (y + 0.5) / SIDE)), strict=True):
            yield (proposal := Proposal(logits, float(quality)))
            if proposal.mask.any() and heat[proposal.mask].mean() > 0.5:
                left[_grown(proposal.mask, 5)] = 0
        cv2.circle(left, (x, y), 6, 0, -1)


def _grown(mask: Mask, size: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)) > 0


def _snapped(heat: np.ndarray, proposals: Sequence[Proposal]) -> np.ndarray:
    """The heat, evened out within SAM's masks, which gives it objects' edges."""
    total, weight = np.zeros_like(heat), np.zeros_like(heat)
    for proposal in proposals:
        if proposal.quality:
            mask, vote = proposal.mask, proposal.quality**2 + 0.05
            total[mask] += vote * heat[mask].mean()
            weight[mask] += vote
    return np.where(weight > 0, total / np.maximum(weight, 1e-6), 0.7 * heat)


def belief(
    heat: np.ndarray,
    proposals: Sequence[Proposal],
    faithful: float,
    qm: float,
    relearn: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The probability that each pixel is the target.

    A first guess teaches the regression how the target looks in this very photo, and the heat from that
    makes the second. So detections spread to instances that were missed, and exemplars veto unlike ones.
    """
    named = np.max([p.mask * np.float32(p.named) for p in proposals], 0) * faithful / max(qm, 0.3)
    snapped, trust = _snapped(heat, proposals), faithful * qm
    first = _sigmoid(3.7 * heat + (6.4 - 1.7 * trust) * snapped + 3.7 * named - 0.2 * trust - 6.35)
    learnt = _snapped(relearn(first), proposals)
    return _sigmoid(3.9 * heat + 5.8 * learnt - 0.9 * trust * snapped + 2.4 * named - 0.1 * trust - 6.1)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return ((1 + np.tanh(logits / 2)) / 2).astype(np.float32)


def pick(proposals: Sequence[Proposal], probability: np.ndarray) -> tuple[list[Proposal], float]:
    """Add proposals while that raises the IoU to be expected under `probability`. Returns that IoU too."""
    worth = np.where(probability > min(0.2, probability.max() / 2), probability, 0).ravel()
    masks = np.array([p.mask.ravel() for p in proposals], np.float32)
    rough = np.array([1 if p.quality else 0.88 for p in proposals])  # SAM's edges are worth more
    free = np.ones_like(worth)
    picked: list[Proposal] = []
    best = hit = area = 0.0
    while True:
        hits, areas = hit + np.einsum("pi,i", masks, worth * free) * rough, area + np.einsum("pi,i", masks, free)
        expected = hits / (worth.sum() + areas - hits + 1e-9)
        index = expected.argmax()
        if expected[index] <= best + 0.005:
            return picked, best
        best, hit, area = float(expected[index]), hits[index], areas[index]
        free *= 1 - masks[index]
        picked.append(proposals[index])


def as_instances(picked: Sequence[Proposal], probability: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """A proposal that lies well inside another is a part of the same object."""
    objects: list[np.ndarray] = []
    for proposal in sorted(picked, key=lambda p: -np.count_nonzero(p.mask)):
        shares = [np.mean(logits[proposal.mask] > 0) for logits in objects]
        if shares and max(shares) > 0.3:
            owner = int(np.argmax(shares))
            objects[owner] = np.maximum(objects[owner], proposal.logits)
        else:
            objects.append(proposal.logits)
    return [(float(probability[logits > 0].mean()), logits) for logits in objects]
