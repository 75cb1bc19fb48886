"""What the graph needs from a segmenter."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Instance, Logits, Point, Region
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
    instances: Sequence[tuple[float, Logits | Region]] = ()
    """A score and a mask for each object. A `Region` is at the query's full size."""
    semantic: Logits | Region | None = None
    """The whole mask, where it is not the union of the instances."""
    quality: float = 1
    """How good the mask is likely to be, if the target is there."""
    used_concept: bool = True
    has_evidence: bool = True
    """False if there was neither a concept nor an exemplar to go by."""
    tiles: Sequence[Box] = ()
    """The parts of the query that were looked at one by one, if it was tiled."""

    def objects(self, size_hw: tuple[int, int]) -> list[Instance]:
        """The instances at the query's full size, best first."""
        ranked = sorted(self.instances, key=lambda instance: -instance[0])
        drawn = (_instance(_region(mask, size_hw), score) for score, mask in ranked)
        return [instance for instance in drawn if not instance.empty]

    def whole(self, size_hw: tuple[int, int]) -> Region | None:
        """`semantic`, at the query's full size."""
        return None if self.semantic is None else _region(self.semantic, size_hw)


def _instance(region: Region, score: float) -> Instance:
    return Instance(size_hw=region.size_hw, box=region.box, bits=region.bits, score=float(score))


def _region(mask: Logits | Region, size_hw: tuple[int, int]) -> Region:
    return mask if isinstance(mask, Region) else Region.of(mask, size_hw)


@dataclass(frozen=True)
class Reach:
    """What a segmenter can take in at one look. A query beyond it is tiled."""

    thinnest: float
    """The thickness of the thinnest object that it sees well, as a share of the picture's side."""
    smallest_tile: int
    """In pixels. A smaller picture shows it no more detail."""
    crowd: int | None = None
    """So many objects in one answer suggest that it had no room for more."""


class Segmenter(Protocol):
    """Subclass this and write the three abstract methods. Methods may be called from several threads."""

    batch_size: int = 1
    """How many phrases cost about as much as one."""
    photo_batch: int = 1
    """How many photos are worth encoding together."""
    reach: Reach | None = None
    """None: always hand it the whole query."""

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

    def encode_many(self, photos: Sequence[Photo]) -> None:
        """A hint from a folder job that these photos, at most `photo_batch`, come next."""
        return None

    def outline(self, photo: Photo, box: Box) -> Logits | None:
        """The object in a box that a user drew. None keeps the filled box."""
        return None

    def outline_at(self, photo: Photo, point: Point) -> Logits | None:
        """The object that a user clicked on. None if this segmenter cannot tell."""
        return None

    def on_reference(self, example: Example, phrases: Sequence[str]) -> list[Logits]:
        """Each phrase's mask on a reference, for a segmenter that can use the marks to divide the photo."""
        return self.semantic(example.photo, phrases)

    def vocabulary(self, example: Example) -> list[str]:
        """The segmenter's own names for the target, tried when none of the MLLM's is good enough."""
        return []

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo(backend=type(self).__name__)
