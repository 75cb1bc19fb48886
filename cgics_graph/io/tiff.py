"""TIFF files: which of their planes are pages, which are bands, and which are only smaller copies."""

import io
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tifffile

from cgics_graph.io.rasters import Page, Raster, array_pages, check_size, known_orientation

MAX_BYTES = 2**31  # of one page with all of its bands, decoded
MAX_PLANES = 100_000
MAX_MISTAKEN_BANDS = 32
_PREVIEWS = ("Thumbnail", "Label", "Macro")  # what slide scanners store beside the slide
_PLAIN = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.RGB)
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def tiff_pages(data: bytes, planes_are_bands: bool, by_pillow: Callable[[int], Raster]) -> list[Page]:
    """The file's pages at full resolution.

    A plain stack of grey planes does not say what they are, so `planes_are_bands` decides. `by_pillow` decodes
    a plane whose colours need converting: a palette, CMYK or Lab.
    """
    # An OME-TIFF can name other files as its parts. They are not opened.
    file = tifffile.TiffFile(io.BytesIO(data), _multifile=False)
    every = [series for series in file.series if not _is_preview(series)] or file.series[:1]
    return [page for series in every for page in _series_pages(series, planes_are_bands, by_pillow)]


def _is_preview(series: Any) -> bool:
    return series.keyframe.is_reduced or series.keyframe.is_mask or series.name in _PREVIEWS


def _series_pages(series: Any, planes_are_bands: bool, by_pillow: Callable[[int], Raster]) -> list[Page]:
    first = series.keyframe
    check_size(first.imagelength, first.imagewidth)
    if first.photometric not in _PLAIN and first.compression not in _JPEG:
        return [partial(by_pillow, plane.index) for plane in series]

    stacked = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS"]
    sizes = [size for _, size in stacked]
    if _is_array_of_bands(series):
        _check_bytes(series.nbytes)
        return [lambda: array_pages(series.asarray())[0]()]

    if math.prod(sizes) > MAX_PLANES:
        raise ValueError(f"it has {math.prod(sizes):,} planes; the limit is {MAX_PLANES:,}")

    # One row a page, holding the numbers of the planes that are its bands.
    planes = np.arange(math.prod(sizes)).reshape(sizes)
    axes = "".join(axis for axis, _ in stacked)
    if "C" in axes:
        planes = np.moveaxis(planes, axes.index("C"), -1).reshape(-1, sizes[axes.index("C")])
    elif planes_are_bands and axes in ("Q", "I") and first.samplesperpixel == 1:
        planes = planes.reshape(1, -1)
    else:
        planes = planes.reshape(-1, 1)
    return [partial(_raster, series, numbers, planes.size) for numbers in planes.tolist()]


def _is_array_of_bands(series: Any) -> bool:
    """Unless told otherwise, tifffile writes an H x W x 8 array as H pages of W x 8 pixels."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    height, width, bands = series.shape
    return bands <= MAX_MISTAKEN_BANDS and 2 * bands <= min(height, width)


def _check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(f"its bands take more than the limit of {MAX_BYTES // 2**20} MB")


def _raster(series: Any, numbers: Sequence[int], plane_count: int) -> Raster:
    first = series.keyframe
    _check_bytes(first.nbytes * len(numbers))
    if len(series) == plane_count:
        planes = [series[number].asarray() for number in numbers]
    else:  # the planes follow one another under a single header
        _check_bytes(series.nbytes)
        planes = series.asarray().reshape(plane_count, -1)[list(numbers)]
    bands = [_bands_last(plane, first) for plane in planes]
    values = bands[0] if len(bands) == 1 else np.concatenate(bands, axis=2)

    if values.dtype.kind not in "buif":
        raise ValueError(f"its values are {values.dtype}, not plain numbers")
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    if values.dtype == np.uint8 and first.bitspersample in (2, 4):
        values = values * np.uint8(255 // (2**first.bitspersample - 1))
    # tifffile tags every bool array as "zero is white", though whoever saved it meant True to be set.
    is_bool_array = values.dtype == bool and series.kind == "shaped"
    if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not is_bool_array:
        values = values.max() - values if values.dtype.kind == "f" else ~values
    no_data = first.tags.valueof("GDAL_NODATA")
    return Raster(
        values,
        orientation=known_orientation(first.tags.valueof("Orientation")),
        lossy=first.compression in _JPEG,
        planar=series.kind == "shaped" and series.axes == "SYX",
        no_data=None if no_data is None else float(first.nodata),
    )


def _bands_last(plane: np.ndarray, first: Any) -> np.ndarray:
    size_hw = (first.imagelength, first.imagewidth)
    if first.planarconfig == tifffile.PLANARCONFIG.SEPARATE:
        return np.moveaxis(plane.reshape(-1, *size_hw), 0, 2)
    return plane.reshape(*size_hw, -1)
