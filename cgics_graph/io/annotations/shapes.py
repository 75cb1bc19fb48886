"""What every annotation reader returns, and the rasterising that they share."""

import unicodedata
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pycocotools import mask as coco_mask

from cgics_graph.io.annotations.rle import region_of_rle
from cgics_graph.io.regions import joined, overlap, placed, without
from cgics_graph.masks import Mask, Region, union

Points = Sequence[Sequence[float]] | np.ndarray
Kind = Literal["object", "box", "area"]
"""One outlined object; a box around one object; or an area that may hold any number of them."""

DEFAULT_LABEL = "target"
MIN_DRAWN_BOX = 16  # pixels: a smaller upright rectangle, given as a polygon, may be a true outline
MAX_CLOSING_GAP = 0.1  # between the ends of a closed line, as a share of its smaller extent
_IGNORED = ("__ignore__", "_background_", "__background__")
_BACKGROUND = ("_background_", "__background__", "background")


def fold(text: str) -> str:
    """A name as users think of it, whatever its case or its system's way of storing accents."""
    return unicodedata.normalize("NFC", text).casefold().strip()


@dataclass(frozen=True)
class Shape:
    label: str
    kind: Kind
    draw: Callable[[], Region]
    group: Hashable = None
    """Shapes of a class that share a group are the pieces of one object."""

    @cached_property
    def region(self) -> Region:
        return self.draw()


@dataclass
class Annotation:
    """The shapes marked on one image, in the order they were drawn. A shape is rasterised when it is asked for."""

    size_hw: tuple[int, int]
    upright: bool = False
    """Whether the format is known to describe the upright photo."""
    has_holes: bool = False
    """Whether the format draws holes as shapes of a background class."""
    shapes: list[Shape] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """Other ways to ask for a class, such as its number."""
    unnamed: set[str] = field(default_factory=set)
    """The labels that are only a mask's value or colour."""
    foreign_names: Sequence[str] = ()
    """Names that the mask's palette gives to other values, so that a label cannot give them to these."""
    ids: Literal["no", "maybe", "yes"] = "no"
    """Whether a mask's values number objects of one class."""
    passed_over: list[str] = field(default_factory=list)
    """What was in the file and is not used, in words for the user."""

    @property
    def labels(self) -> list[str]:
        every = dict.fromkeys(shape.label for shape in self.shapes)
        return [label for label in every if label not in _IGNORED and not self._is_hole(label)]

    def _is_hole(self, label: str) -> bool:
        return self.has_holes and fold(label) in _BACKGROUND

    def add(self, label: str, draw: Callable[[], Region], kind: Kind = "object") -> None:
        self.shapes.append(Shape(label, kind, draw))

    def add_polygons(self, label: str, polygons: Sequence[Points], kind: Kind = "object") -> None:
        """One shape, in as many pieces as there are polygons."""
        pieces = [np.asarray(points, float).reshape(-1, 2) for points in polygons]
        if not all((np.abs(corners) <= 4 * max(self.size_hw)).all() for corners in pieces):
            raise ValueError(f"a shape of {label!r} has a point that is not a number, or far outside the image")
        pieces = [corners for corners in pieces if len(corners) >= 3]
        if not pieces:
            self.passed_over.append(f"a polygon of {label!r} with under three points")
            return
        if kind == "object" and len(pieces) == 1 and _is_drawn_box(pieces[0]):
            kind = "box"
        self.add(label, lambda: _filled(pieces, self.size_hw), kind)

    def add_polygon(self, label: str, points: Points) -> None:
        self.add_polygons(label, [points])

    def add_box(self, label: str, x0: float, y0: float, x1: float, y1: float) -> None:
        self.add_polygons(label, [corners_of(x0, y0, x1, y1)], "box")

    def add_crop(self, label: str, crop: Mask, left: int, top: int) -> None:
        self.add(label, lambda: placed(crop, left, top, self.size_hw))

    @contextmanager
    def grouped(self, group: Hashable) -> Iterator[None]:
        """Put the shapes that are added within this into a group."""
        start = len(self.shapes)
        yield
        self.shapes[start:] = [replace(shape, group=group) for shape in self.shapes[start:]]

    def find(self, label: object) -> str | None:
        """The class that `label` asks for, by its name in any case or by an alias."""
        drawn = dict.fromkeys(shape.label for shape in self.shapes if shape.label not in _IGNORED)
        if str(label) in drawn:
            return str(label)
        names = {fold(alias): name for alias, name in self.aliases.items()} | {fold(name): name for name in drawn}
        return names.get(fold(str(label)))

    def as_objects(self) -> "Annotation":
        """A mask's values as the objects of one class that has no name."""
        shapes = [Shape(DEFAULT_LABEL, "object", shape.draw) for shape in self.shapes]
        return replace(self, shapes=shapes, aliases={}, unnamed={DEFAULT_LABEL}, ids="no")

    def parts(self, label: str) -> list[tuple[Kind, Region]]:
        """The class's shapes that cover a pixel, with their holes cut and their groups joined."""
        hole_labels = {name for name in {shape.label for shape in self.shapes} - {label} if self._is_hole(name)}
        holes = [(order, shape) for order, shape in enumerate(self.shapes) if shape.label in hole_labels]
        parts: dict[Hashable, tuple[Kind, Region]] = {}
        for order, shape in enumerate(self.shapes):
            if shape.label != label:
                continue
            region = shape.region
            for hole_order, hole in holes:
                if _cuts(hole.region, shape.region, drawn_later=hole_order > order):
                    region = without(region, hole.region)
            if region.empty:
                continue
            kind = "object" if shape.kind == "box" and region != shape.region else shape.kind
            # Boxes stay apart, since each is outlined by itself.
            key = order if shape.group is None or kind == "box" else ("group", shape.group)
            parts[key] = (kind, joined(parts[key][1], region) if key in parts else region)
        return list(parts.values())

    def mask(self, label: str) -> Mask:
        return union([region for _, region in self.parts(label)], self.size_hw)


def _cuts(hole: Region, region: Region, drawn_later: bool) -> bool:
    """A background shape around an object is a backdrop. One inside it is a hole, whichever was drawn first."""
    shared = overlap(hole, region)
    if not shared or shared == np.count_nonzero(region.crop):
        return False
    return drawn_later or shared == np.count_nonzero(hole.crop)


def _filled(polygons: Sequence[np.ndarray], size_hw: tuple[int, int]) -> Region:
    runs = coco_mask.frPyObjects([corners.ravel().tolist() for corners in polygons], *size_hw)
    while len(runs) > 1:  # merging all at once takes quadratic time
        runs = [coco_mask.merge(runs[i : i + 16]) for i in range(0, len(runs), 16)]
    return region_of_rle(runs[0])


def _is_drawn_box(corners: np.ndarray) -> bool:
    """Exporters write a box as a polygon of its corners."""
    steps = np.roll(corners, 1, axis=0) - corners
    steps = steps[steps.any(1)]
    return len(steps) == 4 and bool((steps == 0).any(1).all()) and np.ptp(corners, axis=0).min() >= MIN_DRAWN_BOX


def corners_of(x0: float, y0: float, x1: float, y1: float) -> np.ndarray:
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float)


def ellipse(centre: Points, radii: Points) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii + centre


def rotated(points: Points, degrees: float, about: Points | None = None) -> np.ndarray:
    """Turned clockwise about a point, by default their centre."""
    corners = np.asarray(points, float)
    centre = corners.mean(0) if about is None else np.asarray(about, float)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (corners - centre) @ [[cos, sin], [-sin, cos]] + centre


def is_closed(points: np.ndarray) -> bool:
    """Whether a line ends where it began, as nearly as a hand can click."""
    if len(points) < 4:
        return False
    gap = np.linalg.norm(points[0] - points[-1])
    return bool(gap <= max(1, MAX_CLOSING_GAP * np.ptp(points, axis=0).min()))
