"""A mask as people save it, to one whole number a pixel: its grey value, or its colour as 0xRRGGBB."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cgics_graph.io.images import Photo
from cgics_graph.io.levels import is_whole
from cgics_graph.io.mask_ids import are_objects, distinct, flat_areas
from cgics_graph.io.mask_repair import MANY_VALUES, NOISE, cut_out, pack, snap
from cgics_graph.io.rasters import Raster, turn_array, turn_upright

MAX_PAINTS = 16  # more colours than this on a transparent ground are a photo
MIN_DECIDED = 0.8  # the share of a soft mask's pixels that lie in the top or bottom quarter of its range
MAX_RAMP_STEP = 2  # neighbours on a soft edge differ by this little; neighbouring classes differ by more


@dataclass(frozen=True)
class Values:
    numbers: np.ndarray
    coloured: bool = False
    certain: bool = False
    """Whether zero must be the background: the mask was a bool array or logits, or had transparency."""
    deep: bool = False
    """Whether it was stored in 16 or 32 bits, as object ids are and classes seldom."""


def mask_values(raster: Raster, photo: Photo, from_file: bool) -> Values:
    content = raster.content
    if isinstance(content, Image.Image):
        image = turn_upright(content, raster.turn)
        if image.mode == "1" and not from_file:
            return _binary(np.asarray(image))
        plain = image.mode in ("1", "L") and not image.has_transparency_data
        array = np.atleast_3d(np.asarray(image.convert("L" if plain else "RGBA")))
    else:
        array = turn_array(content, raster.turn)
    if array.dtype == bool and array.shape[2] == 1 and not from_file:
        return _binary(array[..., 0])
    if array.dtype == bool:
        array = array * np.uint8(255)

    certain = False
    if array.shape[2] in (2, 4):
        opaque = array[..., -1] > array[..., -1].max() / 2
        array = array[..., :-1]
        if opaque.any() and not opaque.all():
            if not 2 <= len(np.unique(array[opaque].astype(float) @ [65536, 256, 1][: array.shape[2]])) <= MAX_PAINTS:
                return _binary(opaque)
            array = array * opaque[..., None]
            certain = True
    if all(
        np.array_equal(array[..., 0], array[..., band], equal_nan=array.dtype.kind == "f")
        for band in range(1, array.shape[2])
    ):
        return _grey(array[..., 0], photo, raster.lossy, certain)
    return _cleaned(_colour_bytes(array), photo, raster.lossy, certain)


def _binary(mask: np.ndarray) -> Values:
    return Values(mask * np.uint8(255), certain=True)


def _colour_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    array = np.nan_to_num(array).clip(0)
    high = array.max()
    scale = 255 if array.dtype.kind == "f" and high < 2 else 255 / max(high, 255)
    return np.rint(array * np.float32(scale)).clip(0, 255).astype(np.uint8)


def _grey(plane: np.ndarray, photo: Photo, lossy: bool, certain: bool) -> Values:
    if plane.dtype == np.uint8:
        return _cleaned(np.ascontiguousarray(plane), photo, lossy, certain)
    deep = plane.dtype.kind != "f" and plane.dtype.itemsize in (2, 4)
    if plane.dtype.kind == "f":
        plane = np.nan_to_num(plane)
        if plane.min() <= -0.5 and not is_whole(plane):
            return _binary(plane > 0)  # logits
        if plane.max() < 2:
            plane = plane * 255
        if not is_whole(plane):
            return _soft(plane, 255 if plane.max() < 2 * 255 else plane.max(), photo, certain)
        plane = np.rint(plane)
    numbers = plane.clip(0, 2**31 - 1).astype(np.int32) if plane.dtype.itemsize > 2 else plane.astype(np.int32).clip(0)
    present = distinct(numbers)
    if _is_blurred(numbers, present, lossy):
        return _soft(numbers, max(255, present[-1]), photo, certain)
    return Values(numbers, certain=certain, deep=deep)


def _soft(plane: np.ndarray, top: float, photo: Photo, certain: bool) -> Values:
    """Probabilities, or a deep mask with soft edges."""
    shares = plane / np.float32(top)
    pixels = np.rint(shares.clip(0, 1) * 255).astype(np.uint8)
    if (kept := cut_out(pixels, photo, lossy=False)) is not None:
        return _binary(kept)
    if np.mean(np.abs(shares - 0.5) > 0.25) >= MIN_DECIDED and shares.max() > 0.5:
        return Values((shares > 0.5) * np.uint8(255), certain=certain)
    return _cleaned(pixels, photo, False, certain)


def _cleaned(pixels: np.ndarray, photo: Photo, lossy: bool, certain: bool) -> Values:
    """8-bit grey or RGB, with what blur or compression has added taken out."""
    coloured = pixels.ndim == 3
    numbers = pack(pixels) if coloured else pixels
    present = distinct(numbers)
    if not _is_blurred(numbers, present, lossy):
        return Values(numbers, coloured, certain)
    if len(present) > MANY_VALUES and (kept := cut_out(pixels, photo, lossy)) is not None:
        return _binary(kept)
    return Values(snap(pixels), coloured, certain)


def _is_blurred(numbers: np.ndarray, present: list[int], lossy: bool) -> bool:
    """Whether ringing or soft edges made values that mean nothing. Such values fill no area, or form a ramp."""
    if len(present) <= 2 or present[-1] <= NOISE:
        return False
    if lossy:
        return True
    if len(present) == 3:
        return False
    fill_areas = len(distinct(numbers[flat_areas(numbers)])) > len(present) / 2
    if fill_areas and (len(present) <= MANY_VALUES or not _is_ramp(numbers, present)):
        return False
    return not are_objects(numbers, present)


def _is_ramp(numbers: np.ndarray, present: list[int]) -> bool:
    """Whether neighbouring pixels that differ mostly hold values that are next to each other in order."""
    changes = numbers[:, 1:] != numbers[:, :-1]
    before = np.searchsorted(present, numbers[:, :-1][changes])
    after = np.searchsorted(present, numbers[:, 1:][changes])
    if not before.size:
        return True
    return bool(np.median(np.abs(before - after)) <= max(MAX_RAMP_STEP, len(present) / 20))
