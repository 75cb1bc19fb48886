"""Run a trace's search again from its record, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from cgics_graph.errors import SettingsError, problems
from cgics_graph.method.records import Ask, Request, Search, Selection
from cgics_graph.method.search import advance, choose, first_asks, grow
from cgics_graph.settings import SearchSettings
from cgics_graph.tracing.schema import Trace

# Any other setting changes what the models see, which no record can tell.
REPLAYABLE = (
    *("stop_threshold", "prune_threshold", "min_score", "absent_threshold", "absence", "rounds", "restarts"),
    *("candidates", "scoring", "use_vocabulary", "use_concepts", "lazy"),
)


@dataclass(frozen=True)
class Replay:
    searches: list[Search]
    concept: str | None = None
    same: bool = False
    """Whether it chose the concept that the run chose. With no changes, the trees must agree too."""
    missing: str | None = None
    """What the record lacks, if it does not reach far enough. `concept` then means nothing."""


class _BeyondRecordError(Exception):
    pass


class _Record:
    batch_size = 1

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._nodes = [node for search in trace.searches for node in search.nodes]

    def rf(self, reference: int, phrases: Sequence[str]) -> list[float]:
        nodes = [node for s in self._trace.searches if s.reference == reference for node in s.nodes]
        known = {c.phrase: c.rf_each[reference] for c in self._trace.selection.ranking if reference < len(c.rf_each)}
        return _look_up("RF", known | {node.phrase: node.rf for node in nodes}, phrases)

    def qm(self, phrases: Sequence[str]) -> list[float]:
        measured = [*self._trace.selection.ranking, *self._nodes]
        return _look_up("QM", {c.phrase: c.qm for c in measured if c.qm is not None}, phrases)

    def rejected(self, phrases: Sequence[str]) -> list[bool]:
        return [any(n.phrase == phrase and n.fate == "rejected" for n in self._nodes) for phrase in phrases]


def _look_up(what: str, known: Mapping[str, float], phrases: Sequence[str]) -> list[float]:
    try:
        return [known[phrase] for phrase in phrases]
    except KeyError as error:
        raise _BeyondRecordError(f"{what} was never measured for {error}") from None


def _answer(ask: Ask, unused: list[Request]) -> Request:
    for request in unused:
        if (request.kind, request.parent_phrase) == (ask.kind, ask.parent_phrase):
            unused.remove(request)
            return Request(**dict(ask), reply=request.reply, seconds=request.seconds)
    about = f" for {ask.parent_phrase!r}" if ask.parent_phrase else ""
    raise _BeyondRecordError(f"it needs a {ask.kind} request{about} that was never made")


def replay(trace: Trace, **changes: Any) -> Replay:
    """The search as it would have gone with `changes` to its settings, given the same replies."""
    for name in set(changes).difference(REPLAYABLE):
        raise SettingsError(f"A replay cannot change {name!r}. It can change: {', '.join(REPLAYABLE)}.")
    try:
        settings = SearchSettings(**trace.settings.get("search", {}) | changes)
    except ValidationError as error:
        raise SettingsError(f"Bad setting. {problems(error)}") from None
    record, searches = _Record(trace), []
    try:
        if trace.error or not trace.searches:
            raise _BeyondRecordError("the run did not finish")
        for original in trace.searches:
            search, unused = Search(reference=original.reference), list(original.requests)
            searches.append(search)
            asks = first_asks(any(request.kind == "given" for request in unused), settings)
            while asks:
                list(grow(search, [_answer(ask, unused) for ask in asks], record, settings))
                asks = advance(search, settings)
        selection = choose(searches, record, settings) if trace.query else Selection()
    except _BeyondRecordError as error:
        return Replay(searches, missing=str(error))
    concept = selection.chosen.phrase if selection.chosen else None
    same = concept == (trace.selection.chosen and trace.selection.chosen.phrase)
    if not changes:
        same = (same or trace.selection.reviewed) and all(map(_agree, searches, trace.searches))
    return Replay(searches, concept, same)


def _agree(again: Search, original: Search) -> bool:
    """A GPU measures QM in batches, so the run may hold scores that the replay had no need of."""
    if (again.winner, again.stop or "disabled", len(again.nodes)) != (
        original.winner,
        original.stop,
        len(original.nodes),
    ):
        return False
    return all(new.score in (None, old.score) for new, old in zip(again.nodes, original.nodes, strict=True))
