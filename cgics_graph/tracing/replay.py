"""Run a trace's search again from its record, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from cgics_graph.errors import SettingsError, problems
from cgics_graph.method.records import Ask, Request, Search, Selection
from cgics_graph.method.search import advance, choose, first_asks, gave_no_names, grow
from cgics_graph.settings import SearchSettings
from cgics_graph.tracing.schema import Trace, UserNode

# Any other setting changes what the models see, which no record can tell.
REPLAYABLE = (
    *("stop_threshold", "prune_threshold", "min_score", "absent_threshold", "absence", "rounds", "restarts"),
    *("candidates", "scoring", "use_vocabulary", "use_concepts", "lazy", "full_last_round"),
)
# Where a user's node takes over a decision that a replay would make by our rules.
_DECIDING_NODES = ("search", "expand", "score", "prune", "select")
# A trace that lacks one of these settings was made before it existed, under this rule.
_EARLIER_RULES: dict[str, Any] = {"full_last_round": True}


@dataclass(frozen=True)
class Replay:
    searches: list[Search]
    concept: str | None = None
    same: bool = False
    """Whether it chose the concept that the run chose. With no changes, the trees must agree too."""
    missing: str | None = None
    """Why the record cannot be followed: what it lacks, or which user's node decided. `concept` then means nothing."""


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
    if fixed := sorted(set(changes).difference(REPLAYABLE)):
        raise SettingsError(f"A replay cannot change {fixed[0]!r}. It can change: {', '.join(REPLAYABLE)}.")
    try:
        settings = SearchSettings(**_EARLIER_RULES | trace.settings.get("search", {}) | changes)
    except ValidationError as error:
        raise SettingsError(f"Bad setting. {problems(error)}") from None
    if deciding := [node for node in trace.user_nodes if (node.after or node.name) in _DECIDING_NODES]:
        return Replay([], missing=_cannot_follow(deciding))
    return _follow(trace, settings, changed=bool(changes))


def _cannot_follow(nodes: Sequence[UserNode]) -> str:
    places = (f"after {node.after}" if node.after else f"in place of {node.name}" for node in nodes)
    named = ", ".join(f"{node.function} {place}" for node, place in zip(nodes, places, strict=True))
    return f"the run had user's nodes, whose decisions a replay cannot follow ({named})"


def _follow(trace: Trace, settings: SearchSettings, changed: bool) -> Replay:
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
    if not changed:
        same = (same or trace.selection.reviewed) and all(map(_agree, searches, trace.searches))
    return Replay(searches, concept, same)


def _agree(again: Search, original: Search) -> bool:
    """A GPU measures QM in batches, so the run may hold scores that the replay had no need of."""
    if again.winner != original.winner or len(again.nodes) != len(original.nodes):
        return False
    # Earlier releases stored another reason for a search in which the MLLM gave no name.
    if (again.stop or "disabled") != original.stop and not gave_no_names(original):
        return False
    return all(new.score in (None, old.score) for new, old in zip(again.nodes, original.nodes, strict=True))
