"""COCO JSON: polygons, run-length masks, crowds and plain boxes."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from cgics_graph.io.annotations.names import Subject, pick_image
from cgics_graph.io.annotations.rle import region_of_rle
from cgics_graph.io.annotations.shapes import Annotation, Kind


def read_coco(data: Mapping[str, Any], photo: Subject) -> Annotation:
    images = data["images"]
    image = images[pick_image([file_name(image) for image in images], photo)]
    names = {category["id"]: str(category["name"]) for category in data["categories"]}
    return from_records(image, (a for a in data["annotations"] if a["image_id"] == image["id"]), names)


def file_name(image: Mapping[str, Any]) -> str:
    """LVIS gives only a URL, which ends in the folder and the name."""
    if "coco_url" in image and not image.get("file_name"):
        return "/".join(image["coco_url"].split("/")[-2:])
    return str(image["file_name"])


def from_records(
    image: Mapping[str, Any], records: Iterable[Mapping[str, Any]], names: Mapping[Any, str]
) -> Annotation:
    found = Annotation((int(image["height"]), int(image["width"])))
    for record in records:
        label = names[record["category_id"]]
        found.aliases[str(record["category_id"])] = label
        shape = record.get("segmentation") or []
        kind: Kind = "area" if record.get("iscrowd") else "object"
        if isinstance(shape, dict):
            if tuple(shape["size"]) != found.size_hw:
                raise ValueError(f"a mask of size {shape['size']} is on an image of size {found.size_hw}")
            found.add(label, partial(region_of_rle, shape), kind)
            continue
        polygons = shape if shape and isinstance(shape[0], list) else [shape]
        # Exporters fill a plain box's segmentation with an empty or a stunted polygon.
        if any(len(polygon) >= 6 for polygon in polygons) or not record.get("bbox"):
            found.add_polygons(label, polygons, kind)
        else:
            x, y, width, height = map(float, record["bbox"])
            found.add_box(label, x, y, x + width, y + height)
    return found
