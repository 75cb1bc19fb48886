"""References and counter-examples, cut to the scale of a query's tiles."""

import math
from collections.abc import Sequence

import numpy as np

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.io.regions import within
from cgics_graph.masks import Box, Region, resize_mask
from cgics_graph.segmenters.shapes import side_of
from cgics_graph.segmenters.tiles import SLACK, Tile, grid

MOST_CROPS = 2  # of each photo, since every crop is matched with every tile
CACHE_MB = 64
# A folder's photos share their references, and cutting a large one means decoding it again.
_crops = ByteCache(CACHE_MB)


def cropped_examples(example: Example, side: float) -> list[Example]:
    """The crops of this side that hold the most of what is marked, with no mark in two of them."""
    if math.isinf(side):
        return [example]
    unused, size_hw = example.mask, example.photo.size_hw
    reduction = side_of(size_hw) / side_of(unused.shape)
    reduced_side = max(2, round(side / reduction))
    tiles = grid((unused.shape[0], unused.shape[1]), reduced_side, reduced_side // 2)
    crops: list[Example] = []
    while unused.any() and len(crops) < MOST_CROPS:
        fullest = max(tiles, key=lambda tile: np.count_nonzero(unused[tile.window]))
        unused[fullest.window] = False
        crops.append(_cropped(example, fullest))
    return crops


def cropped_counterexamples(photos: Sequence[Photo], side: float) -> list[Photo]:
    crops = []
    for photo in photos:
        if side_of(photo.size_hw) <= side * SLACK:
            crops.append(photo)
            continue
        tiles = grid(photo.size_hw, round(side), 0)
        spread = np.linspace(0, len(tiles), MOST_CROPS + 2)[1:-1].astype(int)
        crops += [_crop(photo, tiles[index].as_box(photo.size_hw)) for index in spread]
    return crops


def _crop(photo: Photo, box: Box) -> Photo:
    height, width = photo.size_hw
    tile = Tile(*np.rint(np.multiply(box, [width, height, width, height])).astype(int).tolist())
    return Photo.of(_crops.get_or_make((photo.key, tile), lambda: photo.full_pixels()[tile.window].copy()))


def _cropped(example: Example, tile: Tile) -> Example:
    """`tile` is in the pixels of the example's mask, which for a large photo are fewer than the photo's."""
    frame = tile.as_box(example.region.size_hw)
    photo = _crop(example.photo, frame)

    def cut(region: Region) -> Region:
        return Region.of(resize_mask(within(region, tile), photo.size_hw))

    objects = [cut(region) for region in example.objects if tile.meeting(region.box)]
    return Example(
        photo=photo,
        region=cut(example.region),
        label=example.label,
        objects=tuple(region for region in objects if not region.empty),
        exclude=_boxes_within(example.exclude, frame),
        complete=example.complete,
    )


def _boxes_within(boxes: Sequence[Box], frame: Box) -> tuple[Box, ...]:
    left, top, right, bottom = frame
    moved = (np.reshape(boxes, (-1, 4)) - [left, top] * 2) / ([right - left, bottom - top] * 2)
    return tuple((x0, y0, x1, y1) for x0, y0, x1, y1 in moved.clip(0, 1).tolist() if x0 < x1 and y0 < y1)
