"""More episodes from the same photos, so that the fit meets cases that the episode files have few of."""

from collections.abc import Iterator, Sequence

from cgics_graph.evaluation.episodes import EvalEpisode, Pool
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Mask, Region, union
from cgics_graph.segmenters.lite.marks import MANY
from cgics_graph.segmenters.shapes import area_of

STRANGERS_EVERY = 4  # one reference in this many is also shown a query from another source, which lacks its target
FEW = 2  # the objects of a crowd that stay marked
PASSED_OVER = 0.25  # the largest objects, which are often clumps, are not among them
LARGEST_OF_A_CROWD = 0.25  # of the marked area; with a larger piece, the rest may be only its crumbs


def other_references(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    """Each query once more, with another reference of its source and class."""
    pool = Pool(episodes, seed=0)
    made = []
    for episode in episodes:
        own = len(episode.shots)
        made += [episode.with_shots([shot]) for shot in pool.references(episode, own + 1)[own:]]
    return made


def strangers(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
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


def markings(mask: Mask) -> Iterator[Mask]:
    """A reference's mask, and if it marks many objects, a few of the larger ones alone."""
    yield mask
    objects = sorted(pieces(Region.of(mask)), key=area_of, reverse=True)
    if len(objects) > MANY and area_of(objects[0]) < LARGEST_OF_A_CROWD * mask.sum():
        first = int(PASSED_OVER * len(objects))
        yield union(objects[first : first + FEW], mask.shape)
