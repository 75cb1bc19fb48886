"""YOLO text: a class number, then a polygon or a centred box, in fractions of the image."""

from pathlib import Path

import numpy as np
import yaml

from cgics_graph.io.annotations.shapes import Annotation
from cgics_graph.io.files import allowed, read_text


def read_yolo(path: Path, size_hw: tuple[int, int]) -> Annotation:
    names, found = _class_names(path), Annotation(size_hw, upright=True)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.split() or line.lstrip().startswith("#"):
            continue
        try:
            index, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {number} is not numbers with spaces between them") from None
        if len(values) % 2:  # a prediction ends in its confidence
            values.pop()
        if len(values) < 4 or not index.is_integer() or not all(-0.5 <= value <= 1.5 for value in values):
            raise ValueError(f"line {number} is not a class number followed by coordinates from 0 to 1")
        label = found.aliases[str(int(index))] = names.get(int(index), str(int(index)))
        points = np.reshape(values, (-1, 2)) * size_hw[::-1]
        if len(points) == 2:
            found.add_box(label, *(points[0] - points[1] / 2), *(points[0] + points[1] / 2))
        else:
            found.add_polygon(label, points)
    return found


def _class_names(path: Path) -> dict[int, str]:
    for folder in path.absolute().parents[:3]:
        for name in ("data.yaml", "dataset.yaml", "classes.txt", "obj.names"):
            if not ((file := folder / name).is_file() and allowed(file)):
                continue
            text = read_text(file)
            names = yaml.safe_load(text)["names"] if file.suffix == ".yaml" else text.strip().splitlines()
            pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
            if any(isinstance(label, list | dict) for _, label in pairs):
                raise ValueError(f"the names in {file} are not plain text")
            return {int(index): str(label).strip() for index, label in pairs}
    return {}
