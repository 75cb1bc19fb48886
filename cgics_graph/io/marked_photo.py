"""One reference, read: its photo, and everything that is marked on it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import DEFAULT_LABEL, MIN_DRAWN_BOX, Annotation, Kind, fold
from cgics_graph.io.decoding import describe
from cgics_graph.io.images import Photo
from cgics_graph.io.markings import passed_over, read_annotation, upright_parts
from cgics_graph.io.mask_repair import NOISE
from cgics_graph.io.regions import pieces, placed, reduced
from cgics_graph.masks import Box, Point, Region, drawn_boxes, resize_mask, union

MAX_MARKS = 1000  # boxes and points in one reference; the segmenter is asked about each
MAX_OVERHANG = 1.05  # a box that was dragged past the photo's edge ends within this
ANY_CLASS = frozenset({DEFAULT_LABEL, "65535", *map(str, range(240, 256))})
"""White masks, boxes and points say nothing about which class they mark."""
_COLOUR = re.compile("#[0-9a-fA-F]{6}")


class MarkedPhoto:
    """Checks a reference's marks against its photo. They are drawn only for the classes that are asked for."""

    def __init__(self, reference: Mapping[str, Any], photo: Photo) -> None:
        self.reference = reference
        self.photo = photo
        self.own_label = None if reference.get("label") is None else str(reference["label"])
        self.points = _points(reference.get("points"), photo)
        self.exclude = [
            _fractions(box, photo.size_hw) for box in _boxes(reference.get("exclude"), photo, "exclude box")
        ]
        boxes = _boxes(reference.get("box"), photo, "box")
        mask = reference.get("mask")
        if (mask is None) != bool(boxes or self.points):
            raise InputError("A reference needs an image, and either a mask or a box or points.")

        if mask is None:
            self.name = f"the box {boxes[0]}" if boxes else "the points"
            self.found = Annotation(photo.size_hw, upright=True, unnamed={DEFAULT_LABEL})
            for box in boxes:
                self.found.add_box(DEFAULT_LABEL, *box)
            return
        self.name = describe(mask, "mask")
        self.found = read_annotation(mask, photo, reference.get("original_name"), reference.get("background"))
        if not self.found.labels:
            reason = f" In it, {passed_over(self.found)}" if self.found.passed_over else ""
            raise InputError(f"Nothing is marked: {self.name} is empty.{reason}")

    @property
    def labels(self) -> list[str]:
        return self.found.labels or [DEFAULT_LABEL]

    @property
    def plain(self) -> bool:
        """Whether one thing is marked, with no class name."""
        return len(self.labels) == 1 and self.labels[0] in self.found.unnamed

    def settle_ids(self, asked: Sequence[str]) -> None:
        """Read a mask's values as the objects of one class, unless a label asks for one of them."""
        if any(self.found.find(label) for label in asked):
            return
        named_as_one = len(asked) == 1 and self.is_free_name(asked[0])
        if self.found.ids == "yes" or (self.found.ids == "maybe" and named_as_one):
            self.found = self.found.as_objects()

    def find(self, label: str) -> str | None:
        """The marked class that `label` picks, or the plain mask that it can give a name to."""
        if found := self.found.find(label):
            return found
        value = self.labels[0]
        if self.plain and (value in ANY_CLASS or self.is_free_name(label) or _same_colour(value, label)):
            return value
        return None

    def is_free_name(self, label: str) -> bool:
        """A number, a colour or a name from the mask's palette asks for another value than the mask has."""
        return not label.isdigit() and not _COLOUR.fullmatch(label) and fold(label) not in self.found.foreign_names

    def marks(self, label: str) -> dict[str, Any]:
        """The fields of an `Example` for one of the marked classes."""
        parts = upright_parts(self.found, label, self.photo, self.name, self.reference.get("orientation"))
        if not parts and not self.points:
            raise InputError(f"Nothing is marked: {label!r} in {self.name} is empty.")
        full = union([region for _, region in parts], self.photo.size_hw)
        mask = resize_mask(full, self.photo.pixels.shape[:2])

        boxes: list[Box] = []
        filled: list[Region] = []
        outlines: list[Region] = []
        for kind, region in self._objects(parts, full, mask):
            small = reduced(region, mask)
            if small.empty:
                continue
            if kind == "box":
                boxes.append(_fractions(region.box, self.photo.size_hw))
                filled.append(small)
            else:
                outlines.append(small)
        dots = [_dot(point, mask.shape) for point in self.points]
        return {
            "region": Region.of(mask | union(dots, mask.shape) if dots else mask),
            "objects": (*filled, *dots, *outlines),
            "boxes": boxes,
            "points": self.points,
            "unoutlined": range(len(filled) + len(dots)),
            "exclude": self.exclude,
            "complete": self.reference.get("complete"),
        }

    def _objects(
        self, parts: list[tuple[Kind, Region]], full: np.ndarray, mask: np.ndarray
    ) -> list[tuple[Kind, Region]]:
        """The parts as single objects. Empty if the reference does not tell its objects apart."""
        if any(kind != "area" for kind, _ in parts):
            apart = [part for part in parts if part[0] != "area"]
            crowded = [piece for kind, region in parts if kind == "area" for piece in pieces(region)]
            return apart + [("object", piece) for piece in crowded]
        # A mask of filled rectangles alone was painted from boxes.
        min_side = math.ceil(MIN_DRAWN_BOX * len(full) / len(mask))
        if parts and drawn_boxes(full, min_side):
            return [("box", piece) for piece in pieces(Region.of(full))]
        return []


def _same_colour(one: str, other: str) -> bool:
    """Compression moves the colour that a mask was painted in."""
    if not (_COLOUR.fullmatch(one) and _COLOUR.fullmatch(other)):
        return False
    return all(abs(a - b) <= NOISE for a, b in zip(bytes.fromhex(one[1:]), bytes.fromhex(other[1:]), strict=True))


def _rows(given: Any, width: int) -> list[list[float]] | None:
    """One row of numbers or a list of them, as a list. None if it is anything else."""
    try:
        table = np.asarray([] if given is None else given.tolist() if hasattr(given, "tolist") else given, float)
    except (ValueError, TypeError):
        return None
    if table.size and (table.ndim not in (1, 2) or table.shape[-1] != width):
        return None
    if table.size > MAX_MARKS * width:
        raise InputError(f"A reference has {table.size // width} boxes or points; the limit is {MAX_MARKS}.")
    return table.reshape(-1, width).tolist()


def _boxes(given: Any, photo: Photo, role: str) -> list[list[float]]:
    height, width = photo.size_hw
    expected = f"expected x0, y0, x1, y1 in pixels of the {width} x {height} image"
    boxes = _rows(given, 4)
    if boxes is None:
        raise InputError(f"Cannot read the {role} {given!r:.200}: {expected}, or a list of such boxes.")
    for box in boxes:
        x0, y0, x1, y1 = box
        fits_across = -1 <= x0 < width and x0 + 1 <= x1 <= width * MAX_OVERHANG + 1
        fits_down = -1 <= y0 < height and y0 + 1 <= y1 <= height * MAX_OVERHANG + 1
        if not (fits_across and fits_down):
            raise InputError(f"Cannot read the {role} {box}: {expected}.")
    return boxes


def _points(given: Any, photo: Photo) -> list[Point]:
    height, width = photo.size_hw
    expected = f"expected x, y in pixels of the {width} x {height} image"
    points = _rows(given, 2)
    if points is None:
        raise InputError(f"Cannot read the points {given!r:.200}: {expected}, or a list of such points.")
    for x, y in points:
        looks_like_fractions = 0 < x < 1 and 0 < y < 1
        if not (0 <= x <= width and 0 <= y <= height) or looks_like_fractions:
            raise InputError(f"Cannot read the point ({x:g}, {y:g}): {expected}.")
    return [(_centre(x, width), _centre(y, height)) for x, y in dict.fromkeys(map(tuple, points))]


def _centre(coordinate: float, length: int) -> float:
    """The middle of the pixel that was clicked, as a fraction, so that rounding cannot move it to the next one."""
    return (min(int(coordinate), length - 1) + 0.5) / length


def _fractions(box: Sequence[float], size_hw: tuple[int, int]) -> Box:
    height, width = size_hw
    x0, y0, x1, y1 = box
    return max(0, x0 / width), max(0, y0 / height), min(1, x1 / width), min(1, y1 / height)


def _dot(point: Point, size_hw: tuple[int, int]) -> Region:
    """What stands for a clicked object until it has been outlined."""
    x, y = point
    return placed(np.ones((1, 1), bool), int(x * size_hw[1]), int(y * size_hw[0]), size_hw)
