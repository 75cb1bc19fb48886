"""A mask's layers: the pages of a file, the items of a list, or the planes of an array."""

from functools import partial
from typing import Any

import numpy as np

from cgics_graph.io.decoding import opened, pages_of
from cgics_graph.io.levels import is_whole
from cgics_graph.io.rasters import Page, Raster, check_size


def layers_of(source: Any, size_hw: tuple[int, int]) -> tuple[list[Page], bool]:
    """The layers, and whether they come from image files. The photo's size tells which axis counts them."""
    if _is_list_of_masks(source):
        items = [layers_of(item, size_hw) for item in source]
        return [layer for layers, _ in items for layer in layers], all(from_file for _, from_file in items)

    content = opened(source)
    if isinstance(content, np.ndarray):
        return _planes(content, size_hw), False
    from_file = isinstance(content, bytes) or content.format is not None
    pages = pages_of(content)
    if len(pages) > 1:
        return pages, from_file
    raster = pages[0]()
    if isinstance(raster.content, np.ndarray) and (raster.planar or raster.content.shape[2] > 4):
        return _planes(np.moveaxis(raster.content, 2, 0), size_hw), from_file
    return [lambda: raster], from_file


def _is_list_of_masks(source: Any) -> bool:
    """A list may also hold the rows of one mask."""
    if not isinstance(source, list | tuple) or not source:
        return False
    return not isinstance(source[0], list | tuple) and getattr(source[0], "ndim", None) != 1


def _planes(array: np.ndarray, size_hw: tuple[int, int]) -> list[Page]:
    if array.ndim == 4:
        return [layer for item in array for layer in _planes(item, size_hw)] or _planes(np.zeros(size_hw), size_hw)
    if array.ndim == 2:
        return [partial(_plane, array)]

    frame = sorted(size_hw)  # a mask may be saved for the photo as it was stored, on its side
    planes_last = sorted(array.shape[:2]) == frame or (sorted(array.shape[1:]) != frame and array.shape[2] <= 4)
    planes = np.moveaxis(array, 2, 0) if planes_last else array
    if not len(planes):
        return [partial(_plane, np.zeros(planes.shape[1:], bool))]
    if _is_picture(planes, planes_last):
        return [partial(_plane, np.moveaxis(planes, 0, 2))]
    if _is_one_hot(planes):
        return [partial(_plane, planes.argmax(0))]
    return [partial(_plane, plane) for plane in planes]


def _plane(array: np.ndarray) -> Raster:
    check_size(*array.shape[:2])
    return Raster(np.atleast_3d(array))


def _is_picture(planes: np.ndarray, planes_last: bool) -> bool:
    """Whether up to four planes are a picture's channels. As masks of objects, they would hold only 0 and 1."""
    if len(planes) > 4 or planes.dtype == bool:
        return False
    if planes.dtype.kind != "f" and planes.max() == 1:
        return False
    if planes_last:
        return len(planes) != 2 or planes.dtype == np.uint8
    if len(planes) < 3 or planes.min() < 0:
        return False
    is_binary = ((planes == 0) | (planes == planes.max())).all()
    has_full_plane = planes.all(axis=(1, 2)).any()  # as a picture has if it is opaque or on white
    is_from_bytes = planes.max() > 1 or is_whole(planes * 255.0)  # unlike probabilities
    return bool(is_from_bytes and (has_full_plane or (len(planes) == 3 and not is_binary)))


def _is_one_hot(planes: np.ndarray) -> bool:
    """Training code gives a plane a class, the background's first, so that the planes add up to 1 everywhere."""
    return len(planes) > 1 and planes.min() >= 0 and bool(np.allclose(planes.sum(0), 1, atol=0.01))
