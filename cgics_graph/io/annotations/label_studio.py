"""Label Studio's JSON and JSON-MIN exports: polygons, rectangles, ellipses and brush strokes, in per cent."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from cgics_graph.io.annotations.names import Subject, pick_image
from cgics_graph.io.annotations.shapes import DEFAULT_LABEL, Annotation, corners_of, ellipse, fold, rotated
from cgics_graph.io.images import SUFFIXES
from cgics_graph.masks import Region

Task = Mapping[str, Any]
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_CHANNELS = 4  # a brush's mask is an RGBA picture


def is_label_studio(data: Any) -> bool:
    tasks = data if isinstance(data, list) else [data]
    return bool(tasks) and all(isinstance(task, dict) for task in tasks) and any(map(_image_url, tasks))


def read_label_studio(data: Task | list[Task], photo: Subject) -> Annotation:
    tasks = data if isinstance(data, list) else [data]
    names = [_image_name(task, photo) for task in tasks]
    # JSON-MIN repeats a task for each of its annotations. The last is the newest.
    newest = dict(zip(names, tasks, strict=True)) if "data" not in tasks[0] else None
    if newest:
        names, tasks = list(newest), list(newest.values())
    shapes = _shapes(tasks[pick_image(names, photo)])
    height = next((shape["original_height"] for shape in shapes if shape.get("original_height")), photo.size_hw[0])
    width = next((shape["original_width"] for shape in shapes if shape.get("original_width")), photo.size_hw[1])
    found = Annotation((int(height), int(width)), upright=True, has_holes=True)
    for shape in shapes:
        _add(found, shape)
    return found


def _image_url(task: Task) -> str:
    fields = task["data"] if isinstance(task.get("data"), dict) else task
    texts = [value for value in fields.values() if isinstance(value, str)]
    is_task = "data" in task or "annotation_id" in task or "image" in task
    photos = (text for text in texts if PurePosixPath(_path_in(text)).suffix.lower() in SUFFIXES)
    return next(photos, str(fields.get("image") or "")) if is_task else ""


def _path_in(url: str) -> str:
    """Local storage serves a photo as `/data/local-files/?d=folder/name.jpg`."""
    parts = urlsplit(url)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0]


def _image_name(task: Task, photo: Subject) -> str:
    """An upload gets a random prefix, and loses the spaces and punctuation of its name. Both are undone."""
    path = _path_in(_image_url(task))
    if "upload/" not in path:
        return path
    stored = PurePosixPath(path).name
    own = PurePosixPath((photo.name or "").replace("\\", "/")).name
    as_uploaded = re.sub(r"[^-\w.]", "", fold(own).replace(" ", "_"))
    bare = _UPLOAD_PREFIX.sub("", stored)
    return own if as_uploaded in (fold(stored), fold(bare)) else bare


def _shapes(task: Task) -> list[dict[str, Any]]:
    """The fields of each shape in the task's ground truth, or else in its newest annotation."""
    if "data" not in task:
        lists = [value for value in task.values() if isinstance(value, list)]
        return [shape for shapes in lists for shape in shapes if isinstance(shape, dict) and "original_width" in shape]
    done = [one for one in task.get("annotations") or task.get("completions") or [] if not one.get("was_cancelled")]
    if not done:
        return []
    chosen = next((one for one in done if one.get("ground_truth")), done[-1])
    # A shape and its label may be two results that share an id.
    shapes: dict[Any, dict[str, Any]] = {}
    for position, result in enumerate(chosen["result"]):
        fields = {**result, **result.get("value", {})}
        if fields.keys() & {"x", "points", "rle", "vertices", "imageDataURL"}:
            shapes.setdefault(result.get("id", position), {}).update(fields)
    return list(shapes.values())


def _add(found: Annotation, shape: Mapping[str, Any]) -> None:
    names = [value[0] for key, value in shape.items() if key.endswith("labels") and value]
    label = str(names[0]).strip() if names else DEFAULT_LABEL
    if not names:
        found.unnamed.add(label)
    per_cent = np.array(found.size_hw[::-1]) / 100
    turn = float(shape.get("rotation") or 0)
    if "rle" in shape:
        found.add(label, lambda: _brush(shape["rle"], found.size_hw), "area")
    elif "points" in shape:
        found.add_polygon(label, np.array(shape["points"], float).reshape(-1, 2) * per_cent)
    elif "radiusX" in shape:
        centre, radii = np.array([[shape["x"], shape["y"]], [shape["radiusX"], shape["radiusY"]]], float) * per_cent
        found.add_polygon(label, rotated(ellipse(centre, radii), turn))
    elif "height" in shape:
        corner, extent = np.array([[shape["x"], shape["y"]], [shape["width"], shape["height"]]], float) * per_cent
        corners = rotated(corners_of(*corner, *(corner + extent)), turn, about=corner)
        found.add_polygons(label, [corners], "object" if turn else "box")
    else:
        found.passed_over.append(f"a {'keypoint' if 'x' in shape else 'vector or bitmap'} shape of {label!r}")


def _brush(packed: Sequence[int], size_hw: tuple[int, int]) -> Region:
    """A stream of bits: a header, and then runs that either repeat one value or list their values."""
    stream = io.StringIO("".join(f"{byte:08b}" for byte in bytes(packed)))

    def take(count: int) -> int:
        bits = stream.read(count)
        if len(bits) < count:
            raise ValueError("a brush's mask is cut short")
        return int(bits, 2)

    total = take(32)
    if total != size_hw[0] * size_hw[1] * _CHANNELS:
        raise ValueError("a brush's mask does not have its image's size")
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    inked = np.zeros(total, bool)
    position = 0
    while position < total:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        values = [take(value_bits) for _ in range(1 if repeats else length)]
        inked[position : position + length] = np.array(values) > 127
        position += length
    return Region.of(inked.reshape(*size_hw, _CHANNELS)[..., -1])
