"""What goes into the graph, what passes between its nodes, and what comes out."""

import operator
from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example, Reference
from cgics_graph.masks import Instance
from cgics_graph.method.records import Ask, Exemplar, Request, Search, Selection
from cgics_graph.tracing.schema import Trace


class Input(TypedDict):
    query: Any
    references: NotRequired[list[Reference]]
    profile: NotRequired[Any]
    label: NotRequired[str | None]
    concepts: NotRequired[list[str] | None]
    counterexamples: NotRequired[list[Any] | None]


class Output(TypedDict):
    mask: Any
    present: bool
    concept: str | None
    score: float
    instances: list[Instance]
    degraded: bool
    trace: Trace


class Episode(TypedDict):
    """The input, loaded. It holds handles, never pixels. Fitting has no query."""

    run_id: str
    query: Photo | None
    examples: list[Example]
    counterexamples: list[Photo]
    given: list[str] | None


def _by_reference(old: dict[int, Any], new: dict[int, Any] | None) -> dict[int, Any]:
    """Parallel branches each write their own key, so the order of arrival is lost. None clears."""
    return {} if new is None else dict(sorted({**old, **new}.items()))


class State(Input, Output):
    episode: Episode
    searches: Annotated[dict[int, Search], _by_reference]
    exemplars: Annotated[dict[int, list[Exemplar]], _by_reference]
    selection: Selection


class Branch(TypedDict):
    """The work on one reference."""

    episode: Episode
    reference: int


class Expansion(Branch):
    ask: Ask


class SearchState(Branch):
    tree: Search
    asks: list[Ask]
    requests: Annotated[list[Request], operator.add]
