"""Photos: any supported input, to upright 8-bit RGB behind a small handle."""

import hashlib
import math
import os
from pathlib import Path
from typing import Annotated, Any, Protocol

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, PrivateAttr
from pydantic_core import core_schema

from cgics_graph.cache import ByteCache
from cgics_graph.errors import InputError
from cgics_graph.io.decoding import decoding, describe, opened, pages_of, path_of
from cgics_graph.io.rasters import Bands, Raster, orientation_of, rgb_of, turn_upright
from cgics_graph.masks import Pixels

__all__ = [
    "SUFFIXES",
    "UNCHECKED",
    "WORKING_PIXELS",
    "Bands",
    "ImageSource",
    "Photo",
    "load_photo",
    "open_image",
    "orientation_of",
    "page_count",
    "path_of",
    "turn_upright",
    "upright_rgb",
]  # fmt: skip

WORKING_PIXELS = 4_200_000  # no model looks at more
SUFFIXES = frozenset(".jpg .jpeg .jfif .png .webp .tif .tiff .heic .heif .avif .bmp .gif .ppm .pgm".split())  # noqa: SIM905 (shorter)
_recent = ByteCache(64)


class Photo(BaseModel):
    """A handle on a photo. Serialising it, for a checkpoint or a tracer, leaves the pixels out."""

    model_config = ConfigDict(frozen=True)

    key: str
    """SHA-256 of the size and the working pixels."""
    size_hw: tuple[int, int]
    """The upright photo's full size."""
    path: str | None = None
    orientation: int = 1
    bands: Bands | None = None
    page: int | None = None
    """With `path` and `bands`, what it takes to read the photo again."""
    _full: bytes | Pixels | None = PrivateAttr(None)
    """What a reduced photo with no path was reduced from: its file's bytes, or else its pixels."""
    _pixels: Pixels | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Photo) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @classmethod
    def of(cls, pixels: Pixels, size_hw: tuple[int, int] | None = None, **fields: Any) -> "Photo":
        size_hw = size_hw or pixels.shape[:2]
        photo = cls(key=_key(pixels, size_hw), size_hw=size_hw, **fields)
        photo._pixels = _recent.put(photo.key, pixels)
        return photo

    @property
    def name(self) -> str | None:
        return self.path and Path(self.path).name.encode(errors="replace").decode()

    @property
    def pixels(self) -> Pixels:
        """Upright RGB, reduced by a whole factor to at most about four megapixels. Do not modify it."""
        if self._pixels is None:
            self._pixels = _recent.get_or_make(self.key, self._read_again)
        return self._pixels

    def full_pixels(self) -> Pixels:
        """Upright RGB at `size_hw`. A large file is decoded on each call, so keep the result. Do not modify it.

        A photo from a profile has only its working pixels, which are then enlarged.
        """
        if self.pixels.shape[:2] == self.size_hw:
            return self.pixels
        if isinstance(self._full, np.ndarray):
            return self._full
        if self._full is not None:
            return np.asarray(upright_rgb(self._full, "photo", self.bands, self.page)[0])
        if self.path is not None:
            return np.asarray(self._image_on_disk())
        return cv2.resize(self.pixels, self.size_hw[::-1], interpolation=cv2.INTER_CUBIC)

    def _read_again(self) -> Pixels:
        if self.path is None:
            raise InputError("This run's in-memory photos are gone. Pass paths to make a run resumable.")
        return _reduced(self._image_on_disk())

    def _image_on_disk(self) -> Image.Image:
        image, _ = upright_rgb(self.path, "photo", self.bands, self.page)
        if _key(_reduced(image), (image.height, image.width)) != self.key:
            raise InputError(f"{self.path} has changed since this run began. Start a new run.")
        return image


class Array(Protocol):
    """A NumPy array, or a tensor."""

    def __array__(self) -> np.ndarray: ...


UNCHECKED = GetPydanticSchema(lambda _type, _handler: core_schema.any_schema())
"""Lets LangGraph describe an input whose type has no JSON schema. The loaders check such values."""
ImageSource = Annotated[str | os.PathLike[str] | bytes | Image.Image | Array | Photo, UNCHECKED]
"""A path, a data URL, a file's bytes, a PIL image, an array or tensor in RGB order, or a loaded photo."""


def load_photo(source: Any, role: str = "photo", bands: Bands | None = None, page: int | None = None) -> Photo:
    """Read a photo.

    Args:
        source: An `ImageSource`.
        role: What errors call the photo, such as "query".
        bands: The bands to show as red, green and blue, counted from 1.
        page: Which page or frame, counted from 1. A file of several needs it.

    Example:
        >>> load_photo("field.tif", bands=(4, 3, 2)).pixels.shape
        (1500, 2000, 3)
    """
    if isinstance(source, Photo):
        return source
    image, orientation = upright_rgb(source, role, bands, page)
    path = path_of(source)
    photo = Photo.of(
        _reduced(image),
        (image.height, image.width),
        path=str(path.absolute()) if path else None,
        orientation=orientation,
        bands=bands,
        page=page,
    )
    if path is None and photo.pixels.shape[:2] != photo.size_hw:
        photo._full = source if isinstance(source, bytes) else np.asarray(image)
    return photo


def page_count(source: Any, bands: Bands | None = None) -> int:
    """How many pages or frames a photo has. With `bands`, a TIFF's plain stack of grey planes is one page."""
    if isinstance(source, Photo):
        return 1
    with decoding(describe(source, "photo")):
        return len(pages_of(opened(source), planes_are_bands=bands is not None))


def upright_rgb(
    source: Any, role: str = "photo", bands: Bands | None = None, page: int | None = None
) -> tuple[Image.Image, int]:
    """The photo at full size, and the EXIF orientation that has been undone."""
    with decoding(describe(source, role)):
        raster = _one_page(source, bands, page)
        return rgb_of(raster, bands), raster.orientation


def open_image(source: Any, role: str) -> Image.Image:
    """An image of one page with its values as stored, for a caller that knows what they mean."""
    with decoding(describe(source, role)):
        raster = _one_page(source, None, None)
        content = raster.content
        if isinstance(content, Image.Image):
            return content
        if content.shape[2] > 1 or content.dtype.kind == "f":
            return rgb_of(raster, None)
        plane = content[..., 0]
        return Image.fromarray(plane if plane.dtype in (np.bool_, np.uint8) else plane.astype(np.int32))


def _one_page(source: Any, bands: Bands | None, page: int | None) -> Raster:
    pages = pages_of(opened(source), planes_are_bands=bands is not None)
    if page is None and len(pages) > 1:
        raise ValueError(
            f"it has {len(pages)} pages or frames. Pass one of them as an array, or give a reference its "
            '"page" (--reference-page); '
            "`cgics segment` labels every page of a query. If the pages are bands, set photos.bands."
        )
    if page is not None and page not in range(1, len(pages) + 1):
        raise ValueError(f"it has pages 1 to {len(pages)}, and no page {page!r}")
    return pages[(page or 1) - 1]()


def _reduced(image: Image.Image) -> Pixels:
    factor = math.ceil(math.sqrt(image.width * image.height / WORKING_PIXELS))
    return np.asarray(image.reduce(factor) if factor > 1 else image)


def _key(pixels: Pixels, size_hw: tuple[int, ...]) -> str:
    digest = hashlib.sha256(repr((size_hw, pixels.shape)).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()
