"""Any annotation file or mask, read for one photo and laid on it the right way up."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import cv2
import numpy as np
import yaml
from defusedxml import ElementTree

from cgics_graph.errors import CgicsError, InputError
from cgics_graph.io.annotations.coco import read_coco
from cgics_graph.io.annotations.cvat import read_cvat
from cgics_graph.io.annotations.label_studio import is_label_studio, read_label_studio
from cgics_graph.io.annotations.labelme import read_labelme
from cgics_graph.io.annotations.names import Subject
from cgics_graph.io.annotations.shapes import Annotation, Kind
from cgics_graph.io.annotations.voc import read_voc
from cgics_graph.io.annotations.yolo import read_yolo
from cgics_graph.io.decoding import describe, path_of
from cgics_graph.io.files import read_bytes, read_json
from cgics_graph.io.images import Photo
from cgics_graph.io.mask_images import Background, read_mask_image
from cgics_graph.io.rasters import SWAPS_AXES, turn_array
from cgics_graph.io.regions import turned
from cgics_graph.masks import Mask, Region, iou, resize_mask, union

Orientation = Literal["upright", "raw"]

SAME_EITHER_WAY = 0.95  # the IoU from which it does not matter whether a mask is turned
# How much better one way must fit the photo's edges. Most masks are upright, so turning needs more proof.
UPRIGHT_MARGIN = 1.15
TURNED_MARGIN = 1.4
_LISTED = 5


class PassedOverWarning(UserWarning):
    """An annotation file holds shapes that mark no area, such as points and open lines."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns what a malformed annotation raises into an `InputError` that names it."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"Cannot read {name}: {error} is missing.") from error
    except (ValueError, TypeError, IndexError, AttributeError, SyntaxError, OverflowError, yaml.YAMLError) as error:
        if isinstance(error, CgicsError) and name.removeprefix("the mask ") in str(error):
            raise
        raise InputError(f"Cannot read {name}: {error}") from error


def read_annotation(
    source: Any, photo: Photo, original_name: str | None = None, background: Background | None = None
) -> Annotation:
    """Everything that a file or a mask marks on the photo, which may be nothing."""
    name = describe(source, "mask")
    with reading(name):
        found = _read(source, photo, original_name, background)
    height, width = photo.size_hw
    if found.size_hw not in (photo.size_hw, _stored_size(photo)):
        raise InputError(
            f"The size of {name} is {found.size_hw[1]} x {found.size_hw[0]}, but its image is {width} x {height}."
        )
    if found.passed_over and found.labels:
        warnings.warn(f"In {name}, {passed_over(found)}", PassedOverWarning, stacklevel=1)
    return found


def passed_over(found: Annotation) -> str:
    counts = Counter(found.passed_over)
    items = [text if count == 1 else f"{text} ({count} times)" for text, count in counts.items()]
    more = f"; and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return f"these mark no area and are passed over: {'; '.join(items[:_LISTED])}{more}."


def _read(source: Any, photo: Photo, original_name: str | None, background: Background | None) -> Annotation:
    path = path_of(source)
    suffix = path.suffix.lower() if path else None
    if path is None or suffix not in (".json", ".xml", ".txt"):
        return read_mask_image(source, photo, background)
    if suffix == ".txt":
        return read_yolo(path, photo.size_hw)
    subject = Subject(photo.size_hw, path, photo.path, original_name)
    if suffix == ".xml":
        root = ElementTree.fromstring(read_bytes(path))
        return read_voc(root, subject) if root.tag == "annotation" else read_cvat(root, subject)
    data = read_json(path)
    if "shapes" in data:
        return read_labelme(data, subject)
    if "annotations" in data and "data" not in data:
        return read_coco(data, subject)
    if is_label_studio(data):
        return read_label_studio(data, subject)
    raise ValueError("it is neither COCO nor LabelMe nor Label Studio JSON")


def upright_parts(
    found: Annotation, label: str, photo: Photo, name: str, stated: Orientation | None = None
) -> list[tuple[Kind, Region]]:
    """One class's shapes on the upright photo, at its full size."""
    with reading(name):
        parts = found.parts(label)
    if not parts or not _is_as_stored(found, [region for _, region in parts], photo, name, stated):
        return parts
    return [(kind, turned(region, photo.orientation)) for kind, region in parts]


def _stored_size(photo: Photo) -> tuple[int, int]:
    height, width = photo.size_hw
    return (width, height) if photo.orientation in SWAPS_AXES else (height, width)


def _is_as_stored(
    found: Annotation, regions: list[Region], photo: Photo, name: str, stated: Orientation | None
) -> bool:
    """Whether the shapes were drawn on the photo as it is stored, before its EXIF orientation is undone."""
    if photo.orientation == 1:
        return False
    if photo.size_hw != _stored_size(photo):
        return found.size_hw != photo.size_hw
    if stated or found.upright:
        return stated == "raw"

    # Both ways have the right size. The right one has its outline on the photo's edges.
    mask = union(regions, found.size_hw)
    as_is = resize_mask(mask, photo.pixels.shape[:2])
    as_turned = resize_mask(turn_array(mask, photo.orientation), as_is.shape)
    if iou(as_is, as_turned) > SAME_EITHER_WAY:
        return False
    upright_fit = _edge_strength(photo, as_is)
    turned_fit = _edge_strength(photo, as_turned)
    if upright_fit > UPRIGHT_MARGIN * turned_fit or turned_fit > TURNED_MARGIN * upright_fit:
        return turned_fit > upright_fit
    raise InputError(
        f"The photo has EXIF orientation {photo.orientation}, and {name} fits it both upright "
        'and as stored. Set the reference\'s "orientation" (--mask-orientation) to "upright" or "raw".'
    )


def _edge_strength(photo: Photo, mask: Mask) -> float:
    """How sharply colour changes across the mask's outline; texture along it cancels out."""
    size_wh = (256, 256)
    colours = cv2.GaussianBlur(cv2.resize(photo.pixels, size_wh, interpolation=cv2.INTER_AREA), (0, 0), 1)
    shape = cv2.GaussianBlur(resize_mask(mask, size_wh).astype(np.float32), (0, 0), 1)
    (cx, cy), (mx, my) = ([cv2.Sobel(p, cv2.CV_32F, *d) for d in ((1, 0), (0, 1))] for p in (colours, shape))
    across = cv2.GaussianBlur(cx * mx[..., None] + cy * my[..., None], (0, 0), 3)
    return float(np.abs(across).sum() / (np.hypot(mx, my).sum() + 1e-6))
