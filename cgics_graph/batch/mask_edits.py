"""Reading a mask under `masks/` that a person has painted on, back into objects."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from cgics_graph.batch.pictures import ClassMap, class_map, colour_of, palette
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.errors import InputError
from cgics_graph.io.images import open_image
from cgics_graph.io.regions import pieces, placed
from cgics_graph.masks import Mask, Region

_HALF = 127
_SAME_COLOUR = 48  # how far, in each channel, a brush's colour may be from a class's
_SOFT_EDGE = np.ones((5, 5), np.uint8)  # a patch of a strange colour that is thinner than this is a brush's edge


def read_class_map(path: Path, size_hw: tuple[int, int], class_count: int) -> ClassMap:
    """The classes of a mask that we wrote and an editor saved again: as numbers, in grey or in colour."""
    image = open_image(path, "mask")
    if (image.height, image.width) != size_hw:
        raise InputError(f"it is {image.width} x {image.height}, but its photo is {size_hw[1]} x {size_hw[0]}")
    values = np.asarray(image)
    are_numbers = values.ndim == 2 and image.mode != "F" and values.max() <= class_count
    ours = palette(class_count)
    if are_numbers and (image.mode != "P" or (image.getpalette() or [])[: len(ours)] == ours):
        return values.astype(np.uint8)
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        rgb = values[..., None]
    else:
        rgba = np.asarray(image.convert("RGBA"))
        rgb = np.where(rgba[..., 3:] > _HALF, rgba[..., :3], 0)
    brightest = rgb.max(2)
    if brightest.max() <= class_count and (rgb.min(2) == brightest).all():  # numbers, saved as colours
        return np.rint(brightest).astype(np.uint8)
    if class_count == 1:
        return (brightest > brightest.max() / 2).view(np.uint8)
    classes, strange = _nearest_class(np.broadcast_to(rgb, (*size_hw, 3)).astype(np.uint8), class_count)
    if not cv2.erode(strange.view(np.uint8), _SOFT_EDGE).any():
        return classes
    if are_numbers:  # under another palette
        return values
    raise InputError("it has a colour that is no class's. Paint with the colours that the mask has, or with black")


def _nearest_class(rgb: np.ndarray, class_count: int) -> tuple[ClassMap, Mask]:
    """Each pixel's nearest class, and the pixels that are near none."""
    classes = np.zeros(rgb.shape[:2], np.uint8)
    distance = rgb.max(2)
    for number in range(1, class_count + 1):
        gap = cv2.absdiff(rgb, np.full_like(rgb, colour_of(number))).max(2)
        classes[gap < distance] = number
        distance = np.minimum(distance, gap)
    return classes, distance > _SAME_COLOUR


def repainted(objects: Sequence[LabelledInstance], classes: ClassMap, labels: Sequence[str]) -> list[LabelledInstance]:
    """The objects after their mask became `classes`. Those that the brush did not touch stay exactly as they were.

    New paint joins the object that it touches, or is an object of its own. An object that was cut in two is two.
    """
    before = class_map(objects, labels, classes.shape)
    result = []
    for number, label in enumerate(labels, 1):
        own = [instance for instance in objects if instance.label == label]
        was = before == number
        now = classes == number
        result += own if np.array_equal(was, now) else _repainted_class(own, now, label)
    return result


def _repainted_class(objects: Sequence[LabelledInstance], mask: Mask, label: str) -> list[LabelledInstance]:
    from skimage.measure import regionprops  # imported here, because few runs need it and it is slow to load
    from skimage.segmentation import watershed

    owners = np.zeros(mask.shape, np.int32)
    for number, instance in enumerate(objects, 1):
        owners[instance.window][instance.crop] = number
    # On flat ground, a watershed hands each pixel to the nearest object that it is connected to.
    owners = watershed(np.zeros(mask.shape, np.uint8), np.where(mask, owners, 0), connectivity=2, mask=mask)
    regions = []
    scores = {}
    for found in regionprops(owners):
        old = objects[found.label - 1]
        region = placed(found.image, found.bbox[1], found.bbox[0], mask.shape)
        if region.box == old.box and np.array_equal(found.image, old.crop):
            scores[region] = old.score
        parts = pieces(region)
        regions += parts if len(parts) > len(pieces(old)) else [region]
    unowned = Region.of(mask & (owners == 0))
    regions += [] if unowned.empty else pieces(unowned)
    return [LabelledInstance(**dict(region), label=label, score=scores.get(region, 1)) for region in regions]
