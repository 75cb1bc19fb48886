"""CVAT for images 1.1 XML: polygons, boxes, ellipses, masks and closed polylines."""

from xml.etree.ElementTree import Element

import numpy as np

from cgics_graph.io.annotations.names import Subject, pick_image
from cgics_graph.io.annotations.shapes import Annotation, corners_of, ellipse, is_closed, rotated


def read_cvat(root: Element, photo: Subject) -> Annotation:
    images = root.findall("image")
    if not images:
        raise ValueError("it has no <image> element; export as 'CVAT for images 1.1' or Pascal VOC")
    image = images[pick_image([image.attrib["name"] for image in images], photo)]
    found = Annotation((int(image.attrib["height"]), int(image.attrib["width"])), upright=True, has_holes=True)
    for shape in sorted(image, key=lambda shape: int(shape.get("z_order", 0))):
        with found.grouped(int(shape.get("group_id", 0)) or None):
            _add(found, shape)
    return found


def _add(found: Annotation, shape: Element) -> None:
    at = shape.attrib
    label = shape.get("label", "")
    turn = float(at.get("rotation", 0))
    points = np.array(at.get("points", "0,0").replace(";", ",").split(","), float).reshape(-1, 2)
    match shape.tag:
        case "polygon":
            found.add_polygon(label, points)
        case "polyline" if is_closed(points):
            found.add_polygon(label, points)
        case "box":
            sides = [float(at[name]) for name in ("xtl", "ytl", "xbr", "ybr")]
            found.add_polygons(label, [rotated(corners_of(*sides), turn)], "object" if turn else "box")
        case "ellipse":
            centre, radii = np.array([[at["cx"], at["cy"]], [at["rx"], at["ry"]]], float)
            found.add_polygon(label, rotated(ellipse(centre, radii), turn))
        case "mask":
            runs = np.array(at["rle"].split(","), int)
            if runs.sum() > np.prod(found.size_hw):
                raise ValueError(f"a mask of {label!r} is larger than its image")
            crop = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, int(at["width"]))
            found.add_crop(label, crop, int(at["left"]), int(at["top"]))
        case "tag":
            pass  # a label on the whole image is no shape
        case other:
            found.passed_over.append(f"a {other} shape of {label!r}")
