"""A profile: the outcome of a search, in one JSON file that a user can read and correct."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.drawing import data_url
from cgics_graph.io.files import read_versioned, write
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Point, Region
from cgics_graph.models.info import ModelInfo
from cgics_graph.tracing.schema import Trace

_MARKS = ("objects", "boxes", "points", "unoutlined", "exclude", "complete")


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Concept(_Record):
    phrase: str = Field(pattern=r"\S")
    rf: float | None = None
    """For the reader. Each process measures it again, so an edit or another segmenter cannot mislead."""

    @model_validator(mode="before")
    @classmethod
    def _bare_phrase(cls, value: Any) -> Any:
        return {"phrase": value} if isinstance(value, str) else value


class StoredPhoto(_Record):
    name: str | None = None
    size_hw: tuple[int, int]
    png: str = Field(pattern=r"^data:image/png;base64,", repr=False)

    @classmethod
    def of(cls, photo: Photo) -> Self:
        return cls(name=photo.name, size_hw=photo.size_hw, png=data_url(photo.pixels, "png"))

    @cached_property
    def photo(self) -> Photo:
        return Photo.of(load_photo(self.png, "profile's photo").pixels, self.size_hw)


class StoredReference(_Record):
    photo: int = Field(ge=0)
    mask: Region
    # The rest are as in `Example`. Version 1 has none of them.
    objects: tuple[Region, ...] = ()
    boxes: tuple[Box, ...] = ()
    points: tuple[Point, ...] = ()
    unoutlined: tuple[int, ...] = ()
    exclude: tuple[Box, ...] = ()
    complete: bool | None = None

    @classmethod
    def of(cls, example: Example, photo: int) -> Self:
        return cls(photo=photo, mask=example.region, **{name: getattr(example, name) for name in _MARKS})

    def example(self, photo: Photo, label: str) -> Example:
        return Example(photo=photo, region=self.mask, label=label, **{name: getattr(self, name) for name in _MARKS})

    def is_intact(self, photo: Photo) -> bool:
        """Whether the marks decode, and lie on the photo."""
        size_hw = photo.pixels.shape[:2]
        regions_fit = all(region.size_hw == size_hw and region.intact for region in (self.mask, *self.objects))
        marks_fit = all(0 <= value <= 1 for mark in (*self.boxes, *self.points, *self.exclude) for value in mark)
        outlinable = range(min(len(self.objects), len(self.boxes) + len(self.points)))
        return regions_fit and marks_fit and all(position in outlinable for position in self.unoutlined)


class ProfileTarget(_Record):
    label: str
    concepts: list[Concept]
    search_run_id: str | None = None
    """The run that found the concepts."""
    references: list[StoredReference] = Field(min_length=1)


class Profile(_Record):
    format: Literal["cgics-profile"] = "cgics-profile"
    version: Literal[2] = 2
    targets: list[ProfileTarget] = Field(min_length=1)
    segmenter: ModelInfo | None = None
    degraded: bool = False
    counterexamples: list[StoredPhoto] = []
    photos: list[StoredPhoto]
    traces: list[Trace] = Field(default=[], exclude=True, repr=False)
    """The searches behind a freshly fitted profile, one a target. They are not saved with it."""
    _path: str | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        """Where a profile was loaded from is no part of it."""
        return isinstance(other, Profile) and dict(self) == dict(other)

    @field_validator("version", mode="before")
    @classmethod
    def _upgraded(cls, version: Any) -> Any:
        """Version 2 only adds fields that have defaults."""
        return 2 if version == 1 else version

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("two targets have the same label")
        if any(r.photo >= len(self.photos) for target in self.targets for r in target.references):
            raise ValueError("a reference names a photo that is not in the file")
        return self

    @property
    def path(self) -> str | None:
        """The file that `load` read this from."""
        return self._path

    @property
    def labels(self) -> list[str]:
        return [target.label for target in self.targets]

    @property
    def concepts(self) -> list[Concept]:
        """The concepts of a profile with one target."""
        return self.target().concepts

    def target(self, label: object = None) -> ProfileTarget:
        if label is None:
            if len(self.targets) > 1:
                raise InputError(f"The profile has several classes: {', '.join(self.labels)}. Give a label.")
            return self.targets[0]
        for same in (str, fold):
            for target in self.targets:
                if same(target.label) == same(str(label)):
                    return target
        raise InputError(unknown("label", label, self.labels))

    def examples(self, target: ProfileTarget) -> list[Example]:
        pairs = [(stored, self.photos[stored.photo].photo) for stored in target.references]
        if not all(stored.is_intact(photo) for stored, photo in pairs):
            raise InputError(f"The profile is damaged: a mask of {target.label!r} cannot be read.")
        return [stored.example(photo, target.label) for stored, photo in pairs]

    def counter_photos(self) -> list[Photo]:
        return [stored.photo for stored in self.counterexamples]

    def save(self, path: str | PathLike[str]) -> None:
        write(Path(path), self.model_dump_json(indent=1))

    @classmethod
    def of(cls, source: "Profile | str | PathLike[str]") -> "Profile":
        return source if isinstance(source, Profile) else cls.load(source)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Profile":
        if not isinstance(path, str | PathLike):
            raise InputError(f"A profile must be a Profile or a path, not {type(path).__name__}.")
        profile = read_versioned(Path(path), cls)
        profile._path = str(Path(path).absolute())
        return profile
