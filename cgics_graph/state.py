"""What goes into the graph, what passes between its nodes, and what comes out."""

import operator
from collections.abc import Sequence
from os import PathLike
from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict

from cgics_graph.io.images import UNCHECKED, ImageSource, Photo
from cgics_graph.io.references import Example, Reference
from cgics_graph.masks import Instance, Mask
from cgics_graph.method.records import Ask, Exemplar, Request, Search, Selection
from cgics_graph.profiles.profile import Profile
from cgics_graph.tracing.schema import Evidence, Trace


class Input(TypedDict):
    """What a call takes: a query, and either references or a profile."""

    query: ImageSource
    """The photo to segment."""
    references: NotRequired[Sequence[Reference]]
    """Marked photos. An `Example` that was loaded before may stand for one."""
    profile: NotRequired[Annotated[Profile | str | PathLike[str], UNCHECKED]]
    label: NotRequired[str | int | list[str | int] | None]
    """The class to keep, or a list of them. By default every class is found."""
    concepts: NotRequired[str | list[str] | None]
    """Phrases to score in place of the MLLM's."""
    counterexamples: NotRequired[Sequence[ImageSource] | None]
    """Photos that show none of the classes."""


class ClassOutput(TypedDict):
    """What was found of one class."""

    mask: Annotated[Mask, UNCHECKED]
    """A bool array of the upright query's height and width."""
    present: bool
    concept: str | None
    score: float
    """Confidence in the answer, 0 to 1. A sure "not here" scores high."""
    instances: list[Instance]
    """One an object, best first. They do not overlap, and together they are exactly `mask`."""
    degraded: bool
    trace: Trace


class Output(ClassOutput):
    """What a call returns: all classes together, and each apart under `classes`."""

    classes: dict[str, ClassOutput]


class Episode(TypedDict):
    """One class's share of the input, loaded. It holds handles, never pixels."""

    run_id: str
    label: str
    query: Photo | None
    """None while fitting."""
    examples: list[Example]
    counterexamples: list[Photo]
    given: list[str] | None
    """The concepts to score, if the MLLM is not to be asked."""
    fitted: bool
    """Whether `given` came from a profile."""
    fitted_by: str | None
    profile_path: str | None


class Finding(TypedDict):
    """A finished class, small enough to keep while the next ones are searched for."""

    instances: list[Instance]
    concept: str | None
    evidence: Evidence | None
    own_score: float | None
    """The score, if a user's node set one."""
    trace: Trace


def _by_reference(old: dict[int, Any], new: dict[int, Any] | None) -> dict[int, Any]:
    """Parallel branches each write their own key, so the order of arrival is lost. None clears."""
    return {} if new is None else dict(sorted({**old, **new}.items()))


class State(Output):
    """The graph works on one class at a time. Until `assemble` has run, the output's keys are that class's."""

    episodes: list[Episode]
    findings: list[Finding]
    episode: Episode
    searches: Annotated[dict[int, Search], _by_reference]
    exemplars: Annotated[dict[int, list[Exemplar]], _by_reference]
    selection: Selection
    evidence: Evidence


class Branch(TypedDict):
    """The work on one reference."""

    episode: Episode
    reference: int


class SearchState(Branch):
    tree: Search
    asks: list[Ask]
    requests: Annotated[list[Request], operator.add]


class Expansion(Branch):
    """One request of a round."""

    tree: Search
    ask: Ask


def cleared() -> dict[str, None]:
    """An update that forgets the class before, or a reused thread's last run."""
    return dict.fromkeys([*Output.__annotations__, "searches", "exemplars", "selection", "evidence"])
