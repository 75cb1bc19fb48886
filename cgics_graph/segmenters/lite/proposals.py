"""Masks that may be the target, and the choice among them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch

from cgics_graph.masks import Mask
from cgics_graph.segmenters.lite.likeness import WARM, warm_pieces
from cgics_graph.segmenters.lite.maps import Map, blurred, grown

SIDE = 128  # SAM's masks come at this size
SIZE = (SIDE, SIDE)
NOTHING = np.full(SIZE, -32, np.float32)
Draw = Callable[[Any], list[tuple[np.ndarray, np.ndarray]]]

FEW_PIECES = 5
MOST_PIECES = 48
FEW_POINTS = 6
UNEXPLAINED = 0.55  # a place this warm, which no mask covers yet, is worth a click
CLEAN = 0.7  # SAM's estimate for a mask with no ragged parts
CLICK_BLUR = 1.5
CLICK_RADIUS = 6
ROUGH_SLOPE = 10  # turns heat into logits as steep as SAM's
ROUGH = 0.88  # what a hit is worth in a mask without SAM's edges
UNCOVERED = 0.7  # what heat is worth where SAM has drawn nothing
LEAST_VOTE = 0.05
LEVELS = np.linspace(0.05, 0.95, 10)  # as shares of the highest probability
LEAST_GAIN = 0.002  # in expected IoU
INSIDE = 0.3  # a proposal with this share in a larger one is a part of it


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


def at(places: Sequence[Any], draw: Draw) -> list[Proposal]:
    """SAM's masks for boxes, or for points."""
    drawn = (Proposal(logits, float(quality)) for masks in draw(places) for logits, quality in zip(*masks, strict=True))
    return [proposal for proposal in drawn if proposal.mask.any()]


def from_heat(heat: Map, draw: Draw, many: bool) -> list[Proposal]:
    """Each warm piece as it is, and as SAM draws its box; then SAM at each warm spot that is not yet explained."""
    pieces = warm_pieces(heat, MOST_PIECES if many else FEW_PIECES)
    slope = (heat - WARM) * ROUGH_SLOPE
    proposals = [Proposal(np.where(grown(piece, 3), slope, -WARM * ROUGH_SLOPE), 0) for _, piece in pieces]
    proposals += at([box for box, _ in pieces], draw)
    left = heat.copy()
    for _ in range(MOST_PIECES if many else FEW_POINTS):
        if left.max() < UNEXPLAINED:
            break
        row, column = np.unravel_index(blurred(left, CLICK_BLUR).argmax(), SIZE)
        clicked = at([((int(column) + 0.5) / SIDE, (int(row) + 0.5) / SIDE)], draw)
        warm = [proposal for proposal in clicked if heat[proposal.mask].mean() > WARM]
        # One of SAM's answers to a click is often the whole scene. Dozens of those would outvote the rest.
        proposals += [proposal for proposal in warm if proposal.quality > CLEAN] if many else clicked
        for proposal in warm:
            left[grown(proposal.mask, 5)] = 0
        cv2.circle(left, (int(column), int(row)), CLICK_RADIUS, 0, -1)
    return proposals


def painted(values: Iterable[tuple[Proposal, float]]) -> Map:
    """At each pixel, the highest value of the proposals that cover it."""
    canvas = np.zeros(SIZE, np.float32)
    for proposal, value in values:
        np.maximum(canvas, value, out=canvas, where=proposal.mask)
    return canvas


def snapped(heat: Map, proposals: Sequence[Proposal]) -> Map:
    """The heat, evened out within SAM's masks, which gives it objects' edges."""
    total, votes = np.zeros_like(heat), np.zeros_like(heat)
    for proposal in proposals:
        if proposal.quality:
            vote = proposal.quality**2 + LEAST_VOTE
            total[proposal.mask] += vote * heat[proposal.mask].mean()
            votes[proposal.mask] += vote
    return np.where(votes > 0, total / np.maximum(votes, LEAST_VOTE), UNCOVERED * heat)


def warmest(heat: Map, proposals: Sequence[Proposal]) -> Map:
    """At each pixel, the mean heat of the warmest clean mask that covers it.

    A part is so judged by its own mask, where `snapped` would dilute it with that of the whole.
    """
    return painted((proposal, proposal.quality * float(heat[proposal.mask].mean())) for proposal in proposals)


def expected_iou(hits: Any, area: Any, target_area: Any) -> Any:
    """Of a mask of `area`, when `hits` of its pixels and `target_area` in all are expected to be the target."""
    return hits / (target_area + area - hits + 1e-9)


def pick(proposals: Sequence[Proposal], probability: Map) -> tuple[list[Proposal], float]:
    """Add proposals, or cut them out, while that raises the IoU to be expected under `probability`.

    A doubtful region is the target as a whole or not at all. So the IoU is averaged over possible truths, each being
    the pixels above one level, and a large doubtful region cannot outweigh a small sure one. Cutting out takes the
    rider off the motorcycle. Returns what is left of those added, and that IoU.
    """
    if not proposals:
        return [], 0
    truths = torch.from_numpy(probability.reshape(-1, 1) > LEVELS * probability.max()).float()
    masks = torch.from_numpy(np.array([proposal.mask.ravel() for proposal in proposals], np.float32))
    is_drawn = torch.tensor([proposal.quality > 0 for proposal in proposals])
    worth = torch.where(is_drawn, 1, ROUGH)[:, None]
    # Hits have a row for each proposal, and a column for each truth.
    all_hits = masks @ truths
    all_areas = masks.sum(1, keepdim=True)
    true_areas = truths.sum(0)

    taken = torch.zeros(len(truths), 1)
    hits = torch.zeros(len(LEVELS))
    picked: list[Proposal] = []
    best = 0.0
    while True:
        area = taken.sum()
        taken_hits = masks @ (truths * taken)
        taken_areas = masks @ taken
        hits_if_added = hits + worth * (all_hits - taken_hits)
        if_added = expected_iou(hits_if_added, area + all_areas - taken_areas, true_areas).mean(1)
        hits_if_cut = hits - taken_hits
        if_cut = torch.where(is_drawn, expected_iou(hits_if_cut, area - taken_areas, true_areas).mean(1), 0)
        if max(if_added.max(), if_cut.max()) <= best + LEAST_GAIN:
            return [proposal for proposal in picked if proposal.mask.any()], best

        if if_added.max() >= if_cut.max():
            index = int(if_added.argmax())
            best, hits = float(if_added[index]), hits_if_added[index]
            picked.append(proposals[index])
            taken = torch.maximum(taken, masks[index, :, None])
        else:
            index = int(if_cut.argmax())
            best, hits = float(if_cut[index]), hits_if_cut[index]
            picked = [replace(kept, logits=np.minimum(kept.logits, -proposals[index].logits)) for kept in picked]
            taken = torch.minimum(taken, 1 - masks[index, :, None])


def merged(picked: Sequence[Proposal]) -> list[Proposal]:
    """A proposal that lies well inside another is a part of the same thing."""
    wholes: list[Proposal] = []
    for proposal in sorted(picked, key=lambda proposal: -np.count_nonzero(proposal.mask)):
        shares = [whole.mask[proposal.mask].mean() for whole in wholes]
        if shares and max(shares) > INSIDE:
            owner = int(np.argmax(shares))
            wholes[owner] = replace(wholes[owner], logits=np.maximum(wholes[owner].logits, proposal.logits))
        else:
            wholes.append(proposal)
    return wholes
