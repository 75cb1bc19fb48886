"""What every annotation reader returns, and the rasterising that they share."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from cgics_graph.errors import InputError, unknown
from cgics_graph.masks import Mask

Points = Sequence[Sequence[float]] | np.ndarray
IGNORED = ("__ignore__", "_background_", "__background__")


def fold(text: str) -> str:
    """A name as users think of it, whatever its case or its system's way of storing accents."""
    return unicodedata.normalize("NFC", text).casefold().strip()


@dataclass
class Annotation:
    """The classes marked on one image. A class is rasterised only when it is asked for."""

    size_hw: tuple[int, ...]
    upright: bool = False
    """Whether the format is known to describe the upright photo."""
    painters: dict[str, list[Callable[..., Mask]]] = field(default_factory=dict)
    polygons: dict[str, list[list[float]]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)

    @property
    def labels(self) -> list[str]:
        return [label for label in self.painters if label not in IGNORED]

    def add(self, label: str, paint: Callable[..., Mask], alias: str | None = None, named: bool = True) -> None:
        self.painters.setdefault(label, []).append(paint)
        if alias:
            self.aliases[alias] = label
        if not named:
            self.unnamed.add(label)

    def add_polygon(self, label: str, points: Points) -> None:
        corners = np.asarray(points, float).reshape(-1, 2)
        if not (np.abs(corners) <= 4 * max(self.size_hw)).all():
            raise ValueError(f"a shape of {label!r} has a point that is not a number, or far outside the image")
        if len(corners) >= 3:
            self.painters.setdefault(label, [])
            self.polygons.setdefault(label, []).append(corners.ravel().tolist())

    def add_box(self, label: str, x0: float, y0: float, x1: float, y1: float) -> None:
        self.add_polygon(label, [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])

    def add_crop(self, label: str, crop: Mask, left: int, top: int) -> None:
        def paint() -> Mask:
            mask = np.zeros(self.size_hw, bool)
            window = mask[top : top + crop.shape[0], left : left + crop.shape[1]]
            window[:] = crop[: window.shape[0], : window.shape[1]]
            return mask

        self.add(label, paint)

    def find(self, label: object) -> str | None:
        names = {fold(k): v for k, v in [*self.aliases.items(), *((name, name) for name in self.labels)]}
        return str(label) if str(label) in self.labels else names.get(fold(str(label)))

    def mask(self, label: str) -> Mask:
        mask = np.zeros(self.size_hw, bool)
        if polygons := self.polygons.get(label):
            runs = coco_mask.frPyObjects(polygons, *self.size_hw)
            while len(runs) > 1:  # merging all at once takes quadratic time
                runs = [coco_mask.merge(runs[i : i + 16]) for i in range(0, len(runs), 16)]
            mask |= decode_rle(runs[0])
        for paint in self.painters[label]:
            mask |= paint()
        return mask


def decode_rle(rle: dict[str, Any]) -> Mask:
    """pycocotools fills the rest of the mask with stale memory when the runs fall short, so they are checked."""
    runs = rle["counts"] if isinstance(rle["counts"], list) else _runs(rle["counts"])
    if sum(runs) != np.prod(rle["size"]) or min(runs) < 0:
        raise ValueError("the run lengths of a mask do not add up to its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(rle["size"], order="F")


def _runs(packed: str | bytes) -> list[int]:
    """COCO's text form: signed numbers, five bits a letter; from the fourth on, relative to two back."""
    runs: list[int] = []
    value = shift = 0
    for letter in packed.encode() if isinstance(packed, str) else packed:
        bits = letter - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            runs.append(value - (bool(bits & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def ellipse(centre: Points, radii: Points) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii + centre


def rotated(points: Points, degrees: float) -> np.ndarray:
    corners, angle = np.asarray(points, float), np.radians(degrees)
    centre = corners.mean(0)
    return (corners - centre) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] + centre


def pick_image(names: Sequence[str], photo: str | None) -> int:
    """Which of a file's images is `photo`: the one whose path agrees with it furthest from the end."""
    if photo is None:
        if len(names) == 1:
            return 0
        raise InputError(f"it describes {len(names)} images, so give the photo as a path to choose one.")

    def parts(name: str) -> list[str]:
        return fold(name).replace("\\", "/").split("/")[::-1]

    def agreement(name: str) -> float:
        theirs = parts(name)
        if theirs[0] != ours[0]:
            return 0.5 * (PurePosixPath(theirs[0]).stem == PurePosixPath(ours[0]).stem)
        return np.cumprod([a == b for a, b in zip(ours, theirs, strict=False)]).sum()

    ours = parts(photo)
    scores = [agreement(name) for name in names]
    best = max(scores, default=0)
    if not best:
        raise InputError(unknown("image", Path(photo).name, names[:20]))
    if scores.count(best) > 1:
        raise InputError(f"{scores.count(best)} of its images are named {Path(photo).name}.")
    return scores.index(best)
