"""Mask images as people save them, split into classes."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import Annotation
from cgics_graph.io.files import allowed, read_json, read_text
from cgics_graph.io.images import describe, open_image, orientation_of, path_of, turn_upright
from cgics_graph.masks import Mask

VOC_CLASSES = (  # noqa: SIM905 (shorter)
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()
_VOC_PALETTE_START = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
_VOC_VOID = 0xE0E0C0
_WHITE = 0xFFFFFF
_NOISE = 48  # how far compression moves a colour, per channel
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def read_mask_image(source: Any) -> Annotation:
    name = describe(source, "mask")
    stored = open_image(source, "mask")
    image = turn_upright(stored, orientation_of(stored))
    path = path_of(source)
    if image.mode == "P":
        return _indexed(image, path)
    if image.mode.startswith("I"):
        values, coloured = np.asarray(image), False
    else:
        pixels = _flatten(np.asarray(image) if image.mode == "F" else image)
        coloured = pixels.ndim == 3
        values = _pack(pixels) if coloured else pixels
        if _is_blurred(values, lossy=stored.format in ("JPEG", "MPO")):
            values = _snap(pixels, values, name)
    present = _distinct(values)
    background = 0 if 0 in present or not coloured else _WHITE
    if 0 not in present and not coloured and len(present) == 2 and present[1] > 127 > present[0]:
        background = present[0]
    classes = [value for value in present if value != background]
    void = _VOC_VOID if coloured else _grey_void(values, classes)
    names = _colour_names(path)
    labels = {v: f"#{v:06x}" if coloured else str(v) for v in classes if v != void or len(classes) == 1}
    found = Annotation(values.shape)
    for value, label in labels.items():
        known = names.get(value if coloured else value * 0x010101)
        found.add(known or label, lambda value=value: values == value, alias=label, named=bool(known))
    return found


def _flatten(image: Any) -> np.ndarray:
    """Grey or RGB pixels. Transparent is background; a cut-out of a photo is its alpha alone."""
    if isinstance(image, np.ndarray):
        image = open_image(image, "mask")
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    rgba = np.asarray(image.convert("RGBA"))
    pixels, opaque = rgba[..., :3], rgba[..., 3] > rgba[..., 3].max() // 2
    if not opaque.all():
        if not 2 <= len(np.unique(_pack(pixels[opaque]))) <= 16:
            return opaque.view(np.uint8) * np.uint8(255)
        pixels = pixels * opaque[..., None]
    grey = (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 1] == pixels[..., 2]).all()
    return np.ascontiguousarray(pixels[..., 0]) if grey else pixels


def _pack(rgb: np.ndarray) -> np.ndarray:
    return (rgb[..., 0].astype(np.int32) << 16) | (rgb[..., 1].astype(np.int32) << 8) | rgb[..., 2]


def _distinct(values: np.ndarray) -> list[int]:
    """Each value starts a run somewhere, and masks have few runs."""
    flat = values.ravel()
    return np.unique(np.r_[flat[:1], flat[1:][flat[1:] != flat[:-1]]]).tolist()


def _flat_areas(values: np.ndarray) -> Mask:
    plane = values if values.dtype == np.uint8 else values.astype(np.float32)
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, _NEIGHBOURS) == 0


def _is_blurred(values: np.ndarray, lossy: bool) -> bool:
    """Whether ringing or soft edges made values that are no class: such values fill no area."""
    present = _distinct(values)
    if len(present) <= 2 or present[-1] <= _NOISE:
        return False
    if lossy or len(present) > 48:
        return True
    return len(present) > 3 and len(_distinct(values[_flat_areas(values)])) <= len(present) / 2


def _snap(pixels: np.ndarray, values: np.ndarray, name: str) -> np.ndarray:
    """Move each pixel to the nearest of the colours that fill an area."""
    channels = pixels.reshape(*values.shape, -1)
    calm = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _NEIGHBOURS).reshape(channels.shape).max(2) <= 3
    rest = channels[calm].astype(np.int16)
    colours: list[np.ndarray] = []
    while len(rest) >= 9 and len(colours) < 32:
        sample, counts = np.unique(rest[:: len(rest) // 10_000 + 1], axis=0, return_counts=True)
        colours.append(sample[counts.argmax()])
        rest = rest[np.abs(rest - colours[-1]).max(1) > _NOISE]
    colours = [colour * (colour.max() > _NOISE // 2) for colour in colours]
    if len(colours) == 1:  # the target is too thin to fill an area
        far = np.abs(channels - colours[0]).max(2)
        colours += [channels.reshape(far.size, -1)[far.argmax()].astype(np.int16)] * int(far.max() > _NOISE)
    if not colours or calm.mean() < 0.1 or (pixels.ndim == 2 and len(colours) > 3):
        raise InputError(f"Cannot use {name}: it looks like a photo, not a mask. Are the two swapped?")
    nearest, distance = np.zeros(values.shape, np.int32), np.full(values.shape, 255, np.int16)
    for colour in colours:
        gap = np.abs(channels - colour).max(2)
        nearest[gap < distance] = _pack(colour) if pixels.ndim == 3 else colour[0]
        np.minimum(distance, gap, out=distance)
    if np.mean(distance > _NOISE // 3) > 0.2:
        raise InputError(f"Cannot use {name}: it looks like a photo, not a mask. Are the two swapped?")
    return nearest


def _grey_void(values: np.ndarray, classes: list[int]) -> int | None:
    """The value that marks "ignore": a middle grey that outlines white, or 255 beside class numbers."""
    if len(classes) < 2 or classes[-1] != 255:
        return None
    if classes[-2] < _NOISE:
        return 255
    if len(classes) == 2:
        white = (values == 255).view(np.uint8)
        ring = cv2.dilate(white, _NEIGHBOURS) > white
        if np.mean(values[ring] == classes[0]) > 1 / 3:
            return classes[0]
    return None


def _indexed(image: Image.Image, path: Path | None) -> Annotation:
    values = np.asarray(image)
    palette = (image.getpalette() or []) + [0] * 768
    present = _distinct(values)
    colours = {i: int(_pack(np.array(palette[3 * i : 3 * i + 3]))) for i in present}
    if len(set(colours.values())) == len(present) and palette[:12] != _VOC_PALETTE_START:
        # An editor's palette is in no useful order, so the colours carry the meaning.
        if image.has_transparency_data or all(colour % 0x010101 == 0 for colour in colours.values()):
            by_colour = image.convert("RGBA")
            if not _colour_names(path):
                return read_mask_image(by_colour)
        background = next((i for i, colour in colours.items() if colour == 0), 0)
    else:
        background = 0
    classes = [i for i in present if i != background]
    if len(classes) > 1 and classes[-1] == 255:
        classes.pop()
    by_index, names = _index_names(path), _colour_names(path)
    found = Annotation(values.shape)
    for index in classes:
        known = names.get(colours[index]) or (by_index[index] if index < len(by_index) else None)
        found.add(known or str(index), lambda i=index: values == i, alias=str(index), named=bool(known))
        found.aliases[f"#{colours[index]:06x}"] = known or str(index)
        if not known and palette[:12] == _VOC_PALETTE_START and index < len(VOC_CLASSES):
            found.aliases[VOC_CLASSES[index]] = str(index)
    return found


def _index_names(path: Path | None) -> list[str]:
    """LabelMe's `class_names.txt`. It does not describe the instance masks beside the class masks."""
    if path is None or "Object" in path.parent.name:
        return []
    for folder in path.absolute().parents[:2]:
        if (file := folder / "class_names.txt").is_file() and allowed(file):
            return [line.strip() for line in read_text(file).splitlines()]
    return []


def _colour_names(path: Path | None) -> dict[int, str]:
    """X-AnyLabeling's colour map beside the mask."""
    for file in sorted(path.parent.glob("mask_*_map.json")) if path else ():
        colours = read_json(file)["colors"]
        return {int(_pack(np.broadcast_to(colour, 3))): name for name, colour in colours.items()}
    return {}
