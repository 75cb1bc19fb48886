"""RF and QM from a segmenter. RF does not depend on the query, so it is remembered by content."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.masks import Region, iou
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.state import Episode
from cgics_graph.tracing.thumbnails import mask_thumbnail

FOUND = 0.5  # the presence at which a counter-example rejects a phrase
MEMORY_MB = 16
_memories: dict[int, ByteCache] = {}


def memory_of(segmenter: Segmenter) -> ByteCache:
    """A segmenter's scores on references, kept while it lives. A user's segmenter need not be hashable."""
    key = id(segmenter)
    if key not in _memories:
        _memories[key] = ByteCache(MEMORY_MB)
        weakref.finalize(segmenter, _memories.pop, key, None)
    return _memories[key]


@dataclass(frozen=True)
class SegmenterScorer:
    segmenter: Segmenter
    episode: Episode

    @property
    def batch_size(self) -> int:
        return self.segmenter.batch_size

    def rf(self, reference: int, phrases: Sequence[str]) -> list[float]:
        return [rf for rf, _ in self._drawn(reference, phrases)]

    def thumbnail(self, reference: int, phrase: str) -> str:
        """The phrase's mask on the reference."""
        region = Region.model_validate_json(self._drawn(reference, [phrase])[0][1])
        return mask_thumbnail(region.mask)

    def _drawn(self, reference: int, phrases: Sequence[str]) -> list[tuple[float, str]]:
        example, memory = self.episode["examples"][reference], memory_of(self.segmenter)
        known = {phrase: memory.get((example.key, phrase)) for phrase in phrases}
        if new := [phrase for phrase in known if known[phrase] is None]:
            truth = example.mask
            for phrase, logits in zip(new, self.segmenter.on_reference(example, new), strict=True):
                region = Region.of(logits, truth.shape)
                drawn = iou(region.mask, truth), region.model_dump_json()
                known[phrase] = memory.put((example.key, phrase), drawn)
        return [known[phrase] for phrase in phrases]

    def qm(self, phrases: Sequence[str]) -> list[float]:
        query = self.episode["query"]
        if query is None or not phrases:
            return [1.0] * len(phrases)
        return [float(presence) for presence in self.segmenter.presence(query, phrases)]

    def rejected(self, phrases: Sequence[str]) -> list[bool]:
        return [any(self._found(photo, phrase) for photo in self.episode["counterexamples"]) for phrase in phrases]

    def _found(self, photo: Photo, phrase: str) -> bool:
        segmenter = self.segmenter
        return (
            memory_of(segmenter).get_or_make((photo.key, phrase), lambda: segmenter.presence(photo, [phrase])[0])
            > FOUND
        )
