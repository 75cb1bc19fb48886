"""lite's joint prompt: weigh the concept against the exemplars, for the photo and pixel by pixel.

The weights are logistic fits on two thirds of the development episodes; docs/evaluation.md has the method.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cgics_graph.segmenters.lite.likeness import SIDE
from cgics_graph.segmenters.lite.proposals import Proposal


def faith(rf: float) -> float:
    """How far to rely on a concept: not at all below an RF of 0.2, and fully from 0.7."""
    return min(1, max(0, (rf - 0.2) / 0.5))


def presence(strength: float, resemblance: float, faithful: float = 0, qm: float = 0) -> float:
    """A faithful concept speaks for the target when the detector finds it, and against when it does not."""
    logit = 4.0 * strength + 8.6 * resemblance + faithful * (5.3 * qm - 2.0) - 4.2
    return (1 + math.tanh(logit / 2)) / 2


def belief(
    heat: np.ndarray,
    proposals: Sequence[Proposal],
    concept_class: int,
    faithful: float,
    qm: float,
    relearn: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The probability that each pixel is the target.

    A first guess teaches the regression how the target looks in this very photo, and the heat from that
    makes the second. So detections spread to instances that were missed, and exemplars veto unlike ones.
    """
    detected = [(p, float(heat[p.mask].mean())) for p in proposals if p.sure]
    class_heat = {p.kind: max(q.sure * warmth for q, warmth in detected if q.kind == p.kind) for p, _ in detected}
    named = _painted((p, p.named) for p, _ in detected) * (faithful / max(qm, 0.3))
    # Failing a good name, a class that is warm somewhere in the query stands in for one.
    alike = _painted((p, p.sure * class_heat[p.kind]) for p, _ in detected) * (1 - faithful * qm)
    other = _painted((p, p.sure**2 * (1 - warmth)) for p, warmth in detected if p.kind != concept_class)
    # The name counts most where likeness has missed its whole class.
    by_name = (4.8 - 2.65 * class_heat.get(concept_class, 0)) * named
    first = _sigmoid(3.25 * heat + 5.9 * _snapped(heat, proposals) + by_name + 2.8 * alike - 0.75 * other - 6.55)
    second = _sigmoid(3.65 * heat + 6.1 * _snapped(relearn(first), proposals) + 2.05 * named - 6.45)
    return (first + second) / 2


def closer_belief(heat: np.ndarray, proposals: Sequence[Proposal], guess: np.ndarray) -> np.ndarray:
    """The same in a close-up, whose heat was learnt from the `guess` made on the whole photo."""
    return 0.7 * _sigmoid(3.65 * heat + 6.1 * _snapped(heat, proposals) - 5.5) + 0.3 * guess


def _painted(values: Iterable[tuple[Proposal, float]]) -> np.ndarray:
    canvas = np.zeros((SIDE, SIDE), np.float32)
    for proposal, value in values:
        np.maximum(canvas, value, out=canvas, where=proposal.mask)
    return canvas


def _snapped(heat: np.ndarray, proposals: Sequence[Proposal]) -> np.ndarray:
    """The heat, evened out within SAM's masks, which gives it objects' edges."""
    total, weight = np.zeros_like(heat), np.zeros_like(heat)
    for proposal in proposals:
        if proposal.quality:
            mask, vote = proposal.mask, proposal.quality**2 + 0.05
            total[mask] += vote * heat[mask].mean()
            weight[mask] += vote
    return np.where(weight > 0, total / np.maximum(weight, 1e-6), 0.7 * heat)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return ((1 + np.tanh(logits / 2)) / 2).astype(np.float32)
