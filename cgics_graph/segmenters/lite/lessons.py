"""What a reference teaches about whole objects, from DINOv2's view of the whole photo."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import filled_boxes
from cgics_graph.segmenters.lite import colour, likeness, marks
from cgics_graph.segmenters.lite.closeups import reference_views
from cgics_graph.segmenters.lite.likeness import Evidence
from cgics_graph.segmenters.lite.maps import Map, grown, resized
from cgics_graph.segmenters.lite.models import Features
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import SIZE
from cgics_graph.segmenters.shapes import marked_objects

COLOUR_SIDE = 192
RIDGE = 3e-3
MOST_PATCHES = 256  # of the target, kept to be matched one by one
ALL_BACKGROUND = 0.99  # the share from which a patch has nothing of the target in it
SEVERAL = 3  # a reference with this many objects suggests queries with many
TWIN = 0.8  # a background patch is the target's twin if it is this nearly as like the target as the target's own are
LEAST_TWINS = 4
HALO = 5  # in a square of this many patches around the target's own, DINOv2 still sees some of it
OTHER_COLOUR = 3.0  # a distance in colour, in `colour.LAB_UNITS`, that no change of light explains


class Lesson(NamedTuple):
    seen: Evidence
    broad: Tensor
    """A direction learnt with close-ups, which allows for other sizes and poses."""
    sharp: Tensor
    """One learnt from the photo alone, with the target's patches counting for more."""
    patches: Tensor
    """The target's own."""
    colours: Tensor
    """Those patches' colours."""
    twin_colours: Tensor
    """The colours of unmarked things that differ from the target by colour alone."""
    excluded: Tensor
    """The patches in the boxes that the user excluded."""
    many: bool


def lesson_of(example: Example, counterexamples: Sequence[Photo], see: Perception) -> Lesson:
    key = ("object lesson", example.key, *(photo.key for photo in counterexamples))
    return see.cache.get_or_make(key, lambda: _study(example, counterexamples, see))


def _study(example: Example, counterexamples: Sequence[Photo], see: Perception) -> Lesson:
    patches, count = see.patches(example.photo), len(marked_objects(example))
    said = marks.read(example, count, patches, colour.features(example.photo.pixels, COLOUR_SIDE))
    counter = [likeness.counter(see.patches(photo)) for photo in counterexamples]
    sharp = likeness.total([likeness.evidence(patches, said.target, said.background), *counter])
    broad = [likeness.evidence(patches, said.target, said.background, balance=0), *counter]
    for view in reference_views(example.photo.pixels, example.mask):
        closer = likeness.evidence(see.features(view.pixels, view.cells), view.mask, ~view.mask, balance=0)
        broad.append(closer.times(view.weight * (view.cells / Features.CELLS) ** 2))
    seen = likeness.total(broad)

    shares = resized(example.mask, patches.shape)
    inside = torch.from_numpy(shares > shares.max() / 2)
    is_background = resized(said.background, patches.shape) > ALL_BACKGROUND
    outside = torch.from_numpy(is_background & ~grown(shares > 0, HALO))
    colours = torch.from_numpy(colour.lab(example.photo.pixels, patches.shape))
    step = math.ceil(int(inside.sum()) / MOST_PATCHES)
    own, own_colours = patches[inside][::step], colours[inside][::step]
    excluded = filled_boxes(example.exclude, shares.shape)
    return Lesson(
        seen=seen,
        broad=likeness.solve(seen, RIDGE),
        sharp=likeness.solve(sharp),
        patches=own,
        colours=own_colours,
        twin_colours=_twin_colours(own, own_colours, patches[outside], colours[outside]),
        excluded=patches[torch.from_numpy(excluded) & ~inside],
        many=said.completed or count >= SEVERAL,
    )


def _twin_colours(own: Tensor, own_colours: Tensor, others: Tensor, other_colours: Tensor) -> Tensor:
    look = functional.normalize(own.sum(0), dim=0)
    is_alike = others @ look > TWIN * (own @ look).median()
    is_other_colour = torch.cdist(other_colours, own_colours).amin(1) > OTHER_COLOUR
    twins = other_colours[is_alike & is_other_colour]
    return twins[:MOST_PATCHES] if len(twins) >= LEAST_TWINS else twins[:0]


def ruled_out(query: Photo, patches: Tensor, lessons: Sequence[Lesson]) -> Map:
    """Where the query is what the references show not to be the target: a twin's colour, or an excluded thing."""
    out = np.zeros(SIZE, np.float32)
    twin_colours = torch.cat([lesson.twin_colours for lesson in lessons])
    if len(twin_colours):
        colours = torch.from_numpy(colour.lab(query.pixels, SIZE))
        to_own = torch.cdist(colours, torch.cat([lesson.colours for lesson in lessons])).amin(-1)
        to_twins = torch.cdist(colours, twin_colours).amin(-1)
        out[((to_own > OTHER_COLOUR) & (to_twins < to_own / 2)).numpy()] = 1
    excluded = torch.cat([lesson.excluded for lesson in lessons])
    if len(excluded):
        to_own = (patches @ torch.cat([lesson.patches for lesson in lessons]).T).amax(-1)
        out = np.maximum(out, resized(((patches @ excluded.T).amax(-1) > to_own).numpy(), SIZE))
    return out
