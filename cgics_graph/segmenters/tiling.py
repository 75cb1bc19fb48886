"""The joint prompt at the scale that the target needs, for any back end."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Instance, Region, union
from cgics_graph.method.absence import is_absent
from cgics_graph.segmenters.base import Answer, Prompt, Reach, Segmenter, Target
from cgics_graph.segmenters.crops import cropped_counterexamples, cropped_examples
from cgics_graph.segmenters.shapes import marked_objects, marked_thickness, side_of
from cgics_graph.segmenters.tiles import Tile, grid, joined
from cgics_graph.settings import SearchSettings

WORTH_TILING = 1.5  # a photo is left whole up to this many times a tile's side
TILES_ACROSS = 12  # at most, before the overlap; a larger photo gets larger tiles
OVERLAP_SHARES = (0.08, 0.33)  # the least and the most of a tile's side
OVERLAP_OBJECTS = 1.5  # between those, tiles overlap by this many of the reference's objects
CONVINCING = 0.5  # an answer this confident ends the search over scales


class Scale(NamedTuple):
    """The sides, in each photo's own pixels, of crops that show the target equally large. Infinite: no cropping."""

    query: float
    references: tuple[float, ...]


def scales(segmenter: Segmenter, query: Photo, examples: Sequence[Example], settings: SearchSettings) -> list[Scale]:
    """The scales to try, cheapest first.

    The query may show the same view as the reference with more or fewer pixels, or more or less of a scene with
    the same pixels. Where their sizes differ, only looking can tell which.
    """
    reach = segmenter.reach
    if reach is None or not settings.tiles:
        return [Scale(math.inf, (math.inf,) * len(examples))]
    own_sides = [side_of(example.photo.size_hw) for example in examples]
    shares = [marked_thickness(example) / reach.thinnest for example in examples]
    in_pixels = [share * own for share, own in zip(shares, own_sides, strict=True)]
    references = tuple(_needed(side, own, reach) for side, own in zip(in_pixels, own_sides, strict=True))

    query_side = side_of(query.size_hw)
    same_view = _needed(float(np.median(shares)) * query_side, query_side, reach)
    same_pixels = _needed(float(np.median(in_pixels)), query_side, reach)
    larger, smaller = max(same_view, same_pixels), min(same_view, same_pixels)
    sides = [larger, smaller] if larger > WORTH_TILING * smaller else [smaller]
    return [Scale(side, references) for side in sides]


def _needed(side: float, photo_side: float, reach: Reach) -> float:
    side = max(side, reach.smallest_tile, photo_side / TILES_ACROSS)
    return side if photo_side > WORTH_TILING * side else math.inf


def is_whole(scale: Scale) -> bool:
    return all(map(math.isinf, (scale.query, *scale.references)))


def segment_at_scale(segmenter: Segmenter, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
    answers = []
    for scale in scales(segmenter, query, prompt.target.examples, settings):
        answer = _segment(segmenter, query, prompt, scale, settings)
        while finer := _less_crowded(answer, segmenter, query, scale, settings):
            scale = finer
            answer = _segment(segmenter, query, prompt, scale, settings)
        if _confidence(answer) >= CONVINCING:
            return answer
        answers.append(answer)
    return max(answers, key=_confidence)


def _confidence(answer: Answer) -> float:
    return answer.presence * answer.quality if answer.instances or answer.semantic is not None else 0


def _less_crowded(
    answer: Answer, segmenter: Segmenter, query: Photo, scale: Scale, settings: SearchSettings
) -> Scale | None:
    """Half the scale, if the tiles came back as full as the segmenter can make them."""
    reach = segmenter.reach
    if reach is None or reach.crowd is None or not settings.tiles:
        return None
    query_side = side_of(query.size_hw)
    side = min(scale.query, query_side) / 2
    crowded = len(answer.instances) >= reach.crowd * max(1, len(answer.tiles))
    if not crowded or side < max(reach.smallest_tile, query_side / TILES_ACROSS):
        return None
    return Scale(side, tuple(min(own, side) for own in scale.references))


def _segment(segmenter: Segmenter, query: Photo, prompt: Prompt, scale: Scale, settings: SearchSettings) -> Answer:
    if is_whole(scale):
        return _ask(segmenter, query, prompt, settings)
    marked = zip(prompt.target.examples, scale.references, strict=True)
    examples = [crop for example, side in marked for crop in cropped_examples(example, side)]
    target = Target(examples, cropped_counterexamples(prompt.target.counterexamples, scale.query))
    prompt = replace(prompt, target=target)
    if math.isinf(scale.query):
        return _ask(segmenter, query, _for_crop(segmenter, query, prompt, settings), settings)

    pixels = query.full_pixels()
    side = round(scale.query)
    tiles = grid(query.size_hw, side, round(side * _overlap(examples)))
    gathered = _Gathered(query.size_hw)
    for tile in tiles:
        crop = Photo.of(np.ascontiguousarray(pixels[tile.window]))
        gathered.add(tile, _ask(segmenter, crop, _for_crop(segmenter, crop, prompt, settings), settings), settings)
    return replace(gathered.answer(), tiles=[tile.as_box(query.size_hw) for tile in tiles])


def _ask(segmenter: Segmenter, photo: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
    if not (prompt.concept or prompt.exemplars):
        return Answer(presence=0, has_evidence=False)
    return segmenter.segment(photo, prompt, settings)


def _for_crop(segmenter: Segmenter, crop: Photo, prompt: Prompt, settings: SearchSettings) -> Prompt:
    """The prompt, with the concept's match and the exemplars measured again on this crop."""
    concept, target = prompt.concept, prompt.target
    if concept:
        concept = concept.model_copy(update={"qm": float(segmenter.presence(crop, [concept.phrase])[0])})
    exemplars = []
    if settings.use_exemplars:
        for example in target.examples:
            exemplars += segmenter.exemplars(crop, Target([example], target.counterexamples), settings)
    return Prompt(concept, exemplars, target)


def _overlap(examples: Sequence[Example]) -> float:
    """As a share of a tile's side: enough for most objects to lie whole in some tile."""
    lengths = [
        max(region.crop.shape) / side_of(region.size_hw) for example in examples for region in marked_objects(example)
    ]
    return float(np.clip(OVERLAP_OBJECTS * np.median(lengths), *OVERLAP_SHARES))


class _Gathered:
    """The tiles' answers, kept as small regions, so that memory does not grow with their logits."""

    def __init__(self, size_hw: tuple[int, int]) -> None:
        self._size_hw = size_hw
        self._objects: dict[Tile, list[Instance]] = {}
        self._wholes: list[Region] = []
        self._present: list[Answer] = []
        self._absent: list[Answer] = []

    def add(self, tile: Tile, answer: Answer, settings: SearchSettings) -> None:
        verdict = replace(answer, instances=(), semantic=None)
        if is_absent(answer.presence, settings):
            self._absent.append(verdict)
            return
        self._present.append(verdict)
        place = (tile.left, tile.top, self._size_hw)
        self._objects[tile] = [found.moved(*place) for found in answer.objects(tile.size_hw)]
        whole = answer.whole(tile.size_hw)
        if whole is not None and not whole.empty:
            self._wholes.append(whole.moved(*place))

    def answer(self) -> Answer:
        verdicts = self._present or self._absent
        return Answer(
            presence=max(verdict.presence for verdict in verdicts),
            instances=[(found.score, found) for found in joined(self._objects, self._size_hw)],
            semantic=Region.of(union(self._wholes, self._size_hw)) if self._wholes else None,
            quality=float(np.mean([verdict.quality for verdict in verdicts])),
            used_concept=any(verdict.used_concept for verdict in verdicts),
            has_evidence=any(verdict.has_evidence for verdict in verdicts),
        )
