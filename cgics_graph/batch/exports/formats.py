"""Each export format, written and read back. Every format has one entry an object."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml

from cgics_graph.batch.records import LabelledInstance, Result, short_digest
from cgics_graph.io.annotations.coco import from_records
from cgics_graph.io.annotations.labelme import read_labelme
from cgics_graph.io.annotations.names import Subject
from cgics_graph.io.annotations.shapes import Annotation
from cgics_graph.io.outlines import border, outline, run_lengths
from cgics_graph.masks import Mask

Sizes = Mapping[str, tuple[int, int]]
"""The height and width of each image that a file describes, by its name under `images/`."""
# A quarter of a pixel in, a point lands on its pixel whether a reader rounds or truncates.
_INSIDE_PIXEL = 0.25
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Labelled:
    record: Result
    image: str
    """Its name under `images/`."""
    objects: Sequence[LabelledInstance]


@dataclass(frozen=True)
class Shape:
    """One entry of a file, as read."""

    label: str
    geometry: str
    """A digest that stays the same when an editor only saves the entry again."""
    draw: Callable[[], Mask]


@dataclass(frozen=True)
class Format:
    write: Callable[[Iterable[Labelled], Sequence[str]], str]
    read: Callable[[str, Sizes, Sequence[str]], dict[str, list[Shape]]] | None
    """It raises the usual errors of parsing. None if edits cannot be taken in."""
    file: str
    """With `{stem}` in it, there is a file for each photo."""

    @property
    def for_each_photo(self) -> bool:
        return "{stem}" in self.file


def meaning(shapes: Sequence[Shape]) -> str:
    """A digest of what a file says about one photo."""
    return short_digest(sorted((shape.label, shape.geometry) for shape in shapes))


def _to_the_pixel(points: Any) -> list[int]:
    return np.rint(np.asarray(points, float)).ravel().tolist()


def _write_coco(
    segmentation: Callable[[LabelledInstance], Any], photos: Iterable[Labelled], labels: Sequence[str]
) -> str:
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, photo in enumerate(photos, 1):
        assert photo.record.size_hw
        height, width = photo.record.size_hw
        images.append({"id": image_id, "file_name": photo.image, "height": height, "width": width})
        for instance in photo.objects:
            x0, y0, x1, y1 = instance.box
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": labels.index(instance.label) + 1,
                "segmentation": segmentation(instance),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": int(np.count_nonzero(instance.crop)),
                "iscrowd": 0,
                "score": round(instance.score, 4),
            }
            annotations.append(annotation)
    categories = [{"id": number, "name": label, "supercategory": ""} for number, label in enumerate(labels, 1)]
    coco = {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
    return json.dumps(coco)


def _read_coco(text: str, sizes: Sizes, labels: Sequence[str]) -> dict[str, list[Shape]]:
    coco = json.loads(text)
    names = {
        category["id"]: "" if category["name"] is None else str(category["name"]) for category in coco["categories"]
    }
    ours = {PurePosixPath(image).name: image for image in sizes}  # other tools put their own folders in front
    images = {image["id"]: ours.get(PurePosixPath(image["file_name"]).name) for image in coco["images"]}
    found: dict[str, list[Shape]] = {image: [] for image in images.values() if image}

    def draw(image: str, entry: Mapping[str, Any]) -> Mask:
        height, width = sizes[image]
        return from_records({"height": height, "width": width}, [entry], names).mask(names[entry["category_id"]])

    for entry in coco["annotations"]:
        if image := images.get(entry["image_id"]):
            shape = entry.get("segmentation") or [entry["bbox"]]
            geometry = shape["counts"] if isinstance(shape, dict) else list(map(_to_the_pixel, shape))
            found[image].append(Shape(names[entry["category_id"]], short_digest(geometry), partial(draw, image, entry)))
    return found


def _write_yolo(photos: Iterable[Labelled], labels: Sequence[str]) -> str:
    (photo,) = photos
    lines = []
    for instance in photo.objects:
        fractions = (outline(instance) + _INSIDE_PIXEL) / instance.size_hw[::-1]
        lines.append(f"{labels.index(instance.label)} {' '.join(f'{value:.6f}' for value in fractions.flat)}\n")
    return "".join(lines)


def _read_yolo(text: str, sizes: Sizes, labels: Sequence[str]) -> dict[str, list[Shape]]:
    ((image, size_hw),) = sizes.items()

    def draw(label: str, points: np.ndarray) -> Mask:
        found = Annotation(size_hw, upright=True)
        if len(points) == 2:  # a box's centre and size
            found.add_box(label, *(points[0] - points[1] / 2), *(points[0] + points[1] / 2))
        else:
            found.add_polygon(label, points)
        return found.mask(label)

    shapes = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        index, *values = map(float, words)
        if not (index.is_integer() and 0 <= index < len(labels)):
            raise ValueError(f"line {number} names class {words[0]}, but the classes go from 0 to {len(labels) - 1}")
        if len(values) < 4 or not all(-0.5 <= value <= 1.5 for value in values):
            raise ValueError(f"line {number} is not a class number followed by coordinates from 0 to 1")
        pairs = len(values) // 2  # a prediction ends in its confidence
        points = np.reshape(values[: 2 * pairs], (pairs, 2)) * size_hw[::-1]
        label = labels[int(index)]
        shapes.append(Shape(label, short_digest(_to_the_pixel(points)), partial(draw, label, points)))
    return {image: shapes}


def _write_labelme(photos: Iterable[Labelled], labels: Sequence[str]) -> str:
    (photo,) = photos
    assert photo.record.size_hw
    height, width = photo.record.size_hw
    shapes = [
        {"label": each.label, "points": outline(each).tolist(), "group_id": group, "shape_type": "polygon", "flags": {}}
        for group, each in enumerate(photo.objects)
    ]
    to_images = "../" * len(PurePosixPath(photo.image).parts) + "images"
    place = {"imagePath": f"{to_images}/{photo.image}", "imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps({"version": "5.0.0", "flags": {}, "shapes": shapes, **place})


def _read_labelme(text: str, sizes: Sizes, labels: Sequence[str]) -> dict[str, list[Shape]]:
    ((image, size_hw),) = sizes.items()
    data = json.loads(text)
    if (int(data.get("imageHeight") or size_hw[0]), int(data.get("imageWidth") or size_hw[1])) != size_hw:
        raise ValueError(f"it describes an image of another size than {size_hw[1]} x {size_hw[0]}")

    def read(positions: Iterable[int]) -> Annotation:
        return read_labelme({"shapes": [drawn[at] for at in sorted(positions)]}, Subject(size_hw, Path(image)))

    # Shapes of one label and group are one object. Those of no class, such as the background, may cut into it.
    drawn = data["shapes"]
    classes = {*labels, *read(range(len(drawn))).labels}
    groups: dict[tuple[str, Any], list[int]] = defaultdict(list)
    holes: list[int] = []
    for position, shape in enumerate(drawn):
        label = str(shape["label"]).strip()
        group = f"alone {position}" if shape.get("group_id") is None else shape["group_id"]
        (groups[label, group] if label in classes else holes).append(position)

    def draw(label: str, positions: list[int]) -> Mask:
        return read(positions).mask(label)

    shapes = []
    for (label, _), own in groups.items():
        positions = own + [hole for hole in holes if any(_are_near(drawn[hole], drawn[at]) for at in own)]
        geometry = [(drawn[at].get("shape_type"), _to_the_pixel(drawn[at]["points"])) for at in positions]
        masks = [drawn[at].get("mask") for at in positions]
        shapes.append(Shape(label, short_digest(geometry, masks), partial(draw, label, positions)))
    return {image: shapes}


def _are_near(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two LabelMe shapes may overlap. A circle reaches beyond its points."""
    if "circle" in (first.get("shape_type"), second.get("shape_type")):
        return True
    ours, theirs = np.asarray(first["points"]), np.asarray(second["points"])
    return bool((ours.min(0) <= theirs.max(0)).all() and (theirs.min(0) <= ours.max(0)).all())


def _write_counts(photos: Iterable[Labelled], labels: Sequence[str]) -> str:
    text = io.StringIO()
    text.write("\N{ZERO WIDTH NO-BREAK SPACE}")  # without this mark, Excel does not read the file as UTF-8
    table = csv.writer(text)
    table.writerow(["photo", "class", "count", "area", "verdict", "score", "image"])
    for photo in photos:
        record = photo.record
        for label in labels:
            areas = [int(np.count_nonzero(each.crop)) for each in photo.objects if each.label == label]
            facts = [len(areas), sum(areas), record.verdict, round(record.score, 4)]
            table.writerow([_as_text(record.name), _as_text(label), *facts, _as_text(photo.image)])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def data_yaml(labels: Sequence[str], is_split: bool) -> str:
    """What YOLO's trainers start from."""
    places = {side: f"images/{side}" if is_split else "images" for side in ("train", "val")}
    return yaml.safe_dump({**places, "names": dict(enumerate(labels))})


FORMATS = {
    "coco": Format(partial(_write_coco, run_lengths), _read_coco, "coco.json"),
    "coco-polygons": Format(
        partial(_write_coco, lambda instance: [border(instance).ravel().tolist()]), _read_coco, "coco-polygons.json"
    ),
    "csv": Format(_write_counts, None, "counts.csv"),
    "labelme": Format(_write_labelme, _read_labelme, "labelme/{stem}.json"),
    "yolo": Format(_write_yolo, _read_yolo, "labels/{stem}.txt"),
}
