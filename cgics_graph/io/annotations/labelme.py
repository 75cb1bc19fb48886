"""LabelMe and X-AnyLabeling JSON. Points and open lines enclose nothing, so they are passed over."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from cgics_graph.io.annotations.names import Subject, pick_image
from cgics_graph.io.annotations.shapes import Annotation, ellipse, is_closed
from cgics_graph.io.images import open_image


def read_labelme(data: Mapping[str, Any], photo: Subject) -> Annotation:
    embeds_the_photo = photo.path == str(photo.file.absolute())
    if data.get("imagePath") and not embeds_the_photo:
        pick_image([str(data["imagePath"])], photo)
    height = int(data.get("imageHeight") or photo.size_hw[0])
    width = int(data.get("imageWidth") or photo.size_hw[1])
    found = Annotation((height, width), upright=True, has_holes=True)
    for shape in data["shapes"]:
        with found.grouped(shape.get("group_id")):
            _add(found, shape)
    return found


def _add(found: Annotation, shape: Mapping[str, Any]) -> None:
    label = str(shape["label"]).strip()
    if shape["label"] is None or not label:
        raise ValueError("a shape has no label")
    points = np.asarray(shape["points"], float)
    kind = shape.get("shape_type") or "polygon"
    match kind:
        case "rectangle":
            found.add_box(label, *points.min(0), *points.max(0))
        case "circle":
            found.add_polygon(label, ellipse(points[0], np.linalg.norm(points[1] - points[0]).repeat(2)))
        case "mask":
            crop = np.asarray(open_image(base64.b64decode(shape["mask"]), "embedded mask").convert("L"))
            found.add_crop(label, crop > 0, *points[0].astype(int).clip(0).tolist())
        case "linestrip" if is_closed(points):
            found.add_polygon(label, points)
        case "line" | "linestrip" | "point" | "points" | "cuboid":
            found.passed_over.append(f"a {kind} shape of {label!r}")
        case _:
            found.add_polygon(label, points)
