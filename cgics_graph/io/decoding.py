"""Paths, bytes, data URLs, PIL images, arrays and tensors, to their pages."""

import base64
import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image

from cgics_graph.errors import InputError
from cgics_graph.forks import fork_safe_lock
from cgics_graph.io.files import read_bytes, read_json
from cgics_graph.io.rasters import MAX_PIXELS, Page, Raster, array_pages, as_array, check_size, orientation_of
from cgics_graph.io.tiff import tiff_pages

pillow_heif.register_heif_opener()

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_NPY_START = b"\x93NUMPY"
# Decoders report a damaged file with any of these.
_DAMAGE = (
    *(OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError, MemoryError),
    *(LookupError, ArithmeticError, AttributeError, struct.error),
)
_shared = fork_safe_lock()  # threads may pass the same PIL image, which reads its file on first use

Opened = bytes | Image.Image | np.ndarray


def path_of(source: Any) -> Path | None:
    """The file that `source` names, if it names one."""
    if isinstance(source, str) and _URL.match(source):  # not quoted, since it may hold a password
        raise InputError("Remote URLs are not fetched. Download the image and pass its path or bytes.")
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not source.startswith("data:")):
        return Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on "~name.jpg")
    return None


def describe(source: Any, role: str) -> str:
    path = path_of(source)
    return f"the {role} {path}" if path else f"the {role}"


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turns a decoder's failure into an `InputError` that names the image."""
    try:
        yield
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is not a {', '.join(_FORMATS)} image.") from None
    except Image.DecompressionBombError:
        raise InputError(f"Cannot read {name}: the limit is 1 to {MAX_PIXELS:,} pixels.") from None
    except _DAMAGE as error:
        raise InputError(f"Cannot read {name}: {error}") from error


def opened(source: Any) -> Opened:
    """A source as a file's bytes, a PIL image or an array."""
    if path := path_of(source):
        source = _embedded(path) if path.suffix.lower() == ".json" else read_bytes(path)
    if isinstance(source, str):
        source = base64.b64decode(source.rpartition(",")[2])
    if isinstance(source, Image.Image):
        return _unread_tiff(source) or source
    if not isinstance(source, bytes | bytearray | memoryview):
        return as_array(source)
    data = bytes(source)
    return as_array(_npy(data)) if data.startswith(_NPY_START) else data


def pages_of(source: Opened, planes_are_bands: bool = False) -> list[Page]:
    """Reads only the headers. See `tiff_pages` for `planes_are_bands`."""
    if isinstance(source, np.ndarray):
        pages = array_pages(source)
    elif isinstance(source, Image.Image):
        # An image that its caller has moved to a later frame is that frame.
        count = 1 if source.tell() else _frame_count(source)
        pages = [partial(_callers_frame, source, index) for index in range(count)]
    elif source.startswith(_TIFF_STARTS):
        pages = tiff_pages(source, planes_are_bands, partial(_frame, source))
    else:
        count = _frame_count(Image.open(io.BytesIO(source), formats=_FORMATS))
        pages = [partial(_frame, source, index) for index in range(count)]
    if not pages:
        raise ValueError("it holds no image")
    return pages


def _embedded(path: Path) -> str:
    """The photo inside a LabelMe file."""
    data = read_json(path)
    if not (isinstance(data, dict) and isinstance(data.get("imageData"), str)):
        raise InputError(f"{path} has no photo in it. Give the photo first, and then its annotation.")
    return data["imageData"]


def _npy(data: bytes) -> np.ndarray:
    if b"'|O'" in data[:128]:
        raise ValueError(
            "it holds pickled objects, which could run code. Save the array alone; "
            "in Cellpose, save the masks as PNG or TIFF."
        )
    return np.load(io.BytesIO(data), allow_pickle=False)


def _unread_tiff(image: Image.Image) -> bytes | None:
    """The file behind a TIFF that has only been opened, since Pillow would misread its deep or extra bands."""
    with _shared:
        unread = image.format == "TIFF" and getattr(image, "tile", None) and not image.tell()
    name = getattr(image, "filename", None)
    return read_bytes(Path(os.fsdecode(name))) if unread and name and os.path.isfile(name) else None  # noqa: PTH113


def _frame_count(image: Image.Image) -> int:
    """A phone's JPEG (MPO) keeps a preview or a depth map as further frames. Those are no pages."""
    with _shared:
        closed = getattr(image, "fp", None) is None and image.format in ("GIF", "TIFF")  # these count by reading on
        return 1 if image.format == "MPO" or closed else getattr(image, "n_frames", 1)


def _callers_frame(image: Image.Image, index: int) -> Raster:
    with _shared:
        if not index:
            return _raster(image)
        image.seek(index)
        try:
            return _raster(image.copy())
        finally:
            image.seek(0)


def _frame(data: bytes, index: int) -> Raster:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(image.height, image.width)
    if index != image.tell():
        image.seek(index)
    deep = image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)
    if deep and image.mode in ("RGB", "RGBA", "LA") and not index:  # Pillow keeps only the high byte of these
        values = imagecodecs.png_decode(data)
        return Raster(values, orientation_of(image), has_alpha=values.shape[2] in (2, 4))
    return _raster(image)


def _raster(image: Image.Image) -> Raster:
    check_size(image.height, image.width)
    if image.format == "TIFF":  # like HEIF, it is turned upright as it loads
        image.info.setdefault("original_orientation", orientation_of(image))
    image.load()
    left = orientation_of(image)
    return Raster(
        np.atleast_3d(np.asarray(image)) if image.mode.startswith(("I", "F")) else image,
        orientation=left if left != 1 else image.info.get("original_orientation") or 1,
        turned=left == 1,
        lossy=image.format in ("JPEG", "MPO"),
    )
