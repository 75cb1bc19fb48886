"""Masks that may be the target, and the choice among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cgics_graph.masks import Box, Mask
from cgics_graph.segmenters.lite.likeness import SIDE, warm_pieces

Place = Box | tuple[float, float]
Draw = Callable[[Place], tuple[np.ndarray, np.ndarray]]
MOST_POINTS = 6
ROUGH = 0.88  # what a hit is worth in a mask without SAM's edges


@dataclass(frozen=True)
class Proposal:
    logits: np.ndarray
    quality: float
    """SAM's estimate; zero for a mask that SAM did not draw."""
    named: float = 0
    """The detector's probability that this is the concept."""
    kind: int = -1
    """The detector's likeliest class, if it found this."""
    sure: float = 0
    """That class's probability."""

    @cached_property
    def mask(self) -> Mask:
        return self.logits > 0


def at(place: Place, draw: Draw) -> list[Proposal]:
    return [Proposal(logits, float(quality)) for logits, quality in zip(*draw(place), strict=True)]


def from_heat(heat: np.ndarray, draw: Draw) -> Iterator[Proposal]:
    """The warm pieces themselves, for targets with no outline; then SAM at each warm spot not yet explained."""
    for _, piece in warm_pieces(heat):
        yield Proposal(np.where(_grown(piece, 3), (heat - 0.5) * 10, np.float32(-5)), 0)
    left = heat.copy()
    for _ in range(MOST_POINTS):
        if left.max() < 0.55:
            return
        y, x = divmod(int(cv2.GaussianBlur(left, (0, 0), 1.5).argmax()), SIDE)
        for proposal in at(((x + 0.5) / SIDE, (y + 0.5) / SIDE), draw):
            yield proposal
            if proposal.mask.any() and heat[proposal.mask].mean() > 0.5:
                left[_grown(proposal.mask, 5)] = 0
        cv2.circle(left, (x, y), 6, 0, -1)


def _grown(mask: Mask, size: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)) > 0


def pick(proposals: Sequence[Proposal], probability: np.ndarray) -> tuple[list[Proposal], float]:
    """Add proposals, or cut them out, while that raises the IoU to be expected under `probability`.

    Cutting out takes the rider off the motorcycle. Returns what is left of those added, and that IoU.
    """
    if not proposals:
        return [], 0
    worth = np.where(probability > min(0.1, probability.max() / 2), probability, 0).ravel()
    masks = np.array([p.mask.ravel() for p in proposals], np.float32)
    drawn = np.array([p.quality > 0 for p in proposals])
    taken = np.zeros_like(worth)
    picked: list[Proposal] = []
    best = hit = area = 0.0
    while True:
        gained, grown, lost, shrunk = (
            np.einsum("pi,i", masks, part) for part in (worth * (1 - taken), 1 - taken, worth * taken, taken)
        )
        hits = hit + np.r_[gained * np.where(drawn, 1, ROUGH), -lost * drawn]
        areas = area + np.r_[grown, -shrunk * drawn]
        expected = hits / (worth.sum() + areas - hits + 1e-9)
        step = int(expected.argmax())
        if expected[step] <= best + 0.002:
            return [p for p in picked if p.mask.any()], best
        best, hit, area = float(expected[step]), hits[step], areas[step]
        cut, index = divmod(step, len(proposals))
        if cut:
            picked = [Proposal(np.minimum(p.logits, -proposals[index].logits), p.quality) for p in picked]
        else:
            picked.append(proposals[index])
        taken = np.where(masks[index], np.float32(not cut), taken)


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
