"""CG-ICS's use of SAM3, the same whichever implementation runs the model."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from cgics_graph.cache import ByteCache
from cgics_graph.io.drawing import resize
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits, Pixels, Region, box_of, component_boxes, iou, window_of
from cgics_graph.method.records import Exemplar
from cgics_graph.segmenters.base import Answer, Prompt, Reach, Segmenter, Target
from cgics_graph.settings import SearchSettings

Head = Literal["semantic", "presence", "instances"]
ALL_HEADS: tuple[Head, ...] = ("semantic", "presence", "instances")
SIDE = 1008
CANVASES_MB = 64
# Where the reference and the query lie on the canvas.
LAYOUTS: dict[str, tuple[Box, Box]] = {
    "horizontal": ((0, 0, 0.5, 1), (0.5, 0, 1, 1)),
    "vertical": ((0, 0.4, 1, 1), (0, 0, 1, 0.4)),
}


@dataclass
class Grounding:
    """SAM3's answer to one prompt, from the heads that were asked for."""

    semantic: Logits = field(default_factory=lambda: np.empty(0))
    presence_logit: float = math.nan
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Instance probability x presence, for every instance query."""
    boxes: np.ndarray = field(default_factory=lambda: np.empty(0))
    instances: list[tuple[float, Logits]] = field(default_factory=list)
    """The scores and masks of the queries above the threshold."""


class Sam3Method(Segmenter):
    # An object needs a patch and a half to be seen, and the 200 instance queries run short well before all are used.
    reach = Reach(thinnest=1 / 50, smallest_tile=SIDE // 3, crowd=100)

    @abstractmethod
    def ground(
        self,
        photo: Photo,
        phrases: Sequence[str],
        boxes: Sequence[Box] = (),
        heads: Collection[Head] = ALL_HEADS,
        threshold: float = 0.5,
    ) -> list[Grounding]:
        """Prompt SAM3 with each phrase, each together with all of `boxes`."""

    @cached_property
    def _false_alarms(self) -> ByteCache:
        """The best score that each reference gets in each counter-example."""
        return ByteCache(1)

    @cached_property
    def _canvases(self) -> ByteCache:
        """Each reference's half of the canvas, and its boxes, which are the same for every query."""
        return ByteCache(CANVASES_MB)

    def encode(self, photo: Photo) -> None:
        self.ground(photo, [])

    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        return [found.semantic for found in self.ground(photo, phrases, heads=["semantic"])]

    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        logits = [found.presence_logit for found in self.ground(photo, phrases, heads=["presence"])]
        return [(1 + math.tanh(logit / 2)) / 2 for logit in logits]

    def outline(self, photo: Photo, box: Box) -> Logits | None:
        (found,) = self.ground(photo, [SearchSettings().fallback_text], [box], ["instances"])
        masks = [logits for _, logits in found.instances]
        if not masks:
            return None
        inside = np.zeros(masks[0].shape, bool)
        inside[window_of(box, inside.shape)] = True
        return max(masks, key=lambda logits: iou(logits > 0, inside))

    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        (example,) = target.examples

        def false_alarm(photo: Photo) -> float:
            return self._false_alarms.get_or_make(
                (example.key, photo.key, settings),
                lambda: max((e.score for e in self._stitch(example, photo, settings)), default=0.0),
            )

        floor = max(map(false_alarm, target.counterexamples), default=0)
        return [exemplar for exemplar in self._stitch(example, query, settings) if exemplar.score > floor]

    def _stitch(self, example: Example, query: Photo, settings: SearchSettings) -> list[Exemplar]:
        begun, boxes = self._canvases.get_or_make((example.key, settings), lambda: _half_stitched(example, settings))
        canvas = _with_query(begun, query, settings)
        (found,) = self.ground(canvas, [settings.fallback_text], boxes, ["instances"], settings.instance_threshold)
        half = window_of(LAYOUTS[settings.canvas][1], canvas.size_hw)
        masks = ((score, Region.of(logits, canvas.size_hw).mask[half]) for score, logits in found.instances)
        return [Exemplar(box=box_of(mask), score=score) for score, mask in masks if mask.any()]

    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        concept, boxes = prompt.concept, [exemplar.box for exemplar in prompt.exemplars]
        text = concept.phrase if concept else settings.fallback_text
        (found,) = self.ground(query, [text], boxes, ALL_HEADS, settings.instance_threshold)
        # Boxes drawn in the query all but force this pass to find something, so it cannot vouch for itself.
        # The text-only presence does, as far as the phrase is faithful; the stitch speaks for the rest.
        by_example = max((exemplar.score for exemplar in prompt.exemplars), default=0)
        evidence = concept.rf * (concept.qm or 0) + (1 - concept.rf) * by_example if concept else by_example
        return Answer(math.sqrt(evidence * float(found.scores.max())), found.instances, found.semantic)


def stitched(example: Example, query: Photo, settings: SearchSettings) -> tuple[Photo, list[Box]]:
    """The canvas, and the boxes of the reference's components on it."""
    canvas, boxes = _half_stitched(example, settings)
    return _with_query(canvas, query, settings), boxes


def _half_stitched(example: Example, settings: SearchSettings) -> tuple[Pixels, list[Box]]:
    place = LAYOUTS[settings.canvas][0]
    canvas = _pasted(np.zeros((SIDE, SIDE, 3), np.uint8), example.photo, place)
    boxes = component_boxes(example.mask, settings.component_size, settings.merge_distance, settings.min_component_area)
    left, top, right, bottom = place
    moved = np.array(boxes) * ([right - left, bottom - top] * 2) + [left, top] * 2
    return canvas, [tuple(box) for box in moved.tolist()]


def _with_query(canvas: Pixels, query: Photo, settings: SearchSettings) -> Photo:
    return Photo.of(_pasted(canvas.copy(), query, LAYOUTS[settings.canvas][1]))


def _pasted(canvas: Pixels, photo: Photo, place: Box) -> Pixels:
    part = canvas[window_of(place, canvas.shape)]
    part[:] = resize(photo.pixels, part.shape[:2])
    return canvas
