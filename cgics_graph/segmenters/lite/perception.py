"""What lite's models see. Each is loaded, and sees a photo, only when something needs it to."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.masks import Box, Point
from cgics_graph.models.hub import fetch, revision
from cgics_graph.segmenters.lite import DETECTOR, FEATURES, MATCHER, NAMES, OUTLINER, WORDS, colour, likeness, models
from cgics_graph.segmenters.lite.matcher import Matcher
from cgics_graph.segmenters.lite.naming import Naming

SAM_SIDE = 512
Drawn = tuple[np.ndarray, np.ndarray]
"""Masks' logits, and SAM's estimate of each one's quality."""


class Perception:
    def __init__(self, device: torch.device, dtype: torch.dtype, in_int8: bool, cache: ByteCache) -> None:
        self._folders = {name: fetch(name) for name in NAMES}
        self._device = device
        self._precision = dtype, in_int8
        self.cache = cache
        self.versions = {name: revision(folder) for name, folder in self._folders.items()}

    @cached_property
    def detector(self) -> models.Detector:
        return models.Detector(self._folders[DETECTOR], self._device, *self._precision)

    @cached_property
    def features(self) -> models.Features:
        return models.Features(self._folders[FEATURES], self._device, *self._precision)

    @cached_property
    def outliner(self) -> models.Outliner:
        return models.Outliner(self._folders[OUTLINER], self._device, *self._precision)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._folders[MATCHER], self._device, *self._precision)

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.detector.classes, models.Words(self._folders[WORDS]))

    def detections(self, photo: Photo) -> models.Detections:
        return self.cache.get_or_make(("detections", photo.key), lambda: self.detector(photo.pixels))

    def class_of(self, phrase: str) -> int:
        return self.cache.get_or_make(("class", phrase), lambda: self.naming.class_of(phrase))

    def draw(self, photo: Photo, places: Sequence[Box] | Sequence[Point]) -> list[Drawn]:
        """What SAM draws at each place. Those that it has not drawn yet go in one batch."""
        drawn = {place: self.cache.get(("drawn", photo.key, place)) for place in places}
        if new := [place for place, found in drawn.items() if found is None]:
            encoded = self.cache.get_or_make(("sam", photo.key), lambda: self.outliner.encode(photo.pixels, SAM_SIDE))
            for place, found in zip(new, self.outliner.draw_each(encoded, new), strict=True):
                drawn[place] = self.cache.put(("drawn", photo.key, place), found)
        return [drawn[place] for place in places]

    def patches(self, photo: Photo, cells: int = models.Features.CELLS) -> Tensor:
        return self.cache.get_or_make(("patches", photo.key, cells), lambda: self.features(photo.pixels, cells))

    def smoothed(self, photo: Photo, cells: int = models.Features.CELLS) -> Tensor:
        key = ("smoothed", photo.key, cells)
        return self.cache.get_or_make(key, lambda: likeness.smoothed(self.patches(photo, cells)))

    def fine_patches(self, photo: Photo, cells: int) -> Tensor:
        """Patches from close up, each joined to the whole photo's patch at its place, which knows the context."""
        close = self.cache.get_or_make(("fine", photo.key, cells), lambda: self.features.close_up(photo.pixels, cells))
        whole = self.patches(photo).permute(2, 0, 1)[None]
        context = functional.interpolate(whole, close.shape[:2], mode="bilinear")[0].permute(1, 2, 0)
        return torch.cat([close, context], -1) / 2**0.5

    def colours(self, photo: Photo, side: int) -> Tensor:
        return self.cache.get_or_make(("colours", photo.key, side), lambda: colour.features(photo.pixels, side))
