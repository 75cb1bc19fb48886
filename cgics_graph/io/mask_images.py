"""Mask images, arrays and stacks, split into classes or objects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from cgics_graph.io.annotations.shapes import DEFAULT_LABEL, Annotation
from cgics_graph.io.decoding import decoding, describe, path_of
from cgics_graph.io.files import allowed, read_json, read_text
from cgics_graph.io.images import Photo
from cgics_graph.io.mask_ids import NEIGHBOURS, distinct, id_verdict
from cgics_graph.io.mask_repair import NOISE, pack
from cgics_graph.io.mask_stacks import layers_of
from cgics_graph.io.mask_values import Values, mask_values
from cgics_graph.io.rasters import Raster, turn_upright
from cgics_graph.io.regions import placed
from cgics_graph.masks import Region

Background = Literal["black", "white"]

VOC_CLASSES = (  # noqa: SIM905 (shorter)
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()
SURROUNDS = 0.9  # a value that holds this share of the border surrounds the rest
MAY_SURROUND = 0.6  # and so does one that holds this share, if that is more than it holds of the frame
_VOC_PALETTE_START = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
_VOC_VOID = 0xE0E0C0
_VIRIDIS_ZERO = 0x440154  # what matplotlib's imsave makes of 0
_WHITE = 0xFFFFFF
_GREY = 0x010101  # times a grey value, its colour
_FEW = 8  # up to this many values, each is drawn by a comparison of the whole frame


def read_mask_image(source: Any, photo: Photo, background: Background | None = None) -> Annotation:
    """`background` settles a mask that could be read either way round."""
    with decoding(describe(source, "mask")):
        layers, from_file = layers_of(source, photo.size_hw)
        read = partial(_read_layer, photo=photo, from_file=from_file, stated=background)
        if len(layers) == 1:
            return read(layers[0](), path=path_of(source))
        return _stacked(read(layer(), path=None) for layer in layers)


def _stacked(layers: Iterator[Annotation]) -> Annotation:
    """One class, with an object for each value of each layer. A layer that repeats another adds nothing."""
    sizes = set()
    regions: dict[Region, None] = {}
    for layer in layers:
        sizes.add(layer.size_hw)
        regions |= dict.fromkeys(shape.region for shape in layer.shapes)
    if len(sizes) > 1:
        raise ValueError("its pages differ in size")
    found = Annotation(sizes.pop(), unnamed={DEFAULT_LABEL})
    for region in regions:
        found.add(DEFAULT_LABEL, region.model_copy, "object" if len(regions) > 1 else "area")
    return found


def _read_layer(
    raster: Raster, photo: Photo, path: Path | None, from_file: bool, stated: Background | None
) -> Annotation:
    if isinstance(raster.content, Image.Image) and raster.content.mode == "P":
        indexed = _indexed(turn_upright(raster.content, raster.turn), path, stated)
        if indexed is not None:
            return indexed

    values = mask_values(raster, photo, from_file)
    numbers = values.numbers
    present = distinct(numbers)
    background = _background(values, present, stated)
    classes = [value for value in present if value != background]
    void = _VOC_VOID if values.coloured else _grey_void(numbers, classes)
    if len(classes) > 1:
        classes = [value for value in classes if value != void]

    by_colour = _colour_names(path)
    if values.coloured:
        names = {value: by_colour.get(value) for value in classes}
    else:
        by_index = _index_names(path, classes)
        names = {value: by_colour.get(value * _GREY) or by_index.get(value) for value in classes}
    return _annotation(values, names, background, path)


def _indexed(image: Image.Image, path: Path | None, stated: Background | None) -> Annotation | None:
    """A palette image by its indices. None if the indices mean nothing, and only the colours do."""
    numbers = np.asarray(image)
    palette = (image.getpalette() or []) + [0] * 768
    is_voc = palette[:12] == _VOC_PALETTE_START
    present = distinct(numbers)
    colours = {index: int(pack(np.array(palette[3 * index : 3 * index + 3]))) for index in present}
    by_colour = _colour_names(path)

    background = 0
    if len(set(colours.values())) == len(present) and not is_voc:
        # An editor's palette is in no useful order, so the colours carry the meaning.
        is_grey = all(colour % _GREY == 0 for colour in colours.values())
        if (image.has_transparency_data or is_grey) and not by_colour:
            return None
        index_of = {colour: index for index, colour in colours.items()}
        white = index_of.get(_WHITE)
        on_white = white is not None and _is_on_white(numbers, white, 0 in index_of, stated)
        background = index_of[_WHITE] if on_white else index_of.get(0, 0)
    classes = [index for index in present if index != background]
    if len(classes) > 1 and classes[-1] == 255 and classes[-2] != 254:
        classes.pop()

    by_index = _index_names(path, classes)
    names = {index: by_colour.get(colours[index]) or by_index.get(index) for index in classes}
    found = _annotation(Values(numbers), names, background, path)
    for index, name in names.items():
        found.aliases[f"#{colours[index]:06x}"] = name or str(index)
        if is_voc and not name and index < len(VOC_CLASSES):
            found.aliases[VOC_CLASSES[index]] = str(index)
    if is_voc and not _holds_objects(path):
        found.foreign_names = VOC_CLASSES
    return found


def _annotation(values: Values, names: dict[int, str | None], background: int, path: Path | None) -> Annotation:
    """A class for each value in `names`, under its name or else under its number."""
    numbers = values.numbers
    found = Annotation(numbers.shape)
    draw = _drawing(numbers, list(names))
    for value, name in names.items():
        number = f"#{value:06x}" if values.coloured else str(value)
        found.add(name or number, partial(draw, value), "area")
        found.aliases[number] = name or number
        if not name:
            found.unnamed.add(number)
    if len(names) > 1 and not any(names.values()):
        found.ids = "yes" if _holds_objects(path) else id_verdict(numbers, list(names), background, values.deep)
    return found


def _drawing(numbers: np.ndarray, values: Sequence[int]) -> Callable[[int], Region]:
    """A function that draws one value. With many values, one pass finds where each of them is."""
    if len(values) <= _FEW:
        return lambda value: Region.of(numbers == value)

    @cache
    def windows() -> dict[int, tuple[slice, slice]]:
        from scipy.ndimage import find_objects

        present = distinct(numbers)
        return dict(zip(present, find_objects(np.searchsorted(present, numbers) + 1), strict=True))

    def draw(value: int) -> Region:
        rows, columns = windows()[value]
        return placed(numbers[rows, columns] == value, columns.start, rows.start, numbers.shape)

    return draw


def _background(values: Values, present: list[int], stated: Background | None) -> int:
    numbers = values.numbers
    if values.coloured and 0 not in present:
        return _VIRIDIS_ZERO if _VIRIDIS_ZERO in present and _WHITE not in present else _WHITE
    if len(present) < 2 or (values.certain and 0 in present and not stated):
        return 0

    lightest = present[-1]
    if values.coloured:
        is_white = min(lightest.to_bytes(3)) > 255 - NOISE // 2
    else:
        is_white = 255 - NOISE // 2 < lightest <= 255 or lightest == 65535
        # Beside black and class numbers, 255 is "ignore". After 254, it is one more id.
        is_white &= not (len(present) > 2 and 0 in present and (present[-2] < NOISE or present[-2] == lightest - 1))
    may_be_ground = stated is not None or not values.certain
    if is_white and may_be_ground and _is_on_white(numbers, lightest, 0 in present, stated):
        return lightest
    if 0 not in present and len(present) == 2 and not values.coloured:
        is_dark_ground = present[0] <= 127 or _surrounds(numbers, present[0])
        if lightest > 127 and is_dark_ground:
            return present[0]
    return 0


def _is_on_white(numbers: np.ndarray, white: int, has_black: bool, stated: Background | None) -> bool:
    if stated:
        return stated == "white"
    if not _surrounds(numbers, white):
        return False
    if has_black:
        raise ValueError(
            "it is white along its edges, so which side is the target, the black or the white? "
            'Set the reference\'s "background" (--mask-background) to "white" or "black", or pass a bool array.'
        )
    return True


def _surrounds(numbers: np.ndarray, value: int) -> bool:
    border = np.r_[numbers[0], numbers[-1], numbers[:, 0], numbers[:, -1]]
    share = np.mean(border == value)
    return bool(share >= SURROUNDS or (share >= MAY_SURROUND and share > np.mean(numbers == value)))


def _grey_void(numbers: np.ndarray, classes: list[int]) -> int | None:
    """The value that marks "ignore": a middle grey that outlines white, or 255 beside class numbers or ids."""
    if len(classes) < 2 or classes[-1] != 255:
        return None
    if classes[-2] < NOISE or classes[-2] == len(classes) - 1 < 254:
        return 255
    if len(classes) == 2:
        white = (numbers == 255).view(np.uint8)
        ring = cv2.dilate(white, NEIGHBOURS) > white
        if np.mean(numbers[ring] == classes[0]) > 1 / 3:
            return classes[0]
    return None


def _holds_objects(path: Path | None) -> bool:
    """VOC and LabelMe keep masks of ids in `SegmentationObject`, beside the masks of classes."""
    return path is not None and path.absolute().parent.name.startswith("SegmentationObject")


def _index_names(path: Path | None, classes: list[int]) -> dict[int, str]:
    """LabelMe's `class_names.txt`, whose first line is value 0. It is not about a mask with more values than it has."""
    if path is None or "Object" in path.parent.name:
        return {}
    for folder in path.absolute().parents[:2]:
        if (file := folder / "class_names.txt").is_file() and allowed(file):
            names = [line.strip() for line in read_text(file).splitlines()]
            return dict(enumerate(names)) if len(classes) <= len(names) else {}
    return {}


def _colour_names(path: Path | None) -> dict[int, str]:
    """X-AnyLabeling's colour map beside the mask."""
    files = sorted(path.parent.glob("mask_*_map.json")) if path else []
    if not files:
        return {}
    colours = read_json(files[0])["colors"]
    return {int(pack(np.broadcast_to(colour, 3))): name for name, colour in colours.items()}
