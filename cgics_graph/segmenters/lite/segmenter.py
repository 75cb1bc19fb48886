"""The `lite` back end: DETR and SigLIP 2 ground phrases, DINOv2 finds look-alikes, SAM 2.1 or colour draws them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits, Point, Region
from cgics_graph.method.absence import is_absent
from cgics_graph.method.records import Candidate, Exemplar
from cgics_graph.models import int8
from cgics_graph.models.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.info import ModelInfo
from cgics_graph.segmenters.base import Answer, Prompt, Reach, Segmenter, Target
from cgics_graph.segmenters.lite import by_pixels, edges, likeness, marks, objects
from cgics_graph.segmenters.lite.by_objects import ByObjects, Sighting
from cgics_graph.segmenters.lite.concepts import STILL_FITS, Concepts, Fit
from cgics_graph.segmenters.lite.detections import FAITH, StockName
from cgics_graph.segmenters.lite.fitted import SOFTENING, Weights
from cgics_graph.segmenters.lite.lessons import lesson_of
from cgics_graph.segmenters.lite.maps import Map, resized
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIDE, expected_iou
from cgics_graph.segmenters.shapes import marked_objects, marked_thickness, thickness_of
from cgics_graph.settings import SearchSettings, SegmenterSettings

RECIPE = 5
CACHE_MB = 256
THIN = 3.5 / Features.CELLS  # objects under this share of the photo's side may be decided pixel by pixel
WINDING = 0.6  # a shape that fills less of its convex hull than this is a crack or a road, not a blob
SCATTERED = 10  # so many thin warm pieces in a query are a crowd, whatever the references show
SURE = 0.95  # a detection this sure of a faithful concept stands, even if likeness cannot see it
SEEN = 0.5  # the QM above which an open phrase is plainly somewhere in the query
Drawing = tuple[list[tuple[float, Region]], float]
"""Objects with their scores, and how good their mask is likely to be."""


class LiteSegmenter(Segmenter):
    reach = Reach(thinnest=1 / 45, smallest_tile=Features.CLOSE_CELLS * Features.CELL)

    def __init__(self, settings: SegmenterSettings, weights: Weights | None = None) -> None:
        device = pick_device(settings.device)
        dtype = pick_dtype(settings.dtype, device)
        in_int8 = int8.suits(device, settings.dtype)
        self.cache = ByteCache(CACHE_MB if settings.cache_mb is None else settings.cache_mb)
        self._weights = weights or Weights.load()
        self._see = Perception(device, dtype, in_int8, self.cache)
        self._concepts = Concepts(self._see)
        self._by_objects = ByObjects(self._see, self._concepts, self._weights)
        self._by_pixels = by_pixels.ByPixels(self._see, self._weights)
        precision = "int8" if in_int8 else dtype_name(dtype)
        models = self._see.versions
        self.info = ModelInfo(backend="lite", models=models, recipe=RECIPE, device=str(device), dtype=precision)

    @exclusive
    def encode(self, photo: Photo) -> None:
        self._see.patches(photo)

    @exclusive
    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        return [self._concepts.mask(photo, phrase) for phrase in phrases]

    @exclusive
    def on_reference(self, example: Example, phrases: Sequence[str]) -> list[Logits]:
        return [self._concepts.on_reference(example, phrase) for phrase in phrases]

    @exclusive
    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        return [self._concepts.presence(photo, phrase) for phrase in phrases]

    @exclusive
    def vocabulary(self, example: Example) -> list[str]:
        return self._concepts.vocabulary(example)

    @exclusive
    def outline(self, photo: Photo, box: Box) -> Logits:
        ((logits, _),) = self._see.draw(photo, [box])
        return logits[0]

    @exclusive
    def outline_at(self, photo: Photo, point: Point) -> Logits:
        ((logits, quality),) = self._see.draw(photo, [point])
        return logits[quality.argmax()]

    @exclusive
    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        sighting = self._by_objects.sight(query, target)
        strength = float(np.clip(sighting.strength, 0, 1))
        pieces = likeness.warm_pieces(sighting.heat)
        return [Exemplar(box=box, score=strength * float(sighting.heat[piece].max())) for box, piece in pieces]

    @exclusive
    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        concept, target = prompt.concept, prompt.target
        if concept and not prompt.exemplars:
            return self._named_alone(query, concept)
        name: StockName | None = None
        phrase: Candidate | None = None  # a concept that is none of the detector's classes
        if concept and concept.rf > FAITH[0]:
            if all(self._concepts.means_class(example, concept.phrase) for example in target.examples):
                name = StockName(concept.phrase, concept.rf, concept.qm or 0)
            else:
                phrase = concept

        if self._suits_pixels(query, target, name):
            return self._pixel_by_pixel(query, target, phrase, settings)
        answer = self._object_by_object(query, target, name, phrase, settings)
        if concept and name and is_absent(answer.presence, settings) and name.detected > SURE:
            return self._named_alone(query, concept)
        return answer

    def _suits_pixels(self, query: Photo, target: Target, name: StockName | None) -> bool:
        """SAM draws a few small things well from close up, but not a crowd of them, nor a thin, winding one."""
        if self._thickness(target) >= THIN:
            return False
        if name:
            # The detector draws small things loosely, so a low RF alone does not show that the name is wrong.
            is_throng = any(len(marked_objects(example)) > marks.MANY for example in target.examples)
            return is_throng and not name.is_faithful
        is_crowd = any(lesson_of(example, target.counterexamples, self._see).many for example in target.examples)
        return is_crowd or self._marked(query, target).solidity < WINDING

    def _pixel_by_pixel(
        self, query: Photo, target: Target, phrase: Candidate | None, settings: SearchSettings
    ) -> Answer:
        sighting = self._by_pixels.sight(query, target, self._thickness(target))
        presence = self._by_pixels.presence(sighting)
        if is_absent(presence, settings):
            return Answer(presence, used_concept=False)
        fit = self._fit(query, target, likeness.of_peak(sighting.response), phrase)
        instances, quality = self._drawn_by_pixels(query, target, sighting)
        return Answer(presence, instances, quality=quality, used_concept=_fits_query(phrase, fit))

    def _drawn_by_pixels(self, query: Photo, target: Target, sighting: by_pixels.Sighting) -> Drawing:
        log_odds = self._by_pixels.log_odds(query, sighting)
        mask = edges.on_edges(query.pixels, SOFTENING * log_odds, by_pixels.SIDE)
        found = objects.from_pixels(Region.of(mask), self._marked(query, target))
        probability = expit(SOFTENING * log_odds)
        taken = probability[log_odds > 0]
        expected = expected_iou(taken.sum(), len(taken), probability[probability > by_pixels.FAINT].sum())
        quality = self._weights.probability("pixels_quality", expected_iou=expected)
        return _scored(found, probability, query), float(quality)

    def _object_by_object(
        self, query: Photo, target: Target, name: StockName | None, phrase: Candidate | None, settings: SearchSettings
    ) -> Answer:
        sighting = self._by_objects.sight(query, target)
        fit = self._fit(query, target, sighting.sharp, phrase)
        presence = self._by_objects.presence(query, target, sighting, name, fit)
        is_faithful = name is not None and name.is_faithful
        used_concept = is_faithful or _fits_query(phrase, fit)
        if is_absent(presence, settings):
            return Answer(presence, used_concept=bool(is_faithful or phrase))  # SAM need not see this photo

        if name is None and _is_scattered(sighting.sharp, self._thickness(target)):
            closer = self._by_pixels.sight(query, target, self._thickness(target))
            instances, quality = self._drawn_by_pixels(query, target, closer)
        else:
            # With an open phrase the target is none of the detector's classes, so its detections could not help.
            detect = settings.use_concepts and phrase is None
            instances, quality = self._drawn_by_objects(query, target, sighting, name, detect)
        return Answer(presence, instances, quality=quality, used_concept=used_concept)

    def _drawn_by_objects(
        self, query: Photo, target: Target, sighting: Sighting, name: StockName | None, detect: bool
    ) -> Drawing:
        scenery = frozenset().union(*map(self._concepts.scenery, target.examples)) if detect else None
        picked, probability, expected = self._by_objects.draw(query, sighting, name, scenery)
        picked = self._by_objects.redrawn(query, sighting, name, picked, probability)
        drawn = edges.shared_out(query.pixels, [proposal.logits for proposal in picked])
        drawings = [(region, bool(name) and one.named > 0) for region, one in zip(drawn, picked, strict=True)]
        found = objects.from_drawings([pair for pair in drawings if not pair[0].empty], self._marked(query, target))
        quality = self._weights.probability("objects_quality", expected_iou=expected, peak=probability.max())
        return _scored(found, probability, query), float(quality)

    def _fit(self, query: Photo, target: Target, heat: Map, phrase: Candidate | None) -> Fit | None:
        """How well an open phrase fits the query's most target-like place."""
        pieces = likeness.warm_pieces(heat, 1)
        if phrase is None or not pieces:
            return None
        return self._concepts.fit(query, pieces[0][1], phrase.phrase, target.examples)

    def _named_alone(self, query: Photo, concept: Candidate) -> Answer:
        return Answer(concept.qm or 0, self._concepts.instances(query, concept.phrase), quality=concept.rf)

    def _thickness(self, target: Target) -> float:
        def measure(example: Example) -> float:
            return self.cache.get_or_make(("thickness", example.key), lambda: marked_thickness(example))

        return float(np.median([measure(example) for example in target.examples]))

    def _marked(self, query: Photo, target: Target) -> objects.Marked:
        def measure(example: Example) -> objects.Marked:
            return self.cache.get_or_make(("shapes", example.key), lambda: objects.measure(example))

        return objects.together([measure(example) for example in target.examples], query.pixels.shape)


def _fits_query(phrase: Candidate | None, fit: Fit | None) -> bool:
    """Whether an open phrase, which fits the references, also fits the find or is plainly seen in the query."""
    if phrase is None or fit is None:
        return False
    return fit.log_odds > STILL_FITS or (phrase.qm or 0) > SEEN


def _is_scattered(heat: Map, marked: float) -> bool:
    """Whether the query shows a crowd of things that are thinner than the marked ones."""
    is_many = len(likeness.warm_pieces(heat, SCATTERED)) == SCATTERED
    return is_many and thickness_of(heat > likeness.WARM) < min(THIN, marked) * SIDE


def _scored(found: Sequence[Region], probability: Map, query: Photo) -> list[tuple[float, Region]]:
    """Each object at the query's full size, with its pixels' mean probability."""
    at_pixels = resized(probability, query.pixels.shape)
    return [(float(at_pixels[one.window][one.crop].mean()), edges.enlarged(one, query.size_hw)) for one in found]
