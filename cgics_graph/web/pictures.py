"""Photos as the browser gets them. The server decodes every one, so the page shows the pixels that the models see."""

import threading
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.photos import open_full
from cgics_graph.batch.records import Result
from cgics_graph.cache import ByteCache
from cgics_graph.errors import InputError
from cgics_graph.io.drawing import encode, shrink
from cgics_graph.io.files import allowed
from cgics_graph.io.images import upright_rgb
from cgics_graph.web.outlining import Picture, Window

PHOTOS_MB = 128
THUMBNAILS_MB = 8
SCREEN_SIDE = 2560
SMALL_SIDE = 160
LARGE_SIDE = 520
QUALITY = 92
LOSSLESS_PIXELS = 1_500_000  # a larger window is seen from too far for JPEG's faults to show, and PNG would be slow


class Pictures:
    def __init__(self, folder: ResultFolder) -> None:
        self._folder = folder
        self._photos = ByteCache(PHOTOS_MB)
        self._thumbnails = ByteCache(THUMBNAILS_MB)
        # One photo at a time for each, since a decoded photo can take hundreds of megabytes.
        self._decoding = threading.Lock()
        self._shrinking = threading.Lock()

    def full(self, record: Result) -> Picture:
        key = _key(record)
        with self._decoding:
            pixels = self._photos.get_or_make(key, lambda: np.asarray(open_full(record, self._folder.bands)))
        return Picture(key, pixels)

    def view(self, record: Result, window: Window | None) -> tuple[bytes, str]:
        """The photo or a window of it, no larger than a screen, and its media type."""
        picture = self.full(record)
        pixels = picture.crop(window or picture.whole)
        kind = "png" if window and pixels.shape[0] * pixels.shape[1] <= LOSSLESS_PIXELS else "jpeg"
        return encode(shrink(pixels, SCREEN_SIDE), kind, QUALITY), f"image/{kind}"

    def thumbnail(self, record: Result, large: bool, labelled: bool) -> bytes:
        overlay = record.overlay if labelled else None
        side = LARGE_SIDE if large else SMALL_SIDE

        def make() -> bytes:
            with self._shrinking:
                if overlay:
                    image = upright_rgb(self._folder.path / overlay)[0]
                else:
                    image = open_full(record, self._folder.bands)
                image.thumbnail((side, side))
                return encode(np.asarray(image))

        return self._thumbnails.get_or_make((_key(record), side, overlay and record.revision), make)


def check_inside(record: Result) -> None:
    if not allowed(Path(record.source)):
        raise InputError(f"{record.name} lies outside the folder of photos, or links there, so it is not shown.")


def _key(record: Result) -> Hashable:
    """Every picture starts here, so none can be had of a photo that is outside."""
    check_inside(record)
    try:
        status = Path(record.source).stat()
    except OSError as error:
        raise InputError(f"Cannot read {record.name}: {error.strerror}.") from error
    return record.source, record.page, status.st_size, status.st_mtime_ns
