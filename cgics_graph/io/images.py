"""Photos: any supported input, to upright 8-bit RGB behind a small handle."""

import base64
import hashlib
import io
import math
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image
from pydantic import BaseModel, ConfigDict, PrivateAttr

from cgics_graph.cache import ByteCache
from cgics_graph.errors import InputError
from cgics_graph.io.files import read_bytes, read_json
from cgics_graph.masks import Pixels

pillow_heif.register_heif_opener()

MAX_PIXELS = 120_000_000
WORKING_PIXELS = 4_200_000  # no model looks at more
SUFFIXES = frozenset(".jpg .jpeg .jfif .png .webp .tif .tiff .heic .heif .avif .bmp .gif .ppm .pgm".split())  # noqa: SIM905 (shorter)
Bands = tuple[int, int, int]
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_shared = threading.Lock()  # threads may pass the same PIL image, which reads its file on first use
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
    _source: Any = PrivateAttr(None)
    _pixels: Pixels | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Photo) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @classmethod
    def of(cls, pixels: Pixels, size_hw: tuple[int, int] | None = None, **fields: Any) -> "Photo":
        size_hw = size_hw or pixels.shape[:2]
        digest = hashlib.sha256(repr((size_hw, pixels.shape)).encode())
        digest.update(np.ascontiguousarray(pixels).data)
        photo = cls(key=digest.hexdigest(), size_hw=size_hw, **fields)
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
        """Upright RGB at `size_hw`."""
        if self.pixels.shape[:2] == self.size_hw:
            return self.pixels
        source = self.path if self._source is None else self._source
        if source is None:
            return cv2.resize(self.pixels, self.size_hw[::-1])
        return np.asarray(upright_rgb(source, "photo", self.bands, self.page)[0])

    def _read_again(self) -> Pixels:
        if self.path is None:
            raise InputError("This run's in-memory photos are gone. Pass paths to make a run resumable.")
        photo = load_photo(self.path, "photo", self.bands, self.page)
        if photo.key != self.key:
            raise InputError(f"{self.path} has changed since this run began. Start a new run.")
        return photo.pixels


def path_of(source: Any) -> Path | None:
    """The file that `source` names, if it names one."""
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        raise InputError("Remote URLs are not fetched. Download the image and pass its path or bytes.")
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not source.startswith("data:")):
        return Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on "~name.jpg")
    return None


def describe(source: Any, role: str) -> str:
    path = path_of(source)
    return f"the {role} {path}" if path else f"the {role}"


def open_image(source: Any, role: str) -> Image.Image:
    """Decode a path, bytes, data URL, PIL image or array, as stored."""
    name = describe(source, role)
    if path := path_of(source):
        source = _embedded(path) if path.suffix.lower() == ".json" else read_bytes(path)
    try:
        if isinstance(source, str):
            source = base64.b64decode(source.rpartition(",")[2])
        data = source if isinstance(source, bytes | bytearray | memoryview) else None
        if data is not None:
            source = Image.open(io.BytesIO(data), formats=_FORMATS)
        elif not isinstance(source, Image.Image):
            source = _from_array(source)
        if not 0 < source.width * source.height <= MAX_PIXELS:
            raise Image.DecompressionBombError
        if source.format == "TIFF":  # like HEIF, it is turned upright as it loads
            source.info.setdefault("original_orientation", orientation_of(source))
        deep = data is not None and source.mode == "RGB" and any(";16" in str(tile.args) for tile in source.tile)
        with _shared if data is None else nullcontext():
            source.load()
        if deep and source.format in ("PNG", "TIFF"):  # Pillow keeps only the high byte of 16-bit colour
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
            source.paste(_from_array(cv2.imdecode(np.frombuffer(data or b"", np.uint8), flags)))
    except Image.UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is not a {', '.join(_FORMATS)} image.") from None
    except Image.DecompressionBombError:
        raise InputError(f"Cannot read {name}: the limit is 1 to {MAX_PIXELS:,} pixels.") from None
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    return source


def _embedded(path: Path) -> str:
    """The photo inside a LabelMe file."""
    data = read_json(path)
    if not (isinstance(data, dict) and isinstance(data.get("imageData"), str)):
        raise InputError(f"{path} has no photo in it. Give the photo first, and then its annotation.")
    return data["imageData"]


def _from_array(source: Any) -> Image.Image:
    array = np.asarray(source)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "buif" or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise TypeError(
            "expected a path, bytes, a data URL, a PIL image or an H x W (x 3 or 4) array; "
            f"got {type(source).__name__} with shape {array.shape}"
        )
    if array.dtype in (np.bool_, np.uint8):
        return Image.fromarray(array)
    if array.dtype.kind == "f" or array.ndim == 3:
        return Image.fromarray(_eight_bit(array))
    if array.dtype != np.uint16 and array.min() >= 0 and array.max() <= 255:
        return Image.fromarray(array.astype(np.uint8))
    return Image.fromarray(array.astype(np.int32))


def _eight_bit(values: np.ndarray) -> Pixels:
    """Deep images seldom fill their range, so the range that they use becomes 0 to 255."""
    floating = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= 255:
        low, high = 0, (1 if floating and high <= 1 else 255)
    elif not floating and low >= 0 and high <= 65535 and high - low > 32767:
        low, high = 0, 65535
    return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _TURNS else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def page_count(source: Any, bands: Bands | None = None) -> int:
    return getattr(open_image(source, "photo"), "n_frames", 1)


def upright_rgb(
    source: Any, role: str = "photo", bands: Bands | None = None, page: int | None = None
) -> tuple[Image.Image, int]:
    """The photo at full size, and the EXIF orientation that has been undone."""
    stored = open_image(source, role)
    if page:
        stored.seek(page - 1)
    orientation = orientation_of(stored)
    return turn_upright(_rgb(stored), orientation), stored.info.get("original_orientation") or orientation


def load_photo(source: Any, role: str = "photo", bands: Bands | None = None, page: int | None = None) -> Photo:
    if isinstance(source, Photo):
        return source
    image, orientation = upright_rgb(source, role, bands, page)
    factor = math.ceil(math.sqrt(image.width * image.height / WORKING_PIXELS))
    path = path_of(source)
    photo = Photo.of(
        np.asarray(image.reduce(factor) if factor > 1 else image),
        (image.height, image.width),
        path=str(path.absolute()) if path else None,
        orientation=orientation,
        bands=bands,
        page=page,
    )
    if factor > 1 and not path:
        photo._source = source
    return photo
