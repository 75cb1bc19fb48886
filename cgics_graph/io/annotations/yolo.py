"""YOLO text: a class number, then a polygon or a centred box, in fractions of the image."""

from pathlib import Path

import numpy as np
import yaml

from cgics_graph.io.annotations.shapes import Annotation
from cgics_graph.io.files import allowed, read_text

LOOSE_BOX = 1.1  # keypoints lie inside their box once it is enlarged by this much
MIN_SPIKE_POINTS = 3  # fewer other points make no cluster to stand out from


def read_yolo(path: Path, size_hw: tuple[int, int]) -> Annotation:
    names, says_pose = _data_set(path)
    texts = {number: line.split() for number, line in enumerate(read_text(path).splitlines(), 1)}
    texts = {number: words for number, words in texts.items() if words and not words[0].startswith("#")}
    lines = {number: _numbers(number, words) for number, words in texts.items()}
    found = Annotation(size_hw, upright=True)

    if _are_tracks(list(texts.values())):
        lines = {number: line[:-1] for number, line in lines.items()}
    elif _are_poses([line[1:] for line in lines.values()], says_pose):
        found.passed_over += [f"the pose keypoints on line {number}, whose box is used" for number in lines]
        lines = {number: line[:5] for number, line in lines.items()}

    for number, (index, *values) in lines.items():
        if len(values) % 2:  # a prediction ends in its confidence
            values.pop()
        if len(values) < 4 or not index.is_integer() or not all(-0.5 <= value <= 1.5 for value in values):
            raise ValueError(f"line {number} is not a class number followed by coordinates from 0 to 1")
        label = names.get(int(index), str(int(index)))
        found.aliases[str(int(index))] = label
        points = np.reshape(values, (-1, 2)) * size_hw[::-1]
        if len(points) == 2:
            centre, extent = points
            found.add_box(label, *(centre - extent / 2), *(centre + extent / 2))
        else:
            found.add_polygon(label, points)
    return found


def _numbers(number: int, words: list[str]) -> list[float]:
    try:
        return [float(word) for word in words]
    except ValueError:
        raise ValueError(f"line {number} is not numbers with spaces between them") from None


def _are_tracks(lines: list[list[str]]) -> bool:
    """A tracker ends each line in a whole number: the track's id, from 1."""
    if not lines or not all(len(words) > 5 and words[-1].isdecimal() and int(words[-1]) for words in lines):
        return False
    if any(float(word) > 1.5 for words in lines for word in words[1:5]):
        return False  # coordinates in pixels, which are refused
    if _are_poses([[float(word) for word in words[1:]] for words in lines], says_pose=False):
        return False  # the whole number is a keypoint's visibility
    # An id of 1 after a confidence could also be a corner on the image's lower edge, but not on a line as short
    # as a box's, nor far from all the other corners.
    for words in lines:
        values = np.array(words[1:], float)
        if values[-1] > 1 or len(values) == 6:
            return True
        if len(values) % 2 == 0 and _stands_out(values[-2:], values[:-2].reshape(-1, 2)):
            return True
    return False


def _are_poses(lines: list[list[float]], says_pose: bool) -> bool:
    """A pose is a box and then keypoints, so it has the form of a polygon. Its geometry gives it away."""
    if len({len(values) for values in lines}) != 1 or len(lines[0]) < 6:
        return False
    if says_pose:
        return True
    table = np.array(lines)
    boxes, rest = table[:, :4], table[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all() and boxes.max() <= 1:
        has_whole_flags = rest.shape[1] > 3 or rest[:, 2].max() == 2  # else it is a box, a confidence and an id
        if has_whole_flags:
            return True
    if not any(_is_no_outline(values) for values in table):
        return False
    for stride in (2, 3):  # x and y, with or without a visibility
        count, extra = divmod(rest.shape[1], stride)
        keypoints = rest[:, : count * stride].reshape(len(table), count, stride)[..., :2]
        fits = count >= 2 and extra <= 1  # one extra value is a prediction's confidence
        if fits and all(map(_are_in_box, boxes, keypoints)):
            return True
    return False


def _are_in_box(box: np.ndarray, points: np.ndarray) -> bool:
    centre, extent = box.reshape(2, 2)
    points = points[points.any(1)]  # a hidden keypoint is 0, 0
    box_is_in_image = (np.abs(centre - 0.5) + extent / 2 <= 0.51).all()
    return bool(box_is_in_image and (np.abs(points - centre) <= LOOSE_BOX * extent / 2).all())


def _is_no_outline(values: np.ndarray) -> bool:
    """Read as corners, a box's centre and size make an edge that crosses the outline, or a long spike."""
    corners = values[: len(values) // 2 * 2].reshape(-1, 2)
    edges = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)
    crossed = any(_cross(edges[own], other) for own in (-1, 0, 1) for other in edges)
    return crossed or _stands_out(corners[1], np.delete(corners, 1, axis=0))


def _cross(one: np.ndarray, other: np.ndarray) -> bool:
    def straddles(edge: np.ndarray, line: np.ndarray) -> bool:
        dx, dy = line[1] - line[0]
        sides = (edge - line[0]) @ [-dy, dx]
        return bool(sides.prod() < -1e-12)

    return straddles(one, other) and straddles(other, one)


def _stands_out(point: np.ndarray, others: np.ndarray) -> bool:
    """Whether a point is further from all the others than they reach."""
    if len(others) < MIN_SPIKE_POINTS:
        return False
    return bool(np.linalg.norm(others - point, axis=1).min() > np.linalg.norm(np.ptp(others, axis=0)))


def _data_set(path: Path) -> tuple[dict[int, str], bool]:
    """The class names that are stored near a label file, and whether the data set is one of poses."""
    for folder in path.absolute().parents[:3]:
        for name in ("data.yaml", "dataset.yaml", "classes.txt", "obj.names"):
            if not ((file := folder / name).is_file() and allowed(file)):
                continue
            text = read_text(file)
            if file.suffix != ".yaml":
                return dict(enumerate(line.strip() for line in text.strip().splitlines())), False
            described = yaml.load(text, yaml.BaseLoader)  # which leaves `no` and `010` as text
            names = described["names"]
            pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
            if isinstance(names, str) or not all(isinstance(label, str) for _, label in pairs):
                raise ValueError(f"the names in {file} are not a list of plain text")
            return {int(index): label.strip() for index, label in pairs}, "kpt_shape" in described
    return {}, False
