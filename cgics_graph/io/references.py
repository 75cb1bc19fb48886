"""References as users give them, to photos with one upright mask each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal, NotRequired

import cv2
import numpy as np
import yaml
from PIL import Image
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from cgics_graph.errors import CgicsError, InputError, unknown
from cgics_graph.io.annotations.coco import read_coco
from cgics_graph.io.annotations.cvat import read_cvat
from cgics_graph.io.annotations.labelme import read_labelme
from cgics_graph.io.annotations.shapes import Annotation
from cgics_graph.io.annotations.yolo import read_yolo
from cgics_graph.io.files import read_bytes, read_json
from cgics_graph.io.images import Bands, Photo, describe, load_photo, path_of, turn_upright
from cgics_graph.io.mask_images import read_mask_image
from cgics_graph.masks import Box, Mask, Point, Region, iou, resize_mask

MAX_REFERENCES = 100
DEFAULT_LABEL = "target"
_ANY_CLASS = {DEFAULT_LABEL, "65535", *map(str, range(240, 256))}


class Reference(TypedDict):
    image: Any
    mask: NotRequired[Any]
    box: NotRequired[Sequence[float]]
    label: NotRequired[str | int]
    orientation: NotRequired[Literal["upright", "raw"]]
    points: NotRequired[Any]
    exclude: NotRequired[Any]
    complete: NotRequired[bool | None]
    original_name: NotRequired[str]


class Example(BaseModel):
    """A loaded reference: a photo, and the target's mask at the size of `photo.pixels`."""

    model_config = ConfigDict(frozen=True)

    photo: Photo
    region: Region
    label: str = DEFAULT_LABEL
    objects: tuple[Region, ...] = ()
    """The marked objects one by one, where the reference tells them apart. Their union is `region`."""
    boxes: tuple[Box, ...] = ()
    """The boxes that the user drew. They stay after the objects in them have been outlined."""
    points: tuple[Point, ...] = ()
    """Likewise the user's clicks, one an object."""
    exclude: tuple[Box, ...] = ()
    """Boxes around things that are not the target."""
    complete: bool | None = None
    """Whether every object of the class in this photo is marked. None if the user has not said."""

    @property
    def mask(self) -> Mask:
        return self.region.mask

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


def load_classes(references: Any, label: Any = None, bands: Bands | None = None) -> dict[str, list[Example]]:
    labels = [] if label is None else [str(one) for one in (label if isinstance(label, list | tuple) else [label])]
    classes: dict[str, list[Example]] = {}
    if all(isinstance(reference, Example) for reference in _listed(references)):
        for example in references:
            classes.setdefault(example.label, []).append(example)
        return classes
    for name, examples in load_targets(references, labels).items():
        if name in labels or not labels:
            classes[name] = [example.model_copy(update={"label": name}) for example in examples]
    return classes


def load_examples(references: Any, label: object = None) -> list[Example]:
    """The references of one target. A reference that holds several classes needs a label."""
    examples = []
    for reference in _listed(references):
        if isinstance(reference, Example):
            examples.append(reference)
            continue
        marked = _Marked(reference)
        examples.append(marked.example(marked.choose(reference.get("label", label))))
    return examples


def load_targets(references: Any, labels: Sequence[str] = ()) -> dict[str, list[Example]]:
    """The references of every class that they mark, or of `labels` alone."""
    targets: dict[str, list[Example]] = {label: [] for label in labels}
    every = [_Marked(reference) for reference in _listed(references)]
    classes = {label for marked in every for label in marked.found.labels if not marked.plain}
    # Masks that hold one value each, but not the same one, are class masks. White and boxes say no class.
    if len(values := {label for marked in every for label in marked.found.unnamed} - _ANY_CLASS) > 1:
        classes |= values
    for marked in every:
        if (own := marked.reference.get("label")) is not None:
            chosen = {str(own): marked.choose(own)}
        elif labels:
            chosen = {name: label for name in labels if (label := marked.found.find(name))}
            if not chosen and marked.plain and len(labels) == 1:
                chosen = {labels[0]: marked.choose(labels[0])}
        elif marked.plain:
            chosen = {_plain_name(marked, classes): marked.choose(None)}
        else:
            chosen = {label: label for label in marked.found.labels}
        for name, label in chosen.items():
            targets.setdefault(name, []).append(marked.example(label))
    for name, examples in targets.items():
        if not examples:
            raise InputError(unknown("label", name, classes))
    return targets


def _plain_name(marked: "_Marked", classes: set[str]) -> str:
    """The class of a mask that names none, given the classes of the other references."""
    if marked.found.labels[0] in classes:
        return marked.found.labels[0]
    if len(classes) > 1:
        raise InputError(f"Which of {', '.join(sorted(classes))} does {marked.name} show? Give it a label.")
    return next(iter(classes), DEFAULT_LABEL)


def _listed(references: Any) -> Sequence[Any]:
    if isinstance(references, Mapping):
        return [references]
    if not isinstance(references, list | tuple) or not references:
        raise InputError('references must be a non-empty list such as [{"image": ..., "mask": ...}].')
    if len(references) > MAX_REFERENCES:
        raise InputError(f"There are {len(references)} references; the limit is {MAX_REFERENCES}.")
    return references


class _Marked:
    """One reference's photo and everything that is marked on it."""

    def __init__(self, reference: Any) -> None:
        if not isinstance(reference, Mapping):
            raise InputError(f"A reference must be a dict with an image, not {type(reference).__name__}.")
        for key in reference.keys() - Reference.__annotations__.keys():
            raise InputError(unknown("reference key", key, Reference.__annotations__))
        mask, box = reference.get("mask"), reference.get("box")
        if reference.get("image") is None or (mask is None) == (box is None):
            raise InputError("A reference needs an image, and either a mask or a box.")
        if reference.get("orientation") not in (None, "upright", "raw"):
            raise InputError(unknown("orientation", reference["orientation"], ["upright", "raw"]))
        self.reference = reference
        self.photo = load_photo(reference["image"], "reference image")
        self.name = describe(mask, "mask") if box is None else f"the box {box}"
        with self._reading():
            self.found = self._read(mask) if box is None else self._box(box)
        height, width = self.photo.size_hw
        if self.found.size_hw not in ((height, width), self._raw_size):
            raise InputError(
                f"The size of {self.name} is {self.found.size_hw[1]} x {self.found.size_hw[0]}, "
                f"but its image is {width} x {height}."
            )
        if not self.found.labels:
            raise InputError(f"Nothing is marked: {self.name} is empty.")

    @property
    def plain(self) -> bool:
        """Whether this is a lone mask with no class name."""
        return len(self.found.labels) == 1 and self.found.labels[0] in self.found.unnamed

    @property
    def _raw_size(self) -> tuple[int, ...]:
        return self.photo.size_hw[:: -1 if self.photo.orientation >= 5 else 1]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise InputError(f"Cannot read {self.name}: {error} is missing.") from error
        except (ValueError, TypeError, IndexError, AttributeError, SyntaxError, yaml.YAMLError) as error:
            if isinstance(error, CgicsError) and self.name.removeprefix("the mask ") in str(error):
                raise
            raise InputError(f"Cannot read {self.name}: {error}") from error

    def _read(self, source: Any) -> Annotation:
        path = path_of(source)
        match path.suffix.lower() if path else None:
            case ".json" if path:
                data = read_json(path)
                if "shapes" in data:
                    return read_labelme(data, self.photo.size_hw)
                if "annotations" in data:
                    return read_coco(data, self.photo.path)
                raise ValueError("it is neither COCO nor LabelMe JSON")
            case ".xml" if path:
                return read_cvat(read_bytes(path), self.photo.path)
            case ".txt" if path:
                return read_yolo(path, self.photo.size_hw)
        return read_mask_image(source)

    def _box(self, box: Any) -> Annotation:
        (height, width), found = self.photo.size_hw, Annotation(self.photo.size_hw, upright=True)
        x0, y0, x1, y1 = np.asarray(box, float).reshape(4)
        if not (-1 <= x0 <= x1 - 1 <= width * 1.05 and -1 <= y0 <= y1 - 1 <= height * 1.05):
            raise ValueError(f"expected x0, y0, x1, y1 in pixels of the {width} x {height} image")
        found.add_box(DEFAULT_LABEL, x0, y0, x1, y1)
        found.unnamed.add(DEFAULT_LABEL)
        return found

    def choose(self, label: object) -> str:
        labels = self.found.labels
        if label is None and len(labels) > 1:
            raise InputError(f"There are several classes in {self.name}: {', '.join(labels)}. Give a label.")
        if found := (labels[0] if label is None else self.found.find(label)):
            return found
        # A label only names a plain mask, unless the mask's own class number or palette contradicts it.
        if self.plain and not str(label).isdigit() and len(self.found.aliases) <= 2:
            return labels[0]
        raise InputError(f"In {self.name}: {unknown('label', label, labels)}")

    def example(self, label: str) -> Example:
        with self._reading():
            mask = self.found.mask(label)
        if not mask.any():
            raise InputError(f"Nothing is marked: {label!r} in {self.name} is empty.")
        return Example(photo=self.photo, region=Region.of(self._upright(mask)))

    def _upright(self, mask: Mask) -> Mask:
        size_hw = self.photo.pixels.shape[:2]
        stated = self.reference.get("orientation")
        fits_upright = mask.shape == self.photo.size_hw
        if self.photo.orientation == 1 or (fits_upright and mask.shape != self._raw_size):
            return resize_mask(mask, size_hw)
        turned = resize_mask(np.array(turn_upright(Image.fromarray(mask), self.photo.orientation)), size_hw)
        if not fits_upright or stated == "raw":
            return turned
        mask = resize_mask(mask, size_hw)
        if stated or self.found.upright or iou(mask, turned) > 0.95:
            return mask
        # Both ways have the right size. The right one has its outline on the photo's edges.
        as_is, as_turned = (_edge_strength(self.photo, m) for m in (mask, turned))
        if as_is > 1.15 * as_turned or as_turned > 1.4 * as_is:
            return mask if as_is > as_turned else turned
        raise InputError(
            f"The photo has EXIF orientation {self.photo.orientation}, and {self.name} fits it both upright "
            'and as stored. Set the reference\'s "orientation" (--mask-orientation) to "upright" or "raw".'
        )


def _edge_strength(photo: Photo, mask: Mask) -> float:
    """How sharply colour changes across the mask's outline; texture along it cancels out."""
    size_wh = (256, 256)
    colours = cv2.GaussianBlur(cv2.resize(photo.pixels, size_wh, interpolation=cv2.INTER_AREA), (0, 0), 1)
    shape = cv2.GaussianBlur(resize_mask(mask, size_wh).astype(np.float32), (0, 0), 1)
    (cx, cy), (mx, my) = ([cv2.Sobel(p, cv2.CV_32F, *d) for d in ((1, 0), (0, 1))] for p in (colours, shape))
    across = cv2.GaussianBlur(cx * mx[..., None] + cy * my[..., None], (0, 0), 3)
    return float(np.abs(across).sum() / (np.hypot(mx, my).sum() + 1e-6))
