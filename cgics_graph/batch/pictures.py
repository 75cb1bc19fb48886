"""A photo's objects as the files that show them: its mask, its overlay and its instances."""

import io
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cgics_graph.batch.records import Finding, Instances, LabelledInstance, Result, digest, output_paths
from cgics_graph.io.drawing import COLOURS, encode, overlay
from cgics_graph.masks import Pixels

OVERLAY_SIDE = 1024
ClassMap = NDArray[np.uint8]
"""Each pixel's class, numbered from 1. Zero is the background."""


def colour_of(number: int) -> tuple[int, int, int]:
    """Distinct for every class number, since readers tell a palette's classes apart by colour."""
    turn, position = divmod(number - 1, len(COLOURS))
    red, green, blue = COLOURS[position]
    return red, (green + 67 * turn) % 256, (blue + 101 * turn) % 256


def palette(count: int) -> list[int]:
    return [0, 0, 0, *(value for number in range(1, count + 1) for value in colour_of(number))]


def class_map(objects: Sequence[LabelledInstance], labels: Sequence[str], size_hw: tuple[int, int]) -> ClassMap:
    """Where a person drew objects over one another, the later one is on top."""
    classes = np.zeros(size_hw, np.uint8)
    for instance in objects:
        classes[instance.window][instance.crop] = labels.index(instance.label) + 1
    return classes


def drawn(
    record: Result, objects: Sequence[LabelledInstance], labels: Sequence[str], plain: Pixels | None
) -> tuple[Result, dict[str, bytes]]:
    """The record with these objects, and its files. Without the `plain` photo there is no new overlay."""
    assert record.size_hw
    paths = output_paths(record.name)
    classes = class_map(objects, labels, record.size_hw)
    mask = _mask_png(classes, len(labels))
    instances = Instances(instances=list(objects)).model_dump_json().encode()
    files = {paths["mask"]: mask, paths["instances"]: instances}
    counts = Counter(instance.label for instance in objects)
    if plain is not None:
        files[paths["overlay"]] = encode(_tinted(plain, classes, [labels.index(label) + 1 for label in counts]))
        record = record.changed(overlay=paths["overlay"])
    known = {finding.label: finding for finding in record.classes}
    findings = []
    for number, label in enumerate(labels, 1):
        area = int(np.count_nonzero(classes == number)) if counts[label] else 0
        facts = {"present": counts[label] > 0, "count": counts[label], "area": area}
        findings.append(known.get(label, Finding(label=label)).model_copy(update=facts))
    record = record.changed(
        status="ok",
        error=None,
        mask=paths["mask"],
        mask_sha256=digest(mask),
        mask_edited=False,
        instances=paths["instances"],
        instances_sha256=digest(instances),
        present=bool(objects),
        count=len(objects),
        classes=findings,
    )
    return record, files


def _tinted(picture: Pixels, classes: ClassMap, numbers: Sequence[int]) -> Pixels:
    step = max(1, max(classes.shape) // OVERLAY_SIDE)
    for number in numbers:
        picture = overlay(picture, classes[::step, ::step] == number, colour_of(number))
    return picture


def _mask_png(classes: ClassMap, count: int) -> bytes:
    """0 and 255 for one class; for several, a palette PNG of class numbers."""
    if count <= 1:
        return cv2.imencode(".png", classes * np.uint8(255))[1].tobytes()
    image = Image.fromarray(classes)
    image.putpalette(palette(count))
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def agreement(first: Sequence[LabelledInstance], second: Sequence[LabelledInstance], size_hw: tuple[int, int]) -> float:
    """The IoU of two sets of objects, in which a pixel of the wrong class is wrong. Two empty sets agree."""
    labels = list({instance.label for instance in (*first, *second)})
    ours = class_map(first, labels, size_hw)
    theirs = class_map(second, labels, size_hw)
    either = (ours > 0) | (theirs > 0)
    return float(np.mean(ours[either] == theirs[either])) if either.any() else 1.0
