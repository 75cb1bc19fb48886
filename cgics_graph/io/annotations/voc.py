"""Pascal VOC XML: a box an object, or the polygon that some exporters put beside it."""

from xml.etree.ElementTree import Element

from cgics_graph.io.annotations.names import Subject, pick_image
from cgics_graph.io.annotations.shapes import Annotation


def read_voc(root: Element, photo: Subject) -> Annotation:
    if name := root.findtext("filename", "").strip():
        pick_image([name], photo)
    height = int(float(root.findtext("size/height") or 0)) or photo.size_hw[0]
    width = int(float(root.findtext("size/width") or 0)) or photo.size_hw[1]
    found = Annotation((height, width), upright=True)
    for thing in root.findall("object"):
        label = _text(thing, "name")
        polygon = [float(node.text or "") for node in thing.iterfind("polygon//*") if node.tag[0] in "xy"]
        if polygon:
            found.add_polygon(label, [polygon])
        elif thing.find("bndbox") is not None:
            x0, y0, x1, y1 = (float(_text(thing, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
            found.add_box(label, x0 - 1, y0 - 1, x1, y1)  # VOC counts pixels from 1, and includes both ends
        else:
            found.passed_over.append(f"an object of {label!r} with no box")
        found.passed_over += [f"a part of {label!r}" for _ in thing.findall("part")]
    return found


def _text(element: Element, path: str) -> str:
    text = element.findtext(path, "").strip()
    if not text:
        raise ValueError(f"an <object> has no <{path}>")
    return text
