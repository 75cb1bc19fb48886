"""One page of an image as it is stored, and how it becomes the RGB that a person would see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from cgics_graph.io.levels import eight_bit

MAX_PIXELS = 120_000_000
MIN_OPAQUE = 0.5  # the share of what a transparency band shows that it shows in full
Bands = tuple[int, int, int]
"""The bands to show as red, green and blue, counted from 1."""
# What undoing each EXIF orientation takes, in this order.
SWAPS_AXES = (5, 6, 7, 8)
MIRRORS_X = (2, 3, 6, 7)
MIRRORS_Y = (3, 4, 7, 8)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Raster:
    content: Image.Image | np.ndarray
    """An image whose mode says what its bands are, or H x W x bands of numbers."""
    orientation: int = 1
    """The EXIF orientation that the file states."""
    turned: bool = False
    """Whether the decoder has already undone that orientation."""
    lossy: bool = False
    has_alpha: bool = False
    """Whether the last band of the numbers is known to be transparency."""
    planar: bool = False
    """Whether the bands were saved as an array's first axis, where a stack of masks has its objects."""
    no_data: float | None = None
    """The value that the file says marks a missing pixel."""

    @property
    def turn(self) -> int:
        """The orientation that is still to be undone."""
        return 1 if self.turned else self.orientation


Page = Callable[[], Raster]
"""Decodes one page when it is called."""


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise Image.DecompressionBombError


def known_orientation(value: Any) -> int:
    return int(value) if value in _TURNS else 1


def orientation_of(image: Image.Image) -> int:
    return known_orientation(image.getexif().get(ExifTags.Base.Orientation))


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def turn_array(array: np.ndarray, orientation: int) -> np.ndarray:
    """`turn_upright` for an array whose first axes are rows and columns. It returns a view."""
    if orientation in SWAPS_AXES:
        array = array.swapaxes(0, 1)
    if orientation in MIRRORS_X:
        array = array[:, ::-1]
    if orientation in MIRRORS_Y:
        array = array[::-1]
    return array


def as_array(source: Any) -> np.ndarray:
    """An array, a masked array, or a tensor on any device."""
    given = type(source).__name__
    if hasattr(source, "detach"):
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source  # NumPy has no bfloat16
    if np.ma.is_masked(source):
        source = source.astype(np.float32).filled(np.nan)
    array = np.asarray(source)
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3, 4):
        raise TypeError(
            "expected a path, bytes, a data URL, a PIL image or an H x W (x bands) array; "
            f"got {given} with shape {array.shape}"
        )
    return array.astype(np.float32) if array.dtype == np.float16 else array


def array_pages(array: np.ndarray) -> list[Page]:
    """A batch has a page for each of its items."""
    return [partial(_array_raster, item) for item in (array if array.ndim == 4 else [array])]


def _array_raster(array: np.ndarray) -> Raster:
    if array.ndim == 3 and _has_bands_first(array.shape):
        array = np.moveaxis(array, 0, 2)
    check_size(*array.shape[:2])
    return Raster(np.atleast_3d(array))


def _has_bands_first(shape: Sequence[int]) -> bool:
    first, middle, last = shape
    return last > 4 and (first <= 4 or 2 * first <= min(middle, last))


def rgb_of(raster: Raster, bands: Bands | None) -> Image.Image:
    """The upright page in 8-bit RGB. Transparency shows as white."""
    image = raster.content
    if isinstance(image, np.ndarray):
        image = _composed(image, raster, bands)
    elif bands and max(bands) <= 3:
        image = Image.fromarray(_picked(np.asarray(_on_white(image)), bands))
    return turn_upright(_on_white(image), raster.turn)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _picked(values: np.ndarray, bands: Sequence[int]) -> np.ndarray:
    return values[..., [band - 1 for band in bands]]


def _composed(values: np.ndarray, raster: Raster, bands: Bands | None) -> Image.Image:
    """Numbers in any count of bands, as a grey or colour image with its transparency."""
    count = values.shape[2]
    opacity = None
    last_is_picked = bands is not None and max(bands) == count and not raster.has_alpha
    if count in (2, 4) and not last_is_picked and (raster.has_alpha or _is_alpha(values[..., -1])):
        opacity = _opacity(values[..., -1])
        count -= 1

    if bands and max(bands) <= count:
        values = _picked(values, bands)
    elif bands and count > 3:
        raise ValueError(f"it has {count} bands, and the setting photos.bands asks for band {max(bands)}")
    elif count > 4:
        raise ValueError(
            f"it has {count} bands. Pick the three to show as red, green and blue with the setting photos.bands, "
            "such as --set photos.bands=[3,2,1]. If they are pages, pass one at a time."
        )
    elif count == 2:
        values = _picked(values, (1, 2, 1))  # magenta and green, as microscopists show two stains
    else:
        values = values[..., : min(count, 3)]

    shown = None if raster.no_data is None else values != raster.no_data
    if opacity is not None:
        visible = opacity[..., None] > 0
        shown = visible if shown is None else shown & visible
    pixels = eight_bit(values, shown)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if opacity is not None and opacity.min() < 255:
        image = image.convert("RGBA")
        image.putalpha(Image.fromarray(opacity))
    return image


def _is_alpha(band: np.ndarray) -> bool:
    """Writers tag any fourth band as alpha, so its values decide: transparency is mostly all or nothing."""
    low, high = band.min(), band.max()
    if low == high:
        return True
    if low != 0 or (band.dtype == np.uint8 and high != 255):
        return False
    return bool(np.count_nonzero(band == high) >= MIN_OPAQUE * np.count_nonzero(band))


def _opacity(band: np.ndarray) -> np.ndarray:
    """0 to 255. A band that is the same everywhere hides nothing, whatever its value."""
    if band.min() == band.max():
        return np.full(band.shape, 255, np.uint8)
    return np.rint(band * np.float32(255 / band.max())).astype(np.uint8)
