"""The joint prompt for small, thin or shapeless targets, which SAM draws badly: likeness and colour decide."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.lite import colour, likeness, marks, matting, network
from cgics_graph.segmenters.lite.fitted import SOFTENING, Weights
from cgics_graph.segmenters.lite.likeness import Evidence
from cgics_graph.segmenters.lite.maps import Map, blurred, grid_of, log_share, mean_over, resized, smoothly_enlarged
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.shapes import marked_objects

SIDE = 576  # of the maps on which the target is learnt
VERY_THIN = 1.3 / Features.CELLS  # of the photo's side; such objects are worth the finest grid
PEAK = 0.998  # the quantile that stands for the peak, so that one odd patch does not set the scale
HOT = (1 / 3, 2 / 3)  # heat between these fades in as an example of the target's colour
COLD = (1 / 6, 1 / 2)  # and between these fades out as an example of the background's
RING_CELLS = 72
RING_BLUR = 2  # in those cells
RING_FLOOR = 1e-3
BALANCE = 0.2  # less than for whole objects, since boosting a thin target makes its heat spill
OWN_SAY = 0.5  # of the query's first guess, beside one reference
# With many fully marked references, the network has this share of the say. With n of them, it has 1 - 1/n of that.
NETWORK_SAY = 0.4
NETWORK_STEEPNESS = 4  # makes its log odds as steep as those of the weights fitted for the best IoU
NETWORK_GENEROSITY = 1  # the best IoU takes in pixels of less than an even chance
OUTLINE_ROUNDS = 2  # each moves the outline by a pixel or two
NEIGHBOURS_BLUR = 2  # in pixels of the maps
FAINT = 0.1  # a probability under this teaches nothing


class Lesson(NamedTuple):
    """What one reference teaches."""

    key: Hashable
    seen: Evidence
    direction: Tensor
    colours: colour.Classifier
    completed: bool
    """Whether it was learnt from guessed look-alikes, whose outlines are too loose for the network."""
    samples: network.Samples


class Sighting(NamedTuple):
    """The first look at a query."""

    patches: Tensor
    lessons: list[Lesson]
    says: Tensor
    taught: Evidence
    """The lessons' evidence, each by its say, weighing as much as all of them."""
    response: Map
    """1 where the query responds as much as the references' own targets."""


class ByPixels:
    def __init__(self, see: Perception, weights: Weights) -> None:
        self._see = see
        self._weights = weights

    def sight(self, query: Photo, target: Target, thickness: float) -> Sighting:
        """`thickness` is that of the marked objects, as a share of their photos' sides."""
        cells = Features.CLOSEST_CELLS if thickness < VERY_THIN else Features.CLOSE_CELLS
        patches = self._see.fine_patches(query, cells)
        lessons = [self._lesson(example, target, cells) for example in target.examples]
        says = likeness.says(patches @ torch.stack([lesson.direction for lesson in lessons], 1))
        taught = likeness.pooled([lesson.seen for lesson in lessons], says * len(lessons))
        direction = likeness.solve(taught) if len(lessons) > 1 else lessons[0].direction
        return Sighting(patches, lessons, says, taught, (patches @ direction).numpy())

    def presence(self, sighting: Sighting) -> float:
        heat = likeness.of_peak(sighting.response, PEAK)
        look = likeness.look_of(sighting.patches, np.maximum(heat - likeness.WARM, 0))
        resemblance = max(float(look @ functional.normalize(one.seen.look, dim=0)) for one in sighting.lessons)
        strength = float(np.quantile(sighting.response, PEAK))
        return float(self._weights.probability("pixels_presence", strength=strength, resemblance=resemblance))

    def log_odds(self, query: Photo, sighting: Sighting) -> Map:
        colours = self._see.colours(query, SIDE)
        by_regressions = self._by_regressions(colours, sighting)
        full = [lesson for lesson in sighting.lessons if not lesson.completed]
        if len(full) < 2:
            return by_regressions
        key = ("network", *(lesson.key for lesson in full))
        learnt = self._see.cache.get_or_make(key, lambda: network.learn([lesson.samples for lesson in full]))
        by_network = NETWORK_STEEPNESS * (learnt.log_odds(sighting.patches, colours) + NETWORK_GENEROSITY)
        say = NETWORK_SAY * (1 - 1 / len(full))
        return say * by_network + (1 - say) * by_regressions

    def _by_regressions(self, colours: Tensor, sighting: Sighting) -> Map:
        """A first guess teaches how the target looks in this very photo, whatever its light or stain."""
        heat = smoothly_enlarged(likeness.of_peak(sighting.response, PEAK), colours.shape)
        hot = np.interp(heat, HOT, (0, 1)).astype(np.float32) ** 2
        known_colour = _known_colour(colours, sighting, heat, hot)
        first = self._weights.log_odds(
            "pixels_first",
            heat=heat,
            known_colour=known_colour,
            own_colour=colour.vote(colour.learn(colours, hot, 1 - hot).log_odds(colours)),
            extent=log_share(heat > likeness.WARM),
        )

        guess = expit(SOFTENING * first)
        guess[guess < min(FAINT, guess.max() / 2)] = 0
        curved = colour.with_squares(colours)
        cues = {
            "heat": smoothly_enlarged(_learnt_again(sighting, guess), colours.shape),
            "known_colour": known_colour,
            "own_colour": colour.vote(colour.learn(curved, guess, 1 - guess).log_odds(curved)),
        }
        log_odds = self._weights.log_odds("pixels_second", **cues)

        lab = colour.sharpest(colours)
        for _ in range(OUTLINE_ROUNDS):
            guess = expit(SOFTENING * log_odds)
            cues["neighbours"] = blurred(guess, NEIGHBOURS_BLUR)
            cues["local_colour"] = matting.vote(lab, guess)
            log_odds = self._weights.log_odds("pixels_outline", **cues)
        return log_odds

    def _lesson(self, example: Example, target: Target, cells: int) -> Lesson:
        def study() -> Lesson:
            patches = self._see.fine_patches(example.photo, cells)
            colours = self._see.colours(example.photo, SIDE)
            said = marks.read(example, len(marked_objects(example)), patches, colours, marks.TIGHT)
            seen = [likeness.evidence(patches, said.target, said.background, BALANCE)]
            seen += [likeness.counter(self._see.fine_patches(photo, cells)) for photo in target.counterexamples]
            whole = likeness.total(seen)
            colour_rule = colour.learn(colours, said.target, said.background)
            samples = network.samples(patches, colours, said.target)
            return Lesson(key, whole, likeness.solve(whole), colour_rule, said.completed, samples)

        key = ("pixel lesson", example.key, cells, *(photo.key for photo in target.counterexamples))
        return self._see.cache.get_or_make(key, study)


def _known_colour(colours: Tensor, sighting: Sighting, heat: Map, hot: Map) -> Map:
    """The references' colour rule, moved to part the query's hot places from their surroundings.

    Which way the colour differs carries over from photo to photo. Where the line lies does not.
    """
    weights = sighting.says @ torch.stack([lesson.colours.weights for lesson in sighting.lessons])
    log_odds = colour.Classifier(weights, 0).log_odds(colours)
    around = resized(blurred(resized(hot, grid_of(hot.shape, RING_CELLS)), RING_BLUR), heat.shape)
    ring = around * np.interp(heat, COLD, (1, 0)) + RING_FLOOR * (1 - hot)
    return colour.vote(log_odds - (mean_over(log_odds, hot) + mean_over(log_odds, ring)) / 2)


def _learnt_again(sighting: Sighting, guess: Map) -> Map:
    guessed = likeness.evidence(sighting.patches, guess, 1 - guess, BALANCE)
    seen = likeness.total([sighting.taught, guessed.times(OWN_SAY)])
    response = (sighting.patches @ likeness.solve(seen, 2 * likeness.RIDGE)).numpy()
    return response / max(mean_over(response, resized(guess, response.shape)), likeness.TINY)
