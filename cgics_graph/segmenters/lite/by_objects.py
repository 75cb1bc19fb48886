"""The joint prompt for things with an outline: SAM proposes masks, and likeness and the concept choose among them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.io.images import Photo
from cgics_graph.masks import box_of, window_of
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.lite import likeness
from cgics_graph.segmenters.lite.closeups import Zoom
from cgics_graph.segmenters.lite.concepts import FAINT, FAITHFUL, LIKELY, Concepts
from cgics_graph.segmenters.lite.fitted import Weights
from cgics_graph.segmenters.lite.lessons import RIDGE, Lesson, lesson_of, ruled_out
from cgics_graph.segmenters.lite.maps import Map, log_share, resized
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIZE, Proposal, from_heat, merged, painted, pick, snapped, warmest

FAITH = (0.2, 0.7)  # the RF at which a concept starts to count, and counts in full
COLD = 0.3  # a detection of another class with no more heat than this in its box is not drawn
LEAST_QM = 0.3  # detections of the concept are measured against its best one, or against this
SECOND_SAY = 0.6  # of the second guess, beside the first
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
    def detected(self) -> float:
        """How surely the target is detected in the query, from 0 to 1."""
        return self.faith * self.qm

    @property
    def is_faithful(self) -> bool:
        """Whether it fits well enough to be reported."""
        return self.rf >= FAITHFUL


class Sighting(NamedTuple):
    """The first look at a query."""

    lessons: list[Lesson]
    says: Tensor
    heat: Map
    """1 at the most target-like place. An object is about equally warm all over."""
    sharp: Map
    """The same, patch by patch, which shows small things and parts better."""
    strength: float
    """The hottest place's response, where the references' own targets average 1."""

    @property
    def blend(self) -> Map:
        return (self.heat + self.sharp) / 2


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
        sharp = self._see.patches(query) @ (says @ torch.stack([lesson.sharp for lesson in lessons]))
        return Sighting(lessons, says, _heat(response), _heat(sharp.numpy()), float(response.max()))

    def presence(self, query: Photo, target: Target, sighting: Sighting, name: StockName | None, fit: float) -> float:
        """`fit` is how well an open phrase fits the most target-like place, from -1 to 1."""
        patches = self._see.patches(query)
        # Is every part of the target somewhere in the query, and is that where the heat is?
        matches = [(patches.flatten(0, 1) @ lesson.patches.T).max(0) for lesson in sighting.lessons]
        closeness, places = max(matches, key=lambda match: float(match.values.mean()))
        agreement = float(resized(sighting.sharp, patches.shape).ravel()[places.numpy()].mean())
        look = likeness.look_of(patches, np.maximum(sighting.sharp - likeness.WARM, 0))
        resemblance = max(float(look @ functional.normalize(one.seen.look, dim=0)) for one in sighting.lessons)
        rival = max((float((self._see.patches(photo) @ look).max()) for photo in target.counterexamples), default=0)
        return float(
            self._weights.probability(
                "objects_presence",
                coverage=float(closeness.mean()) - COUNTER_MARGIN * max(0, rival - resemblance),
                agreement=agreement,
                resemblance=resemblance,
                strength=sighting.strength,
                detected=name.detected if name else 0,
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
        shared = {"warmest": warmest(sighting.blend, proposals), "named": by_detector["named"]}
        first = self._first_guess(query, sighting, proposals, shared | by_detector) * allowed
        even, sharp = self._learnt_again(query, Features.CELLS, sighting, first)
        second = self._second_guess(even, sharp, sighting.heat, proposals, shared) * allowed
        probability = SECOND_SAY * second + (1 - SECOND_SAY) * first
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
        even, sharp = self._learnt_again(photo, Zoom.CELLS, sighting, guess)
        proposals = [new for new in again if new.mask.any()] + from_heat(even, draw, many=False) + before
        cues = {"warmest": warmest((even + sharp) / 2, proposals), "named": painted((old, old.named) for old in before)}
        closer = self._second_guess(even, sharp, even, proposals, cues)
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
    ) -> dict[str, Any]:
        """Where the detector sees the concept, where a class that looks like the target, and how far to expect it."""
        detected = [(proposal, float(heat[proposal.mask].mean())) for proposal in proposals if proposal.sure]
        class_heat: dict[int, float] = {}
        for proposal, warmth in detected:
            class_heat[proposal.kind] = max(class_heat.get(proposal.kind, 0), proposal.sure * warmth)
        stand_ins = [proposal for proposal, _ in detected if proposal.kind not in scenery]
        trust = name.faith / max(name.qm, LEAST_QM) if name else 0
        detected_at_all = name.detected if name else 0
        return {
            "named": trust * painted((one, one.named) for one, _ in detected),
            "alike": (1 - detected_at_all) * painted((one, one.sure * class_heat[one.kind]) for one in stand_ins),
            "detected": detected_at_all,
        }

    def _first_guess(
        self, query: Photo, sighting: Sighting, proposals: Sequence[Proposal], cues: dict[str, Any]
    ) -> Map:
        own = torch.cat([lesson.patches for lesson in sighting.lessons])
        nearest = resized((self._see.patches(query) @ own.T).amax(-1).numpy(), SIZE)
        even = snapped(sighting.heat, proposals)
        return self._weights.chances("objects_first", heat=sighting.sharp, snapped=even, nearest=nearest, **cues)

    def _second_guess(
        self, even: Map, sharp: Map, earlier: Map, proposals: Sequence[Proposal], cues: dict[str, Any]
    ) -> Map:
        """A small target's heat spills further beyond it than a large one's, hence the `earlier` heat's extent."""
        extent = log_share(earlier > likeness.WARM)
        return self._weights.chances(
            "objects_second", heat=sharp, snapped=snapped(even, proposals), extent=extent, **cues
        )

    def _learnt_again(self, photo: Photo, cells: int, sighting: Sighting, guess: Map) -> tuple[Map, Map]:
        """The heat when the guess is one more reference: of the smoothed patches, and of the plain ones."""
        patches = self._see.patches(photo, cells)
        taught = likeness.pooled([lesson.seen for lesson in sighting.lessons], sighting.says)
        guessed = likeness.evidence(patches, guess, 1 - guess, balance=0).times((cells / Features.CELLS) ** 2)
        direction = likeness.solve(likeness.total([taught, guessed]), RIDGE)
        even, sharp = ((view @ direction).numpy() for view in (self._see.smoothed(photo, cells), patches))
        return _heat(even), _heat(sharp)


def _heat(response: Map) -> Map:
    return resized(likeness.of_peak(response), SIZE)
