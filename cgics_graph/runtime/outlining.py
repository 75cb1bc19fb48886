"""Boxes and points, to the outlines of the objects that they mark."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from cgics_graph.errors import InputError
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.io.references import Example
from cgics_graph.io.regions import PixelBox, around, placed, within
from cgics_graph.masks import Box, Logits, Pixels, Point, Region, union
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter

MIN_FILL = 0.1  # an outline that fills less of its box has missed the object
MAX_VIEW = 10  # segmenters draw on a coarse grid, so they are shown at most this many times an object's length
MIN_VIEW = 4  # and at least this many times, for context
MIN_VIEW_PIXELS = 96  # a smaller crop is only blur to a model
UNSEEN_SIZE = 1 / 50  # of the photo's longer side: the guess at a clicked object of which nothing was drawn


@dataclass(frozen=True)
class _View:
    """The photo, or a crop of it, as the segmenter is shown it. Regions stay in the whole photo's working pixels."""

    photo: Photo
    window: PixelBox
    frame_hw: tuple[int, int]

    def point(self, point: Point) -> Point:
        """Fractions of the whole photo, as fractions of the view."""
        left, top, right, bottom = self.window
        height, width = self.frame_hw
        if (right - left, bottom - top) == (width, height):
            return point
        x = (point[0] * width - left) / (right - left)
        y = (point[1] * height - top) / (bottom - top)
        return min(max(x, 0), 1), min(max(y, 0), 1)

    def box(self, box: Box) -> Box:
        return (*self.point(box[:2]), *self.point(box[2:]))

    def region(self, logits: Logits) -> Region:
        left, top, right, bottom = self.window
        drawn = Region.of(logits, (bottom - top, right - left))
        return placed(drawn.crop, left + drawn.box[0], top + drawn.box[1], self.frame_hw)

    def cuts(self, region: Region) -> bool:
        """Whether the region runs into a side of the view that is not a side of the photo."""
        frame = (0, 0, *self.frame_hw[::-1])
        return any(own == side != edge for own, side, edge in zip(region.box, self.window, frame, strict=True))


def outlined(example: Example, run: Run) -> Example:
    """The reference with an outline for each box and point. Outlining it again changes nothing."""
    first_point = len(example.boxes)
    boxes = [i for i in example.unoutlined if i < first_point and run.settings.search.outline_boxes]
    points = [i for i in example.unoutlined if i >= first_point]
    if not boxes and not points:
        return example

    frame_hw = example.region.size_hw
    whole = _View(example.photo, (0, 0, frame_hw[1], frame_hw[0]), frame_hw)
    full_pixels = cache(example.photo.full_pixels)
    objects = list(example.objects)

    for view, positions in _views(whole, {i: objects[i].box for i in boxes}, full_pixels):
        for i in positions:
            objects[i] = _in_box(run.segmenter, view, example.boxes[i], filled=objects[i])

    # A click does not tell the object's size. The whole photo does, and a small object is then drawn again closer.
    first_tries = {i: _at_point(run.segmenter, whole, example.points[i - first_point]) for i in points}
    extents = {i: _extent(first_tries[i], clicked=objects[i]) for i in points}
    for view, positions in _views(whole, extents, full_pixels):
        for i in positions:
            objects[i] = _closer(run.segmenter, view, example.points[i - first_point], first_tries[i], whole)

    update = {
        "region": Region.of(union(objects, frame_hw)),
        "objects": tuple(objects),
        "unoutlined": tuple(sorted(set(example.unoutlined) - {*boxes, *points})),
    }
    return example.model_copy(update=update)


def _in_box(segmenter: Segmenter, view: _View, box: Box, filled: Region) -> Region:
    logits = segmenter.outline(view.photo, view.box(box))
    if logits is None:
        return filled
    inside = within(view.region(logits), filled.box)
    return placed(inside, *filled.box[:2], filled.size_hw) if inside.mean() >= MIN_FILL else filled


def _at_point(segmenter: Segmenter, view: _View, point: Point) -> Region:
    logits = segmenter.outline_at(view.photo, view.point(point))
    if logits is None:
        raise InputError(
            f"The segmenter ({segmenter.info.backend}) cannot outline the object at a point. "
            "Mark it with a box or a mask."
        )
    return view.region(logits)


def _closer(segmenter: Segmenter, view: _View, point: Point, first_try: Region, whole: _View) -> Region:
    region = first_try
    if view is not whole:
        again = _at_point(segmenter, view, point)
        if not again.empty and not view.cuts(again):  # what fills a close-up is the object's surroundings
            region = again
    if region.empty:
        height, width = whole.photo.size_hw
        raise InputError(
            f"No object was found at the point ({int(point[0] * width)}, {int(point[1] * height)}) of "
            f"{whole.photo.name or 'the reference'}. Click nearer to its middle, or mark it with a box."
        )
    return region


def _extent(first_try: Region, clicked: Region) -> PixelBox:
    if not first_try.empty:
        return around(first_try.box, clicked.box)
    x, y = clicked.box[:2]
    reach = round(UNSEEN_SIZE * max(clicked.size_hw) / 2)
    return x - reach, y - reach, x + reach + 1, y + reach + 1


def _views(
    whole: _View, boxes: dict[int, PixelBox], full_pixels: Callable[[], Pixels]
) -> Iterator[tuple[_View, list[int]]]:
    """A view for each group of boxes. Each crop costs an image encoding, so nearby boxes share one."""
    longer_side = max(whole.frame_hw)
    waiting = {i: box for i, box in boxes.items() if _widest_view(box) < longer_side}
    yield whole, [i for i in boxes if i not in waiting]

    while waiting:
        # Starting from the corner leaves fewer stragglers than starting in the middle.
        seed = min(waiting.values(), key=lambda box: box[0] + box[1])
        members: list[int] = []
        needed = _with_margin(seed)
        limit = _widest_view(seed)
        for i in sorted(waiting, key=lambda i: _length(around(seed, waiting[i]))):
            grown = around(needed, _with_margin(waiting[i]))
            tighter = min(limit, _widest_view(waiting[i]))
            if _length(grown) <= tighter:
                members.append(i)
                needed, limit = grown, tighter
        largest = max(_length(waiting.pop(i)) for i in members)
        side = max(_length(needed), MIN_VIEW * largest, MIN_VIEW_PIXELS)
        yield _crop(whole, needed, side, full_pixels()), members


def _crop(whole: _View, centred_on: PixelBox, side: int, pixels: Pixels) -> _View:
    """A square of the photo, moved to lie inside it and cut from its full-size pixels."""
    height, width = whole.frame_hw
    x0, y0, x1, y1 = centred_on
    left = max(0, min((x0 + x1 - side) // 2, width - side))
    top = max(0, min((y0 + y1 - side) // 2, height - side))
    right = min(width, left + side)
    bottom = min(height, top + side)
    rows = slice(round(top * pixels.shape[0] / height), round(bottom * pixels.shape[0] / height))
    columns = slice(round(left * pixels.shape[1] / width), round(right * pixels.shape[1] / width))
    return _View(load_photo(np.ascontiguousarray(pixels[rows, columns])), (left, top, right, bottom), whole.frame_hw)


def _length(box: PixelBox) -> int:
    return max(box[2] - box[0], box[3] - box[1])


def _widest_view(box: PixelBox) -> int:
    """Tiny objects may share a crop of twice the least size, or each would cost an encoding of its own."""
    return max(MAX_VIEW * _length(box), 2 * MIN_VIEW_PIXELS)


def _with_margin(box: PixelBox) -> PixelBox:
    margin = _length(box) // 2 + 1
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
