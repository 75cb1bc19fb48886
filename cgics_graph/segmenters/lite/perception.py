"""What lite's models see. Each sees a photo once, and only when something needs it to."""

import numpy as np
import torch
from torch import Tensor

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.models.hub import fetch, revision
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.lite import likeness, models
from cgics_graph.segmenters.lite.closeups import reference_views
from cgics_graph.segmenters.lite.likeness import SIDE, Evidence, Likeness
from cgics_graph.segmenters.lite.naming import Naming
from cgics_graph.segmenters.lite.proposals import Place

CELLS = models.Features.CELLS


class Perception:
    def __init__(self, device: torch.device, dtype: torch.dtype, cache: ByteCache) -> None:
        folders = {name: fetch(name) for name in (models.DETECTOR, models.FEATURES, models.OUTLINER, models.WORDS)}
        self._detector = models.Detector(folders[models.DETECTOR], device, dtype)
        self._features = models.Features(folders[models.FEATURES], device, dtype)
        self._outliner = models.Outliner(folders[models.OUTLINER], device, dtype)
        self._naming = Naming(self._detector.classes, models.Words(folders[models.WORDS]))
        self._cache = cache
        self.classes = self._detector.classes
        self.versions = {name: revision(folder) for name, folder in folders.items()}

    def detections(self, photo: Photo) -> models.Detections:
        return self._cache.get_or_make(("detections", photo.key), lambda: self._detector(photo.pixels))

    def class_of(self, phrase: str) -> int:
        return self._cache.get_or_make(("class", phrase), lambda: self._naming.class_of(phrase))

    def named(self, photo: Photo, phrase: str) -> np.ndarray:
        """For each detection, the probability that it is the phrase."""
        index, probabilities = self.class_of(phrase), self.detections(photo).probabilities
        return probabilities[:, index] if index >= 0 else np.zeros(len(probabilities), np.float32)

    def draw(self, photo: Photo, place: Place) -> tuple[np.ndarray, np.ndarray]:
        def draw() -> tuple[np.ndarray, np.ndarray]:
            encoded = self._cache.get_or_make(("sam", photo.key), lambda: self._outliner.encode(photo.pixels, 4 * SIDE))
            return self._outliner.draw(encoded, place)

        return self._cache.get_or_make(("drawn", photo.key, place), draw)

    def likeness(self, query: Photo, target: Target, guess: np.ndarray | None = None, cells: int = CELLS) -> Likeness:
        """`guess`, a probability for each pixel, makes the query one more example."""
        shared = [self._counterexample(photo) for photo in target.counterexamples]
        patches = self._patches(query, cells)
        if guess is not None:
            shared.append(likeness.guessed(patches, guess))
        smoothed = self._cache.get_or_make(("smoothed", query.key, cells), lambda: likeness.smoothed(patches))
        return likeness.likeness(patches, smoothed, [self._example(e) for e in target.examples], shared)

    def resemblance(self, found: Likeness, target: Target) -> float:
        references = [self._example(example) for example in target.examples]
        return likeness.resemblance(found.look, references, [self._patches(p) for p in target.counterexamples])

    def _patches(self, photo: Photo, cells: int = CELLS) -> Tensor:
        return self._cache.get_or_make(("patches", photo.key, cells), lambda: self._features(photo.pixels, cells))

    def _example(self, example: Example) -> Evidence:
        def gather() -> Evidence:
            mask = example.mask
            views = reference_views(example.photo.pixels, mask)
            closer = [likeness.marked(self._features(v.pixels, v.cells), v.mask, v.weight) for v in views]
            return likeness.total([likeness.marked(self._patches(example.photo), mask), *closer])

        return self._cache.get_or_make(("evidence", example.key), gather)

    def _counterexample(self, photo: Photo) -> Evidence:
        return self._cache.get_or_make(("evidence", photo.key), lambda: likeness.marked(self._patches(photo), None))
