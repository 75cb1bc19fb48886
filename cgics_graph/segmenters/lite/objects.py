"""From masks to objects, by the size and shape of the ones that the references mark."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from cgics_graph.io import regions
from cgics_graph.io.references import Example
from cgics_graph.masks import Region, numbered_regions
from cgics_graph.segmenters.lite.maps import blurred, grown
from cgics_graph.segmenters.shapes import area_of, depth_of, marked_objects, solidity_of, thickness_of

SPECK = 0.25  # a piece under this share of the smaller marked objects' area is noise
CRUMB = 0.1  # and so is one under this share of the largest piece that SAM drew with it
MOST_MEASURED = 200  # objects of a reference
COMPACT = 0.88  # objects with this solidity are blobs, so a waist in one means two of them
DENTED = 0.05  # a solidity this far under the references' suggests more than one object
CLUMP = 1.3  # so does an area this many times that of the larger marked objects
WAIST = 0.15  # two centres are two objects if the waist between them is this much thinner
SAME_BUILD = 1.2  # the ratio within which two objects are equally stout
SPLIT_PIXELS = 200  # a larger clump is split on a grid of about this side


class Marked(NamedTuple):
    """What the references' objects are like. Areas are in the query's pixels, had it shown the same view."""

    small_area: float
    large_area: float
    solidity: float
    builds: tuple[float, float]
    """The least and the greatest `_build`."""


def measure(example: Example) -> Marked:
    """With areas as shares of the reference's."""
    objects = marked_objects(example)
    areas = np.array([area_of(region) for region in objects])
    # Masks drawn by hand have stray pixels, which are no objects.
    typical = float(np.sum(areas**2) / areas.sum())
    real = [region for region, area in zip(objects, areas, strict=True) if area >= typical / 100]
    real = real[:: math.ceil(len(real) / MOST_MEASURED)]
    shares = [area_of(region) / math.prod(region.size_hw) for region in real]
    stoutest, slimmest = np.quantile([_build(region) for region in real], [0.1, 0.9])
    return Marked(
        small_area=float(np.quantile(shares, 0.25)),
        large_area=float(np.quantile(shares, 0.75)),
        solidity=float(np.median([solidity_of(region.crop) for region in real])),
        builds=(float(stoutest), float(slimmest)),
    )


def together(each: Sequence[Marked], size_hw: tuple[int, ...]) -> Marked:
    pixels = size_hw[0] * size_hw[1]
    return Marked(
        small_area=pixels * min(marked.small_area for marked in each),
        large_area=pixels * max(marked.large_area for marked in each),
        solidity=float(np.median([marked.solidity for marked in each])),
        builds=(min(marked.builds[0] for marked in each), max(marked.builds[1] for marked in each)),
    )


def _build(region: Region) -> float:
    """How slim a shape is, whatever its size: about 0.8 for a disc, and more for a half disc or a line."""
    return area_of(region) / thickness_of(region.crop) ** 2


def from_pixels(mask: Region, marked: Marked) -> list[Region]:
    """The objects in a mask that was decided pixel by pixel."""
    pieces = regions.pieces(mask)
    if not pieces:
        return []
    areas = np.array([area_of(piece) for piece in pieces])
    # The query's objects may be smaller than the marked ones, so a speck is also small beside what was found.
    least = SPECK * min(marked.small_area, float(np.sum(areas**2) / areas.sum()))
    kept = [piece for piece, area in zip(pieces, areas, strict=True) if area >= least]
    return [part for piece in kept for part in _split(piece, marked)]


def from_drawings(drawings: Sequence[tuple[Region, bool]], marked: Marked) -> list[Region]:
    """The objects in SAM's masks, which do not overlap. Each comes with whether a detector saw it as one object."""
    detected = [region for region, is_one in drawings if is_one]
    loose = [group for region, is_one in drawings if not is_one for group in _groups(region, marked)]
    found = detected + [part for whole in _rejoined(loose, marked) for part in _split(whole, marked)]
    if not found:
        return []
    least = CRUMB * min(marked.small_area, max(map(area_of, found)))
    return [region for region in found if area_of(region) >= least]


def _groups(drawing: Region, marked: Marked) -> list[Region]:
    """SAM may draw several objects as one mask. It also draws an occluded object in pieces, which stay together."""
    pieces = sorted(regions.pieces(drawing), key=area_of, reverse=True)
    groups: list[Region] = []
    for piece in pieces:
        is_crumb = area_of(piece) < CRUMB * area_of(pieces[0])
        host = min(groups, key=lambda group: _gap(group, piece), default=None)
        is_near = host is not None and _gap(host, piece) < thickness_of(host.crop)
        if host is not None and is_near and (is_crumb or not _looks_whole(piece, marked)):
            groups[groups.index(host)] = regions.joined(host, piece)
        elif not is_crumb:
            groups.append(piece)
    return groups


def _looks_whole(piece: Region, marked: Marked) -> bool:
    stoutest, slimmest = marked.builds
    return stoutest / SAME_BUILD <= _build(piece) <= slimmest * SAME_BUILD


def _gap(one: Region, other: Region) -> float:
    """The distance between their boxes."""
    across = max(one.box[0], other.box[0]) - min(one.box[2], other.box[2])
    down = max(one.box[1], other.box[1]) - min(one.box[3], other.box[3])
    return math.hypot(max(across, 0), max(down, 0))


def _rejoined(parts: list[Region], marked: Marked) -> list[Region]:
    """Parts that touch are one object, such as a butterfly's two wings, if together they are shaped like one."""
    for one, other in combinations(parts, 2):
        if _gap(one, other) > 1:
            continue
        both = regions.joined(one, other)
        touch = np.any(grown(regions.within(one, both.box), 3) & regions.within(other, both.box))
        if touch and solidity_of(both.crop) >= marked.solidity - DENTED:
            return _rejoined([both, *(part for part in parts if part not in (one, other))], marked)
    return parts


def _split(piece: Region, marked: Marked) -> list[Region]:
    """A clump of blobs, cut at its waists."""
    if marked.solidity < COMPACT or area_of(piece) < CLUMP * marked.large_area:
        return [piece]
    mask = piece.crop
    if solidity_of(mask) > marked.solidity - DENTED:
        return [piece]
    step = math.ceil(math.sqrt(mask.size) / SPLIT_PIXELS)
    depth = blurred(np.pad(depth_of(mask)[::step, ::step], 1), 1)
    peaks = h_maxima(depth, WAIST * depth.max()) & (depth > depth.max() / 3)
    centres = regions.pieces(Region.of(peaks > 0))
    if len(centres) < 2:
        return [piece]
    seeds = np.zeros(depth.shape, np.int32)
    for number, centre in enumerate(centres, 1):
        seeds[centre.window][centre.crop] = number
    owners = watershed(-depth, seeds)[1:-1, 1:-1].repeat(step, 0).repeat(step, 1)
    owners = np.where(mask, owners[: mask.shape[0], : mask.shape[1]], 0)
    return numbered_regions(owners, piece.box[0], piece.box[1], piece.size_hw)
