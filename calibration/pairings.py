"""The cases that the fit learns from: the episodes, and more from the same photos, of kinds that they have few of."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.episodes import EvalEpisode, Pool, read_truth
from cgics_graph.io.images import load_photo
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Mask, Pixels, Region, bounds, resize_mask, union
from cgics_graph.segmenters.lite.marks import MANY
from cgics_graph.segmenters.shapes import area_of

STRANGERS_EVERY = 4  # one reference in this many is also shown a query from another source, which lacks its target
DAMAGED_EVERY = 3  # and one in this many is also shown damaged
FEW = 2  # the objects of a crowd that stay marked
PASSED_OVER = 0.25  # the largest objects, which are often clumps, are not among them
LARGEST_OF_A_CROWD = 0.25  # of the marked area; with a larger piece, the rest may be only its crumbs
NARROWEST_REST = 0.35  # of the photo's width or height; a narrower strip beside the target is no longer a photo


class Case(NamedTuple):
    source: str
    references: list[dict[str, Any]]
    query: str | Pixels
    truth: str | None
    """The query's mask. None if it lacks the target."""
    is_damaged: bool = False


def with_pairings(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    return [*episodes, *_other_references(episodes), *_strangers(episodes)]


def cases_of(episode: EvalEpisode) -> Iterator[Case]:
    first, *others = ({"image": image, "mask": read_truth(mask)[0]} for image, mask in episode.shots)
    plain = Case(episode.source, [first, *others], episode.query_image, episode.query_mask)
    for marked in markings(first["mask"]):
        yield plain._replace(references=[first | {"mask": marked}, *others])
    # The seed is the episode's own, so that it makes the same cases whichever others are run.
    _, mask_file = episode.shots[0]
    seed = zlib.crc32(f"{episode.id} {Path(mask_file).name}".encode())
    random = np.random.default_rng(seed)
    if random.integers(DAMAGED_EVERY) == 0:
        yield plain._replace(references=[_damaged(first, random), *others], is_damaged=True)
    if episode.query_mask and (window := beside(read_truth(episode.query_mask)[0])):
        yield plain._replace(query=load_photo(episode.query_image).full_pixels()[window], truth=None)


def markings(mask: Mask) -> Iterator[Mask]:
    """A reference's mask, and if it marks many objects, a few of the larger ones alone."""
    yield mask
    objects = sorted(pieces(Region.of(mask)), key=area_of, reverse=True)
    if len(objects) > MANY and area_of(objects[0]) < LARGEST_OF_A_CROWD * mask.sum():
        first = int(PASSED_OVER * len(objects))
        yield union(objects[first : first + FEW], mask.shape)


def beside(target: Mask) -> tuple[slice, slice] | None:
    """The widest strip of a photo that has none of the target. It is the same scene, as in most users' folders."""
    height, width = target.shape
    left, top, right, bottom = bounds(target)
    everything = slice(None)
    strips = [
        (left / width, (everything, slice(left))),
        (1 - right / width, (everything, slice(right, None))),
        (top / height, (slice(top), everything)),
        (1 - bottom / height, (slice(bottom, None), everything)),
    ]
    share, window = max(strips, key=lambda strip: strip[0])
    return window if share >= NARROWEST_REST else None


def _damaged(reference: dict[str, Any], random: np.random.Generator) -> dict[str, Any]:
    group = GROUPS[random.choice(list(GROUPS))]
    damage = group[random.choice(list(group))]
    pixels = load_photo(reference["image"]).pixels
    pixels, mask = damage(pixels, resize_mask(reference["mask"], pixels.shape[:2]), random)
    return {"image": np.ascontiguousarray(pixels), "mask": np.ascontiguousarray(mask)}


def _other_references(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    """Each query once more, with another reference of its source and class."""
    pool = Pool(episodes, seed=0)
    made = []
    for episode in episodes:
        own = len(episode.shots)
        made += [episode.with_shots([shot]) for shot in pool.references(episode, own + 1)[own:]]
    return made


def _strangers(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    """Absent episodes for the sources that have none: their references, on queries of sources with other classes."""
    with_absent = {episode.source for episode in episodes if episode.query_mask is None}
    plain = [episode for episode in episodes if episode.source not in with_absent]
    made = []
    for position, episode in list(enumerate(plain))[::STRANGERS_EVERY]:
        sources = {other.source for other in episodes if other.category == episode.category}
        others = [other for other in plain[position:] + plain if other.source not in sources]
        others = [other for other in others if not _shares_a_class(other, sources, episodes)]
        if others:
            made.append(episode.model_copy(update={"query_image": others[0].query_image, "query_mask": None}))
    return made


def _shares_a_class(episode: EvalEpisode, sources: set[str], episodes: Sequence[EvalEpisode]) -> bool:
    return any(other.source in sources and other.category == episode.category for other in episodes)
