"""Share a mask out among instances, so that each of its pixels belongs to exactly one object."""

from collections.abc import Callable, Sequence
from math import ceil, sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

from cgics_graph.masks import Instance, Mask, Region, bounds, numbered_regions

SPECK = 0.05  # a piece under this share of an object's area is noise
RIM = 0.2  # an instance that better ones leave less than this share of is the same object, found twice
NEAREST_PIXELS = 4_000_000  # "which object is nearest" is worked out on a grid of at most this size
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def partition(
    mask: Mask,
    instances: Sequence[Instance],
    score: float,
    smallest_marked: Callable[[], float],
    drop_specks: bool = False,
) -> list[Instance]:
    """Instances that do not overlap and together are `mask`, best first.

    Each instance keeps its pixels of the mask that no better one has. A leftover piece joins the instances that it
    touches, or else is an object of its own, with `score`. A speck is no object: it joins the nearest one, or with
    `drop_specks` is left out. `smallest_marked` gives the area of the smallest object that the user marked.
    """
    left, top, right, bottom = bounds(mask)
    if not right:
        return []
    taken = np.zeros(mask.shape, bool)
    claims = (claim(instance, taken, within=mask) for instance in best_first(instances))
    objects = [instance for instance in claims if instance]
    if np.count_nonzero(taken) == np.count_nonzero(mask):
        return objects

    # The rest is done in the mask's bounding box, which in a large scene may be a small part of the frame.
    leftover = mask[top:bottom, left:right] ^ taken[top:bottom, left:right]
    del taken
    inside = [instance.moved(-left, -top, leftover.shape) for instance in objects]
    owners, count = _owners(leftover, inside, smallest_marked, drop_specks)
    scores = [instance.score for instance in objects] + [score] * (count - len(objects))
    regions = numbered_regions(owners, left, top, mask.shape)
    return best_first([Instance(**dict(region), score=own) for region, own in zip(regions, scores, strict=True)])


def best_first(instances: Sequence[Instance]) -> list[Instance]:
    return sorted(instances, key=lambda instance: -instance.score)


def claim(instance: Instance, taken: Mask, within: Mask | None = None) -> Instance | None:
    """The instance, less what is `taken` or outside `within`; that is then taken too. None if only a rim is left."""
    drawn = instance.crop
    wanted = drawn if within is None else drawn & within[instance.window]
    own = wanted & ~taken[instance.window]
    area = np.count_nonzero(own)
    if not area or area < RIM * np.count_nonzero(wanted):
        return None
    taken[instance.window] |= own
    if area == np.count_nonzero(drawn):
        return instance
    left, top, _, _ = instance.box
    return instance.model_copy(update=dict(Region.of(own).moved(left, top, instance.size_hw)))


def _owners(
    leftover: Mask, objects: Sequence[Region], smallest_marked: Callable[[], float], drop_specks: bool
) -> tuple[NDArray[np.integer], int]:
    """A map of each pixel's object, numbered from 1 with `objects` first, and how many objects there are."""
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(leftover.view(np.uint8), connectivity=8)
    areas = stats[:, cv2.CC_STAT_AREA]
    areas[0] = 0  # piece 0 is everything that is not left over

    # A piece that touches one object joins it.
    owner_of = np.zeros(count, np.int32)
    touches = np.zeros(count, np.int32)
    for number, region in enumerate(objects, 1):
        touched = _touched(region, pieces)
        owner_of[touched] = number
        touches[touched] += 1

    # A piece that touches none is a new object, unless it is a speck. Objects in the query may be smaller than the
    # marked ones, so a speck must also be far smaller than what was found.
    loose = (touches == 0) & (areas > 0)
    found_area = np.median([np.count_nonzero(region.crop) for region in objects]) if objects else areas.max()
    speck_area = SPECK * min(found_area, smallest_marked()) if loose.any() else 0
    specks = loose & (areas < speck_area)
    new = np.flatnonzero(loose & ~specks)
    total = len(objects) + len(new)
    owner_of[new] = np.arange(len(objects) + 1, total + 1)

    # The pixels of a piece that touches several objects go each to the nearest, and so do those of a speck that stays.
    undecided = touches > 1
    if not drop_specks:
        undecided |= specks
    owner_of[undecided] = 0

    owners = owner_of.astype(np.min_scalar_type(total))[pieces]
    for number, region in enumerate(objects, 1):
        owners[region.window][region.crop] = number
    if undecided.any():
        _give_to_nearest(owners, undecided[pieces])
    return owners, total


def _touched(region: Region, pieces: NDArray[np.int32]) -> NDArray[np.int32]:
    """The numbers of the pieces that lie next to the region."""
    left, top, right, bottom = region.box
    around = pieces[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1]
    if not around.any():
        return np.zeros(0, np.int32)
    inside = region.moved(-max(0, left - 1), -max(0, top - 1), around.shape).mask
    beside = cv2.dilate(inside.view(np.uint8), _NEIGHBOURS).view(bool) & ~inside
    numbers = np.unique(around[beside])
    return numbers[numbers > 0]


def _give_to_nearest(owners: NDArray[np.integer], undecided: Mask) -> None:
    step = ceil(sqrt(owners.size / NEAREST_PIXELS))
    grid = owners[::step, ::step]
    owned = grid > 0
    if not owned.any():  # every object is so thin that it slipped between the grid's points
        owners[undecided] = 1
        return
    # OpenCV numbers the owned points from 1 in reading order, and gives each point the number of the nearest.
    _, numbers = cv2.distanceTransformWithLabels(
        (~owned).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = grid[owned][numbers - 1]
    for row, column in np.ndindex(step, step):
        part = owners[row::step, column::step]
        np.copyto(part, nearest[: part.shape[0], : part.shape[1]], where=undecided[row::step, column::step])
