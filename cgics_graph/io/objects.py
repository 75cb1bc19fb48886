"""An annotation file or a mask, as labelled objects at their photo's full size."""

from collections.abc import Sequence
from typing import Any

from cgics_graph.errors import InputError, unknown
from cgics_graph.io.annotations.shapes import DEFAULT_LABEL, Annotation, fold
from cgics_graph.io.decoding import describe
from cgics_graph.io.images import Photo
from cgics_graph.io.markings import passed_over, read_annotation, upright_parts
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Region


def read_objects(
    source: Any, photo: Photo, labels: Sequence[str] = (), original_name: str | None = None
) -> dict[str, list[Region]]:
    """The objects of each class that `source` marks, or an empty dict if it marks nothing.

    A box is its filled rectangle. Where a mask does not tell objects apart, each connected piece is one.

    Args:
        source: An annotation file, or a mask as a file or an array.
        photo: The photo that it marks.
        labels: The classes that a job looks for. The mask is then read as the job writes it: upright, on black,
            and with value k for the k-th class. Any other class is an error.
        original_name: What the file calls the photo, if that is not its name now.

    Example:
        >>> read_objects("a.json", load_photo("a.jpg"))["dog"][0].box
        (12, 40, 220, 310)
    """
    name = describe(source, "mask")
    found = read_annotation(source, photo, original_name, background="black" if labels else None)
    if found.passed_over and not found.labels:  # to call this photo empty would drop what the user drew
        raise InputError(f"In {name}, {passed_over(found)}")
    if (found.ids == "yes" and not labels) or (found.ids != "no" and len(labels) == 1):
        found = found.as_objects()

    objects: dict[str, list[Region]] = {}
    for label in found.labels:
        known = _class_among(labels, label, found, name) if labels else label
        for kind, region in upright_parts(found, label, photo, name, "upright" if labels else None):
            objects.setdefault(known, []).extend(pieces(region) if kind == "area" else [region])
    if not labels and list(objects) == ["255"]:
        return {DEFAULT_LABEL: objects["255"]}
    return objects


def _class_among(labels: Sequence[str], label: str, found: Annotation, name: str) -> str:
    if label in found.unnamed and len(labels) == 1:
        return labels[0]
    # A job's classes may themselves be called 3 and 7, so in a mask a value's place comes before its name.
    if label in found.unnamed and label.isdecimal() and 1 <= int(label) <= len(labels):
        return labels[int(label) - 1]
    if label in labels:
        return label
    alike = [known for known in labels if fold(known) == fold(label)]
    if not alike:
        raise InputError(f"In {name}: {unknown('class', label, labels)}")
    return alike[0]
