"""The object under a click. SAM3's detector takes text and boxes but no points, so SAM 2.1 draws it."""

from functools import cached_property

import torch

from cgics_graph.cache import ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.io.images import Photo
from cgics_graph.masks import Logits, Point
from cgics_graph.models.compute import exclusive
from cgics_graph.models.hub import fetch
from cgics_graph.segmenters.lite import OUTLINER
from cgics_graph.segmenters.lite.models import Outliner

SIDE = 1024
"""The size that SAM 2.1 was trained at."""


class Clicks:
    def __init__(self, device: torch.device, dtype: torch.dtype, cache: ByteCache) -> None:
        self._device = device
        self._dtype = dtype
        self._cache = cache

    @cached_property
    def _outliner(self) -> Outliner:
        """Loaded at the first click, since most references have none."""
        try:
            folder = fetch(OUTLINER)
        except SetupError as error:
            raise SetupError(f"Points need {OUTLINER}. {error} Or mark the object with a box or a mask.") from error
        return Outliner(folder, self._device, self._dtype)

    @exclusive
    def outline(self, photo: Photo, point: Point) -> Logits:
        encoded = self._cache.get_or_make(("clicks", photo.key), lambda: self._outliner.encode(photo.pixels, SIDE))
        masks, qualities = self._outliner.draw(encoded, point)
        return masks[qualities.argmax()]
