"""The one place that decides "absent". A segmenter only reports how likely the target is to be there."""

from collections.abc import Sequence
from typing import TypeVar

from cgics_graph.method.records import Candidate
from cgics_graph.settings import SearchSettings

C = TypeVar("C", bound=Candidate)


def unmatched_names(candidates: Sequence[C], settings: SearchSettings) -> list[C]:
    """The faithful phrases, if the query matches none of them: the name is right and the target is absent."""
    if not settings.absence or settings.scoring != "rf*qm":
        return []
    scored = [c for c in candidates if c.score is not None]
    if any((c.score or 0) >= settings.prune_threshold for c in scored):
        return []
    faithful = [c for c in scored if c.rf >= settings.prune_threshold and c.rf > 0]
    return faithful if all((c.score or 0) < settings.absent_threshold for c in faithful) else []


def is_absent(presence: float, settings: SearchSettings) -> bool:
    """Whether a presence is too low for a mask. A segmenter may ask, to skip drawing what would be thrown away."""
    return settings.absence and presence < settings.presence_threshold


def confidence_of_absence(presence: float, settings: SearchSettings) -> float:
    """How sure an empty mask is: 1 at no presence at all, and 0 from the threshold up."""
    return 1 - min(1, presence / settings.presence_threshold)
