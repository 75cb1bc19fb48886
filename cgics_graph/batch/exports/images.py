"""The copies of the photos under `export/images/`."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image

from cgics_graph.batch.records import Result, digest
from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.files import read_bytes
from cgics_graph.io.images import Bands, upright_rgb
from cgics_graph.io.rasters import orientation_of

_WIDELY_READ = (".jpg", ".jpeg", ".png")
_MAX_STEM_BYTES = 220  # file systems allow 255, and the suffixes need room
_JPEG_QUALITY = 95


def image_names(records: Sequence[Result], is_taken: Callable[[Result, str], bool]) -> list[str]:
    """Flat names with distinct stems, since YOLO and LabelMe find a photo's labels by its stem."""
    places = [PurePosixPath(record.name.replace("/", "__")) for record in records]
    stems = [place.stem.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore") for place in places]
    counts = Counter(map(fold, stems))
    names = []
    for record, place, stem in zip(records, places, stems, strict=True):
        suffix = place.suffix.lower() if place.suffix.lower() in _WIDELY_READ else ".jpg"
        if counts[fold(stem)] > 1 or is_taken(record, stem + suffix):
            stem += f"-{digest(record.name.encode())[:8]}"
        names.append(stem + suffix)
    return names


def portable(record: Result, image: str, bands: Bands | None) -> bytes:
    """The photo's own bytes if every tool shows them upright and alike; otherwise a plain copy."""
    data = read_bytes(Path(record.source))
    if digest(data) != record.sha256:
        raise InputError(f"{record.source} has changed since it was labelled.")
    kind = "PNG" if image.endswith(".png") else "JPEG"
    with suppress(OSError):  # a file that only our own reader opens
        stored = Image.open(io.BytesIO(data))
        is_deep = any(";16" in str(tile.args) for tile in stored.tile)
        is_plain = stored.mode in ("RGB", "L") and not is_deep and not stored.has_transparency_data
        if stored.format == kind and is_plain and orientation_of(stored) == 1 and record.pages == 1 and not bands:
            return data
    upright = upright_rgb(data, "photo", bands, record.page)[0]
    buffer = io.BytesIO()
    without_metadata = Image.frombytes("RGB", upright.size, upright.tobytes())
    without_metadata.save(buffer, kind, quality=_JPEG_QUALITY)
    return buffer.getvalue()
