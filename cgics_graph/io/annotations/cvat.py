"""CVAT for images 1.1 XML: polygons, boxes, ellipses and masks."""

import numpy as np
from defusedxml import ElementTree

from cgics_graph.io.annotations.shapes import Annotation, ellipse, pick_image, rotated


def read_cvat(data: bytes, photo: str | None) -> Annotation:
    images = ElementTree.fromstring(data).findall("image")
    if not images:
        raise ValueError("it has no <image> element; export as 'CVAT for images 1.1'")
    image = images[pick_image([image.attrib["name"] for image in images], photo)]
    found = Annotation((int(image.attrib["height"]), int(image.attrib["width"])), upright=True)
    for shape in image:
        at, label = shape.attrib, shape.get("label", "")
        turn = float(at.get("rotation", 0))
        match shape.tag:
            case "polygon":
                found.add_polygon(label, np.array(at["points"].replace(";", ",").split(","), float))
            case "box":
                x0, y0, x1, y1 = (float(at[name]) for name in ("xtl", "ytl", "xbr", "ybr"))
                found.add_polygon(label, rotated([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], turn))
            case "ellipse":
                centre, radii = np.array([[at["cx"], at["cy"]], [at["rx"], at["ry"]]], float)
                found.add_polygon(label, rotated(ellipse(centre, radii), turn))
            case "mask":
                runs = np.array(at["rle"].split(","), int)
                if runs.sum() > np.prod(found.size_hw):
                    raise ValueError(f"a mask of {label!r} is larger than its image")
                crop = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, int(at["width"]))
                found.add_crop(label, crop, int(at["left"]), int(at["top"]))
    return found
