"""The joint prompt for things with an outline: SAM proposes masks, and likeness and the concept choose among them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.io.images import Photo
from cgics_graph.masks import box_of
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.lite import likeness
from cgics_graph.segmenters.lite.closeups import Zoom
from cgics_graph.segmenters.lite.concepts import STILL_FITS, Concepts, Fit
from cgics_graph.segmenters.lite.detections import Cues, Detections, StockName, stand_ins
from cgics_graph.segmenters.lite.fitted import Weights
from cgics_graph.segmenters.lite.lessons import RIDGE, Lesson, lesson_of, ruled_out
from cgics_graph.segmenters.lite.maps import Map, log_share, resized
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIZE, Proposal, from_heat, merged, pick, snapped, warmest

SECOND_SAY = 0.6  # of the second guess, beside the first
CLOSE_UP_SAY = 0.7
# Weights fitted for the best IoU lean towards taking doubtful pixels in, and SAM's masks round a find up to whole
# things. Unless the detector shows that the target is a whole thing, this much is taken off the log odds.
CAUTION = 0.5
NO_CAUTION = 0
DECISIVE = 3.0  # SigLIP's log odds at which a name's fit is about three quarters of its utmost
# A rear window looks much like a windscreen, and only its name tells them apart. So a clash of names rules a find out,
# unless it looks so like the target that a name must be wrong.
CLASH = (0.25, 0.4)  # where a clash starts to count, and counts in full
UNMISTAKABLE = (0.68, 0.76)  # the same for the coverage that outweighs it
COUNTER_MARGIN = 2  # the cost in coverage of being more like a counter-example than like the target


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
        self._detections = Detections(see, concepts)
        self._weights = weights

    def sight(self, query: Photo, target: Target) -> Sighting:
        lessons = [lesson_of(example, target.counterexamples, self._see) for example in target.examples]
        responses = self._see.smoothed(query) @ torch.stack([lesson.broad for lesson in lessons], 1)
        says = likeness.says(responses)
        response = (responses @ says).numpy()
        sharp = self._see.patches(query) @ (says @ torch.stack([lesson.sharp for lesson in lessons]))
        return Sighting(lessons, says, _heat(response), _heat(sharp.numpy()), float(response.max()))

    def presence(
        self, query: Photo, target: Target, sighting: Sighting, name: StockName | None, fit: Fit | None
    ) -> float:
        """`fit` is how well an open phrase fits the most target-like place."""
        patches = self._see.patches(query)
        # Is every part of the target somewhere in the query, and is that where the heat is?
        matches = [(patches.flatten(0, 1) @ lesson.patches.T).max(0) for lesson in sighting.lessons]
        closeness, places = max(matches, key=lambda match: float(match.values.mean()))
        agreement = float(resized(sighting.sharp, patches.shape).ravel()[places.numpy()].mean())
        look = likeness.look_of(patches, np.maximum(sighting.sharp - likeness.WARM, 0))
        resemblance = max(float(look @ functional.normalize(one.seen.look, dim=0)) for one in sighting.lessons)
        rival = max((float((self._see.patches(photo) @ look).max()) for photo in target.counterexamples), default=0)
        coverage = float(closeness.mean()) - COUNTER_MARGIN * max(0, rival - resemblance)
        probability = self._weights.probability(
            "objects_presence",
            coverage=coverage,
            agreement=agreement,
            strength=sighting.strength,
            detected=name.detected if name else 0,
            expected=name.faith if name else 0,
            name_fit=np.tanh((fit.log_odds - STILL_FITS) / DECISIVE) if fit else 0,
        )
        clashing = np.interp(fit.clash, CLASH, (0, 1)) if fit else 0
        mistakable = np.interp(coverage, UNMISTAKABLE, (1, 0))
        return float(probability * (1 - clashing * mistakable))

    def draw(
        self, query: Photo, sighting: Sighting, name: StockName | None, scenery: frozenset[int] | None
    ) -> tuple[list[Proposal], Map, float]:
        """The chosen masks, each pixel's probability, and the IoU to be expected.

        `scenery` is the classes that the references show not to be the target. With None, the detector is not used.
        """
        many = any(lesson.many for lesson in sighting.lessons)
        proposals = [] if scenery is None else self._detections.proposals(query, sighting.heat, name)
        proposals += from_heat(sighting.heat, partial(self._see.draw, query), many)
        allowed = 1 - ruled_out(query, self._see.patches(query), sighting.lessons)
        name_cues = self._detections.cues(query, proposals, name)
        shared = {"warmest": warmest(sighting.blend, proposals), **name_cues}

        # A first guess teaches how the target looks in this very photo. So detections spread to objects that the
        # detector missed, and likeness vetoes those that it should not have found.
        first = self._first_guess(query, sighting, proposals, scenery or frozenset(), shared) * allowed
        even, sharp = self._learnt_again(query, Features.CELLS, sighting, first)
        second = self._second_guess(even, sharp, sighting.heat, proposals, shared) * allowed
        probability = SECOND_SAY * second + (1 - SECOND_SAY) * first
        picked, quality = pick(proposals, probability)
        return merged(picked), probability, quality

    def redrawn(
        self, query: Photo, sighting: Sighting, name: StockName | None, picked: list[Proposal], probability: Map
    ) -> list[Proposal]:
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
        cues = {"warmest": warmest((even + sharp) / 2, proposals)}
        cues |= {cue: zoom.enlarged(values) for cue, values in self._detections.cues(query, picked, name).items()}
        closer = self._second_guess(even, sharp, even, proposals, cues)
        allowed = 1 - ruled_out(photo, self._see.patches(photo, Zoom.CELLS), sighting.lessons)
        # What runs into the close-up's border goes on beyond it, and would come back cut.
        whole = [proposal for proposal in proposals if not zoom.cuts(proposal.mask)]
        chosen, _ = pick(whole, CLOSE_UP_SAY * closer * allowed + (1 - CLOSE_UP_SAY) * guess)
        return [replace(new, logits=zoom.put_back(new.logits)) for new in merged(chosen)] or picked

    def _first_guess(
        self, query: Photo, sighting: Sighting, proposals: Sequence[Proposal], scenery: frozenset[int], shared: Cues
    ) -> Map:
        cues = {"heat": sighting.sharp, "snapped": snapped(sighting.heat, proposals), **shared}
        if "named" in cues:
            return self._weights.chances("named_first", NO_CAUTION, **cues)
        own = torch.cat([lesson.patches for lesson in sighting.lessons])
        nearest = resized((self._see.patches(query) @ own.T).amax(-1).numpy(), SIZE)
        alike = stand_ins(proposals, sighting.heat, scenery)
        return self._weights.chances("objects_first", CAUTION, nearest=nearest, alike=alike, **cues)

    def _second_guess(self, even: Map, sharp: Map, earlier: Map, proposals: Sequence[Proposal], shared: Cues) -> Map:
        """A small target's heat spills further beyond it than a large one's, hence the `earlier` heat's extent."""
        extent = log_share(earlier > likeness.WARM)
        cues = {"heat": sharp, "snapped": snapped(even, proposals), "extent": extent, **shared}
        if "named" in cues:
            return self._weights.chances("named_second", NO_CAUTION, **cues)
        return self._weights.chances("objects_second", CAUTION, **cues)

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
