"""References as users give them, to examples by class."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NotRequired, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.annotations.shapes import DEFAULT_LABEL, fold
from cgics_graph.io.images import UNCHECKED, Array, Bands, ImageSource, Photo, load_photo, path_of
from cgics_graph.io.marked_photo import ANY_CLASS, MarkedPhoto
from cgics_graph.io.markings import Orientation
from cgics_graph.io.mask_images import Background
from cgics_graph.masks import Box, Mask, Point, Region

__all__ = ["DEFAULT_LABEL", "MAX_REFERENCES", "Example", "Label", "Reference", "load_classes", "load_examples"]

MAX_REFERENCES = 100

Label = str | int
Coordinates = Annotated[Sequence[float] | Sequence[Sequence[float]] | Array, UNCHECKED]
"""One box or point, or a list of them, in pixels of the upright photo."""


class Reference(TypedDict):
    """A photo and what is marked on it: a `mask`, or else a `box`, `points` or both."""

    image: ImageSource
    mask: NotRequired[ImageSource | Sequence[ImageSource]]
    """A mask, a stack of masks, or the path of an annotation file."""
    box: NotRequired[Coordinates]
    """x0, y0, x1, y1 around one object."""
    points: NotRequired[Coordinates]
    """x, y on each object."""
    exclude: NotRequired[Coordinates]
    """Boxes around things that are not the target."""
    complete: NotRequired[bool | None]
    """Whether every object of the class in this photo is marked."""
    label: NotRequired[Label | None]
    """Picks one of the mask's classes, or names what is marked."""
    page: NotRequired[int | None]
    """Which of the image's pages is marked, counted from 1."""
    orientation: NotRequired[Orientation | None]
    """How a mask was saved for a photo with an EXIF orientation. Needed only where an error asks for it."""
    background: NotRequired[Background | None]
    """Which side of a black and white mask is not the target. Likewise."""
    original_name: NotRequired[str | None]
    """What the annotation file calls the photo. Likewise."""


class Example(BaseModel):
    """A loaded reference: a photo, and one class's mask at the size of `photo.pixels`."""

    model_config = ConfigDict(frozen=True)

    photo: Photo
    region: Region
    label: str = DEFAULT_LABEL
    objects: tuple[Region, ...] = ()
    """The marked objects one by one, where the reference tells them apart. Their union is `region`.

    Those of `boxes` come first, in the same order, and then those of `points`.
    """
    boxes: tuple[Box, ...] = ()
    """The boxes that the user drew. They stay after the objects in them have been outlined."""
    points: tuple[Point, ...] = ()
    """Likewise the user's clicks, one an object."""
    unoutlined: tuple[int, ...] = ()
    """The positions in `objects` that still hold a filled box or a clicked pixel."""
    exclude: tuple[Box, ...] = ()
    """Boxes around things that are not the target."""
    complete: bool | None = None
    """Whether every object of the class in this photo is marked. None if the user has not said."""

    @property
    def mask(self) -> Mask:
        return self.region.mask

    @property
    def counts_as_complete(self) -> bool:
        """For RF. Unless the user says, a mask marks every object of its class, and boxes or points may mark a few."""
        if self.complete is not None:
            return self.complete
        return not (self.boxes or self.points)

    @cached_property
    def key(self) -> str:
        marks = self.model_dump_json(exclude={"photo", "label"})
        return hashlib.sha256(f"{self.photo.key}{marks}".encode()).hexdigest()

    @property
    def fingerprint(self) -> str:
        """What result folders store to recognise this reference. Unlike `key`, it must be the same in every release."""
        extras = self.model_dump(include={"points", "exclude", "complete"}, exclude_defaults=True)
        marks = f"{self.region.box}{self.region.bits}{extras or ''}"
        return hashlib.sha256(f"{self.photo.key}{marks}".encode()).hexdigest()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """Pydantic would copy the cached key, which other marks make wrong."""
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("key", None)
        return copy


def load_classes(
    references: Any, label: Label | Sequence[Label] | None = None, bands: Bands | None = None
) -> dict[str, list[Example]]:
    """The examples of each class that the references mark, in the references' order.

    Args:
        references: A list of `Reference` dicts, or of examples that were loaded before.
        label: Keeps one class or a list of them, in that order. One label also names what has no name.
        bands: The `photos.bands` setting.

    Example:
        >>> list(load_classes([{"image": "a.jpg", "box": (10, 10, 60, 60), "label": "date"},
        ...                    {"image": "a.jpg", "points": [(200, 90)], "label": "fig"}]))
        ['date', 'fig']
    """
    wanted = _wanted(label)
    every = _read_all(references, wanted, bands)
    known = _known_classes(every)

    classes: dict[str, list[Example]] = {name: [] for name in wanted}
    for one in every:
        if isinstance(one, Example):
            name = _among(wanted, one.label, renamable=known <= {DEFAULT_LABEL})
            if name is not None:
                classes.setdefault(name, []).append(
                    one if name == one.label else one.model_copy(update={"label": name})
                )
            continue
        chosen = _chosen(one, wanted, known)
        for name, marked_as in chosen.items():
            # "Dog" in one file and "dog" in another are one class. In the same file they are two.
            name = _among([other for other in classes if other == name or other not in chosen], name) or name
            classes.setdefault(name, []).append(Example(photo=one.photo, label=name, **one.marks(marked_as)))

    for name, examples in classes.items():
        if not examples:
            raise InputError(unknown("label", name, known or _values(every) or [DEFAULT_LABEL]))
        if len(examples) > MAX_REFERENCES:
            raise InputError(f"There are {len(examples)} references of {name}; the limit is {MAX_REFERENCES}.")
    return classes


def load_examples(references: Any, label: Label | None = None, bands: Bands | None = None) -> list[Example]:
    """`load_classes`, for a caller that takes exactly one class."""
    classes = load_classes(references, label, bands)
    if len(classes) > 1:
        raise InputError(f"The references mark several classes: {', '.join(classes)}. Give a label.")
    return next(iter(classes.values()))


def _wanted(label: Any) -> list[str]:
    if label is None:
        return []
    labels = label if isinstance(label, list | tuple) else [label]
    return list(dict.fromkeys(map(_label_text, labels)))


def _label_text(label: Any) -> str:
    if not isinstance(label, str | int | np.integer) or not str(label).strip():
        raise InputError(f"A label must be a name or a class number, not {label!r:.80}.")
    return str(label)


def _read_all(references: Any, wanted: list[str], bands: Bands | None) -> list[Example | MarkedPhoto]:
    if isinstance(references, Mapping):
        references = [references]
    if not isinstance(references, list | tuple) or not references:
        raise InputError('references must be a non-empty list such as [{"image": ..., "mask": ...}].')
    count = sum(not isinstance(reference, Example) for reference in references)
    if count > MAX_REFERENCES:
        raise InputError(f"There are {count} references; the limit is {MAX_REFERENCES}.")

    every: list[Example | MarkedPhoto] = []
    photos: dict[object, Photo] = {}  # one photo often comes once for each of its boxes
    for reference in references:
        if isinstance(reference, Example):
            every.append(reference)
            continue
        _check(reference)
        image, page = reference["image"], reference.get("page")
        identity = (path_of(image) or id(image), page)
        if identity not in photos:
            photos[identity] = load_photo(image, "reference image", bands, page)
        marked = MarkedPhoto(reference, photos[identity])
        marked.settle_ids(wanted if marked.own_label is None else [marked.own_label])
        every.append(marked)
    return every


def _check(reference: Any) -> None:
    if not isinstance(reference, Mapping):
        raise InputError(f"A reference must be a dict with an image, not {type(reference).__name__}.")
    strays = [key for key in reference if key not in Reference.__annotations__]
    if strays:
        raise InputError(unknown("reference key", strays[0], Reference.__annotations__))
    if reference.get("image") is None:
        raise InputError("A reference needs an image, and either a mask or a box or points.")
    for key, choices in (("orientation", get_args(Orientation)), ("background", get_args(Background))):
        if reference.get(key) not in (None, *choices):
            raise InputError(unknown(key, reference[key], choices))
    for key, kind, words in (
        ("complete", bool, "True or False"),
        ("page", int, "a number"),
        ("original_name", str, "text"),
    ):
        if not isinstance(reference.get(key), kind | None):
            raise InputError(f"A reference's {key} must be {words}, not {reference[key]!r:.80}.")
    if reference.get("label") is not None:
        _label_text(reference["label"])


def _known_classes(every: Sequence[Example | MarkedPhoto]) -> set[str]:
    """The classes that the references name. A plain mask belongs to one of them."""
    known: set[str] = set()
    for one in every:
        if isinstance(one, Example):
            known.add(one.label)
        elif one.own_label is not None:
            known.add(one.own_label)
        elif not one.plain:
            known.update(one.labels)
    # Masks that hold one value each, but not the same one, are class masks.
    values = _values(every)
    return known | values if len(values) > 1 else known


def _values(every: Sequence[Example | MarkedPhoto]) -> set[str]:
    """The values and colours in the masks that no label of their own picks from."""
    unlabelled = [one for one in every if isinstance(one, MarkedPhoto) and one.own_label is None]
    return {value for one in unlabelled for value in one.found.unnamed} - ANY_CLASS


def _among(names: Sequence[str], label: str, renamable: bool = False) -> str | None:
    """`label` as `names` spell it, or None if they leave it out. No names leave nothing out."""
    if not names or label in names:
        return label
    if renamable and len(names) == 1:
        return names[0]
    return next((name for name in names if fold(name) == fold(label)), None)


def _chosen(marked: MarkedPhoto, wanted: list[str], known: set[str]) -> dict[str, str]:
    """The classes that this reference gives an example of, and what its own marks call each."""
    if marked.own_label is not None:
        return _chosen_by_own_label(marked, marked.own_label, wanted, known)
    if not marked.plain:
        picked = {name: marked.found.find(name) for name in wanted or marked.labels}
        return {name: label for name, label in picked.items() if label}

    (value,) = marked.labels
    if picked_by := [name for name in wanted if marked.found.find(name)]:
        return {picked_by[0]: value}
    if not wanted and value in known:
        return {value: value}
    candidates = [name for name in wanted if marked.find(name)] if wanted else sorted(known) or [DEFAULT_LABEL]
    if len({fold(name) for name in candidates}) > 1:
        raise InputError(f"Which of {', '.join(candidates)} does {marked.name} show? Give it a label.")
    return dict.fromkeys(candidates[:1], value)


def _chosen_by_own_label(marked: MarkedPhoto, own: str, wanted: list[str], known: set[str]) -> dict[str, str]:
    marked_as = marked.find(own)
    if marked_as is None:
        raise InputError(f"In {marked.name}: {unknown('label', own, marked.labels)}")
    # A label that only picks a mask's value is no name, so the caller's label may still give it one.
    picks_a_value = marked.found.find(own) in marked.found.unnamed and known == {own}
    renamable = picks_a_value and len(wanted) == 1 and marked.is_free_name(wanted[0])
    by_alias = [name for name in wanted if name != DEFAULT_LABEL and marked.found.find(name) == marked_as]
    name = _among(wanted, own, renamable) or next(iter(by_alias), None)
    return {} if name is None else {name: marked_as}
