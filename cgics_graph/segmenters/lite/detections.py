"""What the detector says of a query: masks to choose from, and where the concept or a stand-in for it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cgics_graph.io.images import Photo
from cgics_graph.masks import window_of
from cgics_graph.segmenters.lite.concepts import FAINT, FAITHFUL, LIKELY, Concepts
from cgics_graph.segmenters.lite.maps import Map
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIZE, Proposal, painted

FAITH = (0.2, FAITHFUL)  # the RF at which a concept starts to count, and counts in full
COLD = 0.3  # a detection of another class with no more heat than this in its box is not drawn
DETECTED = 0.5  # a concept detected less surely than this does not help to draw the mask
Cues = dict[str, Map]


class StockName(NamedTuple):
    """A concept that is one of the detector's classes."""

    phrase: str
    rf: float
    qm: float

    @property
    def faith(self) -> float:
        """How far to rely on it, from 0 to 1."""
        return float(np.interp(self.rf, FAITH, (0, 1)))

    @property
    def detected(self) -> float:
        """How surely the target is detected in the query, from 0 to 1."""
        return self.faith * self.qm

    @property
    def is_faithful(self) -> bool:
        """Whether it fits well enough to be reported."""
        return self.rf >= FAITHFUL


class Detections:
    def __init__(self, see: Perception, concepts: Concepts) -> None:
        self._see = see
        self._concepts = concepts

    def proposals(self, query: Photo, heat: Map, name: StockName | None) -> list[Proposal]:
        found = self._see.detections(query)
        sure = found.probabilities.max(1)
        named = self._concepts.named(query, name.phrase) if name else np.zeros_like(sure)
        is_warm = np.array([heat[window_of(box, SIZE)].max() > COLD for box in found.boxes])
        outlines = self._concepts.outlines(query, (named > FAINT) | ((sure > LIKELY) & is_warm), named)
        return [proposal for proposal in outlines if proposal.mask.any()]

    def cues(self, query: Photo, proposals: Sequence[Proposal], name: StockName | None) -> Cues:
        """Where the concept is, by its masks and by its boxes. There are none unless it is surely detected.

        The boxes also hold what SAM leaves out, such as a sofa's other end.
        """
        if name is None or name.detected <= DETECTED:
            return {}
        named = self._concepts.named(query, name.phrase)
        boxes = self._see.detections(query).boxes
        boxed = np.zeros(SIZE, np.float32)
        for index in np.flatnonzero(named > FAINT):
            window = window_of(boxes[index], SIZE)
            boxed[window] = np.maximum(boxed[window], named[index])
        masked = painted((proposal, proposal.named) for proposal in proposals)
        return {"named": masked / name.qm, "boxed": boxed / name.qm}


def stand_ins(proposals: Sequence[Proposal], heat: Map, scenery: frozenset[int]) -> Map:
    """Where the detector sees a class of which some member looks like the target."""
    detected = [proposal for proposal in proposals if proposal.sure and proposal.kind not in scenery]
    class_heat: dict[int, float] = {}
    for proposal in detected:
        warmth = proposal.sure * float(heat[proposal.mask].mean())
        class_heat[proposal.kind] = max(class_heat.get(proposal.kind, 0), warmth)
    return painted((one, one.sure * class_heat[one.kind]) for one in detected)
