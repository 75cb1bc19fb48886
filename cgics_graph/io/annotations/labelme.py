"""LabelMe and X-AnyLabeling JSON. Lines and points enclose nothing, so they are passed over."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from cgics_graph.io.annotations.shapes import Annotation, ellipse
from cgics_graph.io.images import open_image


def read_labelme(data: Mapping[str, Any], size_hw: tuple[int, int]) -> Annotation:
    stated = (int(data.get("imageHeight") or size_hw[0]), int(data.get("imageWidth") or size_hw[1]))
    found = Annotation(stated, upright=True)
    for shape in data["shapes"]:
        label, points = str(shape["label"]).strip(), np.asarray(shape["points"], float)
        if shape["label"] is None or not label:
            raise ValueError("a shape has no label")
        match shape.get("shape_type") or "polygon":
            case "rectangle":
                found.add_box(label, *points.min(0), *points.max(0))
            case "circle":
                found.add_polygon(label, ellipse(points[0], np.linalg.norm(points[1] - points[0]).repeat(2)))
            case "mask":
                crop = np.asarray(open_image(base64.b64decode(shape["mask"]), "embedded mask").convert("L"))
                found.add_crop(label, crop > 0, *points[0].astype(int).clip(0))
            case "line" | "linestrip" | "point" | "points":
                pass
            case _:
                found.add_polygon(label, points)
    return found
