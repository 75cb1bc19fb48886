"""RF and QM from a segmenter. RF does not depend on the query, so it is remembered by content."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Logits, Region, filled_boxes
from cgics_graph.method.fidelity import fidelity
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.state import Episode
from cgics_graph.tracing.telemetry import unobserved
from cgics_graph.tracing.thumbnails import mask_thumbnail

FOUND = 0.5  # the presence at which a counter-example rejects a phrase
MEMORY_MB = 16
_memories: dict[int, ByteCache] = {}


def memory_of(segmenter: Segmenter) -> ByteCache:
    """A segmenter's scores on references, kept while it lives. A user's segmenter need not be hashable."""
    segmenter = unobserved(segmenter)
    key = id(segmenter)
    if key not in _memories:
        _memories.setdefault(key, ByteCache(MEMORY_MB))
        weakref.finalize(segmenter, _memories.pop, key, None)
    return _memories[key]


@dataclass(frozen=True)
class _Drawing:
    """A phrase's mask on a reference, and its RF."""

    region: Region
    rf: float

    @classmethod
    def of(cls, logits: Logits, example: Example) -> "_Drawing":
        marked = example.mask
        region = Region.of(logits, marked.shape)
        excluded = filled_boxes(example.exclude, marked.shape)
        return cls(region, fidelity(region.mask, marked, example.counts_as_complete, excluded))

    @property
    def nbytes(self) -> int:
        """Its size, for the cache."""
        return len(self.region.bits)


@dataclass(frozen=True)
class SegmenterScorer:
    """The search's `Scorer`, for one episode."""

    segmenter: Segmenter
    episode: Episode

    @property
    def batch_size(self) -> int:
        return self.segmenter.batch_size

    def rf(self, reference: int, phrases: Sequence[str]) -> list[float]:
        return [drawing.rf for drawing in self._drawings(reference, phrases)]

    def qm(self, phrases: Sequence[str]) -> list[float]:
        """With no query, as in `fit`, every phrase matches, which leaves RF as the score."""
        query = self.episode["query"]
        if query is None or not phrases:
            return [1.0] * len(phrases)
        return [float(presence) for presence in self.segmenter.presence(query, phrases)]

    def rejected(self, phrases: Sequence[str]) -> list[bool]:
        photos = self.episode["counterexamples"]
        return [any(self._presence(photo, phrase) > FOUND for photo in photos) for phrase in phrases]

    def thumbnail(self, reference: int, phrase: str) -> str:
        """The phrase's mask on the reference."""
        (drawing,) = self._drawings(reference, [phrase])
        return mask_thumbnail(drawing.region.mask)

    def _drawings(self, reference: int, phrases: Sequence[str]) -> list[_Drawing]:
        example = self.episode["examples"][reference]
        memory = memory_of(self.segmenter)
        drawings = {phrase: memory.get((example.key, phrase)) for phrase in phrases}
        if new := [phrase for phrase, drawing in drawings.items() if drawing is None]:
            for phrase, logits in zip(new, self.segmenter.on_reference(example, new), strict=True):
                drawings[phrase] = memory.put((example.key, phrase), _Drawing.of(logits, example))
        return [drawings[phrase] for phrase in phrases]

    def _presence(self, photo: Photo, phrase: str) -> float:
        memory = memory_of(self.segmenter)
        return memory.get_or_make((photo.key, phrase), lambda: self.segmenter.presence(photo, [phrase])[0])
