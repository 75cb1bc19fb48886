"""What the graph needs from a segmenter."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits
from cgics_graph.method.records import Candidate, Exemplar
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings import SearchSettings


@dataclass(frozen=True)
class Target:
    """What to look for, by example."""

    examples: Sequence[Example]
    counterexamples: Sequence[Photo] = ()


@dataclass(frozen=True)
class Prompt:
    concept: Candidate | None
    exemplars: Sequence[Exemplar]
    target: Target


@dataclass(frozen=True)
class Answer:
    presence: float
    """How likely the target is to be in the query."""
    instances: Sequence[tuple[float, Logits]] = ()
    semantic: Logits | None = None
    """The whole mask, where it is not the union of the instances."""
    quality: float = 1
    """How good the mask is likely to be, if the target is there."""
    used_concept: bool = True


class Segmenter(Protocol):
    """Subclass this and write the three abstract methods. Methods may be called from several threads."""

    batch_size: int = 1
    """How many phrases cost about as much as one."""

    @abstractmethod
    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        """Each phrase's mask on the photo, for RF."""

    @abstractmethod
    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        """The probability that each phrase is in the photo, for QM."""

    @abstractmethod
    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        """The joint prompt."""

    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        """Places in the query that look like the target's one example."""
        return []

    def encode(self, photo: Photo) -> None:
        """A hint that the photo will be needed, given while the MLLM is busy."""

    def outline(self, photo: Photo, box: Box) -> Logits | None:
        """The object in a box that a user drew. None keeps the filled box."""
        return None

    def vocabulary(self, example: Example) -> list[str]:
        """The segmenter's own names for the target, tried when none of the MLLM's is good enough."""
        return []

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo(backend=type(self).__name__)

    @cached_property
    def memory(self) -> ByteCache:
        """Where the graph remembers this segmenter's scores on references."""
        return ByteCache(16)
