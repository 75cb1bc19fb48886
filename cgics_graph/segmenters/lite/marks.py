"""What a reference says is the target and what is not, once its unmarked look-alikes are allowed for."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from cgics_graph.io.references import Example
from cgics_graph.masks import filled_boxes
from cgics_graph.segmenters.lite import colour, likeness
from cgics_graph.segmenters.lite.maps import Map, grown, mean_over, resized

MANY = 12  # someone who marked more objects than this has shown what the rest of the photo is
# A stiff regression cannot learn the marked objects by heart, so it responds to the rest of their kind too.
STIFF = 2e-2
DOUBTFUL = 0.25  # above this, a place is no longer trusted to be background
TOUCHED = 1 / 20  # a patch holds a marked object if it has this share of what the fullest patch has
FAR_BACKGROUND = 0.02  # the colour classifier's trust in unmarked pixels that are not next to a marked object
LOOK_ALIKE_WEIGHT = 0.3
# The marks are taken as incomplete if places that respond this strongly cover this share of the marks' own area.
SURELY_ALIKE = 0.7
INCOMPLETE = 0.4


class Strictness(NamedTuple):
    alike: float
    """The response of a look-alike, where the marked objects average 1."""
    colour_say: float
    doubtful_weight: float
    """How far a doubtful place still counts as the background."""


LOOSE = Strictness(alike=0.5, colour_say=0.25, doubtful_weight=0.03)
"""To miss no look-alike, where SAM will draw the outlines."""
TIGHT = Strictness(alike=0.6, colour_say=0.5, doubtful_weight=0.2)
"""Where the outlines are learnt from the look-alikes too."""


class Marks(NamedTuple):
    """How far each place counts as the target, and as the background."""

    target: Map
    background: Map
    completed: bool = False


def read(example: Example, count: int, patches: Tensor, colours: Tensor, strictness: Strictness = LOOSE) -> Marks:
    """`count` is the number of marked objects. The maps have the size of `colours`."""
    marked = resized(example.mask, colours.shape)
    as_given = Marks(marked, 1 - marked)
    if example.complete or (example.complete is None and count > MANY):
        return as_given

    # What lies right beside a marked object, or in an excluded box, is surely not the target.
    marked_patches = resized(marked, patches.shape)
    touched = marked_patches > marked_patches.max() * TOUCHED
    beside = resized(grown(touched, 3), marked.shape) > 0.5
    certain = beside | filled_boxes(example.exclude, marked.shape)

    def response_to(marks: Marks, yardstick: Map) -> Map:
        return np.where(certain, 0, _response(marks, yardstick, certain, patches, colours, strictness.colour_say))

    response = response_to(as_given, marked)
    if example.complete is None and np.count_nonzero(response > SURELY_ALIKE) <= INCOMPLETE * marked.sum():
        return as_given
    marks = _widened(marked, response, strictness)
    marks = _widened(marked, response_to(marks, marked), strictness)
    # The marked objects may be unusual ones of their kind, so the last round measures against all that were found.
    return _widened(marked, response_to(marks, marks.target), strictness)


def _widened(marked: Map, response: Map, strictness: Strictness) -> Marks:
    alike = response > strictness.alike
    target = np.where(alike, LOOK_ALIKE_WEIGHT, marked)
    background = np.where(alike, 0, np.where(response > DOUBTFUL, strictness.doubtful_weight, 1 - marked))
    return Marks(target.astype(np.float32), background.astype(np.float32), completed=True)


def _response(
    marks: Marks, yardstick: Map, certain: np.ndarray, patches: Tensor, colours: Tensor, colour_say: float
) -> Map:
    """How much each place is like the objects under `yardstick`, in looks and in colour."""
    direction = likeness.solve(likeness.evidence(patches, marks.target, marks.background), STIFF)
    heat = resized((patches @ direction).numpy(), yardstick.shape)
    background = marks.background * np.where(certain, 1, FAR_BACKGROUND)
    log_odds = colour.learn(colours, marks.target, background, STIFF).log_odds(colours)
    off_colour = colour.vote(log_odds) - np.tanh(mean_over(log_odds, yardstick) / colour.SURE)
    return heat / max(mean_over(heat, yardstick), likeness.TINY) + colour_say * off_colour
