"""The joint prompt for things with an outline: SAM proposes masks, and likeness and the concept choose among them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from cgics_graph.io.images import Photo
from cgics_graph.masks import box_of, window_of
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.lite import likeness
from cgics_graph.segmenters.lite.closeups import Zoom
from cgics_graph.segmenters.lite.concepts import FAINT, FAITHFUL, LIKELY, Concepts
from cgics_graph.segmenters.lite.fitted import SOFTENING, Weights
from cgics_graph.segmenters.lite.lessons import RIDGE, Lesson, lesson_of, ruled_out
from cgics_graph.segmenters.lite.maps import Map, resized
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIZE, Proposal, from_heat, merged, painted, pick, snapped

FAITH = (0.2, 0.7)  # the RF at which a concept starts to count, and counts in full
COLD = 0.3  # a detection of another class with no more heat than this in its box is not drawn
LEAST_QM = 0.3  # detections of the concept are measured against its best one, or against this
CLOSE_UP_SAY = 0.7
COUNTER_MARGIN = 2  # the cost in coverage of being more like a counter-example than like the target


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
    def is_faithful(self) -> bool:
        """Whether it fits well enough to be reported."""
        return self.rf >= FAITHFUL


class Sighting(NamedTuple):
    """The first look at a query."""

    lessons: list[Lesson]
    says: Tensor
    heat: Map
    """1 at the most target-like place."""
    strength: float
    """That place's response, where the references' own targets average 1."""


class ByObjects:
    def __init__(self, see: Perception, concepts: Concepts, weights: Weights) -> None:
        self._see = see
        self._concepts = concepts
        self._weights = weights

    def sight(self, query: Photo, target: Target) -> Sighting:
        lessons = [lesson_of(example, target.counterexamples, self._see) for example in target.examples]
        responses = self._see.smoothed(query) @ torch.stack([lesson.broad for lesson in lessons], 1)
        says = likeness.says(responses)
        response = (responses @ says).numpy()
        return Sighting(lessons, says, resized(likeness.of_peak(response), SIZE), float(response.max()))

    def presence(self, query: Photo, target: Target, sighting: Sighting, name: StockName | None, fit: float) -> float:
        """`fit` is how well an open phrase fits the most target-like place, from -1 to 1."""
        patches = self._see.patches(query).flatten(0, 1)
        # Is every part of the target somewhere in the query?
        coverage = max(float((patches @ lesson.patches.T).amax(0).mean()) for lesson in sighting.lessons)
        look = likeness.look_of(self._see.patches(query), np.maximum(sighting.heat - likeness.WARM, 0))
        resemblance = max(float(look @ functional.normalize(one.seen.look, dim=0)) for one in sighting.lessons)
        rival = max((float((self._see.patches(photo) @ look).max()) for photo in target.counterexamples), default=0)
        return float(
            self._weights.probability(
                "objects_presence",
                coverage=coverage - COUNTER_MARGIN * max(0, rival - resemblance),
                resemblance=resemblance,
                strength=sighting.strength,
                detected=name.faith * name.qm if name else 0,
                expected=name.faith if name else 0,
                name_fit=fit,
            )
        )

    def draw(
        self, query: Photo, sighting: Sighting, name: StockName | None, scenery: frozenset[int] | None
    ) -> tuple[list[Proposal], Map, float]:
        """The chosen masks, each pixel's probability, and the IoU to be expected.

        `scenery` is the classes that the references show not to be the target. With None, the detector is not used.
        """
        many = any(lesson.many for lesson in sighting.lessons)
        proposals = [] if scenery is None else self._detected(query, sighting.heat, name)
        proposals += from_heat(sighting.heat, partial(self._see.draw, query), many)
        by_detector = self._by_detector(proposals, sighting.heat, name, scenery or frozenset())
        allowed = 1 - ruled_out(query, self._see.patches(query), sighting.lessons)

        # A first guess teaches how the target looks in this very photo. So detections spread to objects that the
        # detector missed, and likeness vetoes those that it should not have found.
        first = self._first_guess(query, sighting, proposals, by_detector) * allowed
        second = self._second_guess(query, Features.CELLS, sighting, first, proposals, by_detector["named"])
        probability = (first + second * allowed) / 2
        picked, quality = pick(proposals, probability)
        return merged(picked), probability, quality

    def redrawn(self, query: Photo, sighting: Sighting, picked: list[Proposal], probability: Map) -> list[Proposal]:
        """A small find, matched and drawn again from close up. Any other is returned as it is."""
        found = np.any([proposal.mask for proposal in picked], 0)
        if not picked or (zoom := Zoom.around(found)) is None:
            return picked
        photo, guess = zoom.photo(query), zoom.enlarged((probability + found) / 2)
        draw = partial(self._see.draw, photo)
        before = [replace(old, logits=zoom.enlarged(old.logits), quality=0) for old in picked]
        before = [old for old in before if old.mask.any()]
        again = [
            replace(old, logits=logits[0], quality=float(quality[0]))
            for old, (logits, quality) in zip(before, draw([box_of(old.mask) for old in before]), strict=True)
        ]
        heat, _ = self._learnt_again(photo, Zoom.CELLS, sighting, guess)
        proposals = [new for new in again if new.mask.any()] + from_heat(heat, draw, many=False) + before
        named = painted((old, old.named) for old in before)
        closer = self._second_guess(photo, Zoom.CELLS, sighting, guess, proposals, named)
        allowed = 1 - ruled_out(photo, self._see.patches(photo, Zoom.CELLS), sighting.lessons)
        # What runs into the close-up's border goes on beyond it, and would come back cut.
        whole = [proposal for proposal in proposals if not zoom.cuts(proposal.mask)]
        chosen, _ = pick(whole, CLOSE_UP_SAY * closer * allowed + (1 - CLOSE_UP_SAY) * guess)
        return [replace(new, logits=zoom.put_back(new.logits)) for new in merged(chosen)] or picked

    def _detected(self, query: Photo, heat: Map, name: StockName | None) -> list[Proposal]:
        found = self._see.detections(query)
        sure = found.probabilities.max(1)
        named = self._concepts.named(query, name.phrase) if name else np.zeros_like(sure)
        is_warm = np.array([heat[window_of(box, SIZE)].max() > COLD for box in found.boxes])
        outlines = self._concepts.outlines(query, (named > FAINT) | ((sure > LIKELY) & is_warm), named)
        return [proposal for proposal in outlines if proposal.mask.any()]

    def _by_detector(
        self, proposals: Sequence[Proposal], heat: Map, name: StockName | None, scenery: frozenset[int]
    ) -> dict[str, Map]:
        """Where the detector sees the concept, and where a class that looks like the target."""
        detected = [(proposal, float(heat[proposal.mask].mean())) for proposal in proposals if proposal.sure]
        class_heat: dict[int, float] = {}
        for proposal, warmth in detected:
            class_heat[proposal.kind] = max(class_heat.get(proposal.kind, 0), proposal.sure * warmth)
        stand_ins = [proposal for proposal, _ in detected if proposal.kind not in scenery]
        trust = name.faith / max(name.qm, LEAST_QM) if name else 0
        doubt = 1 - name.faith * name.qm if name else 1
        return {
            "named": trust * painted((one, one.named) for one, _ in detected),
            "alike": doubt * painted((one, one.sure * class_heat[one.kind]) for one in stand_ins),
        }

    def _first_guess(
        self, query: Photo, sighting: Sighting, proposals: Sequence[Proposal], by_detector: dict[str, Map]
    ) -> Map:
        patches, lessons = self._see.patches(query), sighting.lessons
        sharp = patches @ (sighting.says @ torch.stack([lesson.sharp for lesson in lessons]))
        typical = patches @ likeness.pooled([lesson.seen for lesson in lessons], sighting.says).look
        nearest = (patches @ torch.cat([lesson.patches for lesson in lessons]).T).amax(-1)
        log_odds = self._weights.log_odds(
            "objects_first",
            snapped=snapped(sighting.heat, proposals),
            heat=resized(likeness.of_peak(sharp.numpy()), SIZE),
            typical=snapped(resized(likeness.of_peak(typical.numpy()), SIZE), proposals),
            nearest=resized(nearest.numpy(), SIZE),
            **by_detector,
        )
        return expit(SOFTENING * log_odds).astype(np.float32)

    def _second_guess(
        self, photo: Photo, cells: int, sighting: Sighting, guess: Map, proposals: Sequence[Proposal], named: Map
    ) -> Map:
        even, sharp = self._learnt_again(photo, cells, sighting, guess)
        log_odds = self._weights.log_odds("objects_second", snapped=snapped(even, proposals), heat=sharp, named=named)
        return expit(SOFTENING * log_odds).astype(np.float32)

    def _learnt_again(self, photo: Photo, cells: int, sighting: Sighting, guess: Map) -> tuple[Map, Map]:
        """The heat when the guess is one more reference: of the smoothed patches, and of the plain ones."""
        patches = self._see.patches(photo, cells)
        taught = likeness.pooled([lesson.seen for lesson in sighting.lessons], sighting.says)
        guessed = likeness.evidence(patches, guess, 1 - guess, balance=0).times((cells / Features.CELLS) ** 2)
        direction = likeness.solve(likeness.total([taught, guessed]), RIDGE)
        even, sharp = ((view @ direction).numpy() for view in (self._see.smoothed(photo, cells), patches))
        return resized(likeness.of_peak(even), SIZE), resized(likeness.of_peak(sharp), SIZE)
