"""The rules of the concept search, on a plain record. The nodes and trace replay both run these."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Protocol, TypeVar

from cgics_graph.method.absence import unmatched_names
from cgics_graph.method.records import Ask, Candidate, Node, Ranked, Request, Search, Selection, Stop
from cgics_graph.settings import SearchSettings

C = TypeVar("C", bound=Candidate)


class Scorer(Protocol):
    """Measures phrases against one query and its references."""

    @property
    def batch_size(self) -> int: ...

    def rf(self, reference: int, phrases: Sequence[str]) -> list[float]: ...

    def qm(self, phrases: Sequence[str]) -> list[float]: ...

    def rejected(self, phrases: Sequence[str]) -> list[bool]:
        """Whether each phrase is found in a counter-example."""


def combine(rf: float, qm: float, settings: SearchSettings) -> float:
    return {"rf*qm": rf * qm, "rf": rf, "qm": qm, "none": 1.0}[settings.scoring]


def first_asks(given: bool, settings: SearchSettings) -> list[Ask]:
    return [Ask(kind="given" if given else "initial")] if settings.use_concepts else []


def grow(search: Search, requests: Sequence[Request], scorer: Scorer, settings: SearchSettings) -> Iterator[Node]:
    """Score a round's replies in the order asked, as far as the first that ends the search."""
    first = len(search.requests)
    search.requests += requests
    for index, request in enumerate(requests, first):
        if _top_score(search) >= settings.stop_threshold and search.nodes:
            return
        if request.kind == "refine" and _last_round_is_over(search, settings):
            return
        tried = {node.phrase for node in search.nodes}
        phrases = [phrase for phrase in dict.fromkeys(request.reply.concepts) if phrase not in tried]
        phrases = phrases[: settings.candidates] if request.to_mllm else phrases
        depth = 1 if request.parent is None else search.nodes[request.parent].depth + 1
        batch = [
            Node(id=n, phrase=phrase, parent=request.parent, depth=depth, request=index, rf=rf)
            for n, (phrase, rf) in enumerate(
                zip(phrases, scorer.rf(search.reference, phrases), strict=True), len(search.nodes)
            )
        ]
        search.nodes += batch
        for node, rejected in zip(batch, scorer.rejected(phrases), strict=True):
            if rejected:
                node.fate, node.note = "rejected", "also found in a counter-example"
        yield from _match(search, batch, request.to_mllm, scorer, settings)


def _match(
    search: Search, batch: list[Node], refinable: bool, scorer: Scorer, settings: SearchSettings
) -> Iterator[Node]:
    """Measure QM, most faithful phrase first, wherever the bound S <= RF leaves the result open."""

    def matters(node: Node) -> bool:
        top, bound = _top_score(search), combine(node.rf, 1, settings)
        if not settings.lazy or (bound >= top and bound > 0):
            return True
        return refinable and top < settings.stop_threshold and bound >= settings.prune_threshold

    waiting = sorted((node for node in batch if node.fate == "open"), key=lambda node: -node.rf)
    while wave := [node for node in waiting if node.qm is None and matters(node)][: scorer.batch_size]:
        for node, qm in zip(wave, scorer.qm([node.phrase for node in wave]), strict=True):
            node.qm, node.score = qm, combine(node.rf, qm, settings)
            yield node
    for node in batch:
        if node.qm is None:
            if node.fate == "open":
                node.fate, node.note = "skipped", "QM not measured: S <= RF, so it cannot change the result"
            yield node


def _top_score(search: Search) -> float:
    return max((node.score or 0 for node in search.nodes), default=0)


def _last_round_is_over(search: Search, settings: SearchSettings) -> bool:
    """The authors' search ends with the first batch of new phrases on the tree's last level."""
    return not settings.full_last_round and any(node.depth >= settings.rounds for node in search.nodes)


def gave_no_names(search: Search) -> bool:
    """Whether the MLLM was asked, and only refused or wrote junk."""
    replies = [request.reply for request in search.requests if request.to_mllm]
    return bool(replies) and not any(reply.concepts for reply in replies)


def advance(search: Search, settings: SearchSettings) -> list[Ask]:
    """Prune, and say what to ask next. An empty list ends the search, which then has its winner."""
    for node in search.nodes:
        if node.fate == "open" and (node.score or 0) < settings.prune_threshold:
            node.fate = "pruned"
    step = _next_step(search, settings)
    if isinstance(step, list):
        return step
    kinds = {request.kind for request in search.requests}
    if step not in ("threshold", "disabled") and settings.use_vocabulary and not kinds & {"given", "vocabulary"}:
        search.stop = step
        return [Ask(kind="vocabulary")]
    failed = any(request.reply.error for request in search.requests)
    search.stop = "degraded" if failed or gave_no_names(search) else step
    for node in search.nodes:
        if node.fate == "open":
            node.fate = "leaf"
    if winner := best(search.nodes, settings):
        search.winner, winner.fate = winner.id, "winner"
    return []


def _next_step(search: Search, settings: SearchSettings) -> list[Ask] | Stop:
    if not search.requests:
        return "disabled"
    if search.requests[0].kind == "given":
        return "given"
    if search.nodes and _top_score(search) >= settings.stop_threshold:
        return "threshold"
    if any(request.reply.error for request in search.requests):
        return "degraded"
    if unmatched_names(search.nodes, settings):
        return "absent"
    if search.stop:  # the vocabulary was the last resort
        return search.stop
    tried = [node.phrase for node in search.nodes]
    frontier = [node for node in search.nodes if node.fate == "open"]
    if parents := _next_parents(search, frontier, settings):
        for node in parents:
            node.fate = "expanded"
        return [Ask(kind="refine", parent=node.id, parent_phrase=node.phrase, tried=tried) for node in parents]
    if frontier:
        return "rounds"
    if any(node.fate == "expanded" for node in search.nodes):
        return "exhausted"
    if sum(request.kind == "restart" for request in search.requests) < settings.restarts:
        return [Ask(kind="restart", tried=tried)]
    return "restarts"


def _next_parents(search: Search, frontier: list[Node], settings: SearchSettings) -> list[Node]:
    """The nodes to refine next. Their requests go out together."""
    if _last_round_is_over(search, settings):
        return []
    parents = [node for node in frontier if node.depth < settings.rounds]
    last_parents_depth = settings.rounds - 1
    if settings.full_last_round or not parents or parents[0].depth < last_parents_depth:
        return parents
    # One reply ends the last round, so the first parent is asked alone. Only if it brings nothing new are the rest.
    first_was_asked = any(node.fate == "expanded" and node.depth == last_parents_depth for node in search.nodes)
    return parents if first_was_asked else parents[:1]


def best(candidates: Sequence[C], settings: SearchSettings) -> C | None:
    """The highest score; the earliest on a tie. An absent target keeps its name, however low it scores."""
    if faithful := unmatched_names(candidates, settings):
        return max(faithful, key=lambda c: c.rf)
    scored = [c for c in candidates if (c.score or 0) > settings.min_score]
    return max(scored, key=lambda c: c.score or 0, default=None)


def rank(phrases: Sequence[str], searches: Sequence[Search], scorer: Scorer, settings: SearchSettings) -> list[Ranked]:
    """Score phrases on every reference, measuring only what no search has measured."""
    known = {node.phrase: node.qm for search in searches for node in search.nodes if node.qm is not None}
    missing = [phrase for phrase in phrases if phrase not in known]
    known.update(zip(missing, scorer.qm(missing), strict=True))
    fidelities = zip(*(scorer.rf(search.reference, phrases) for search in searches), strict=True)
    return [
        Ranked(phrase=p, rf=fmean(rfs), rf_each=list(rfs), qm=known[p], score=combine(fmean(rfs), known[p], settings))
        for p, rfs in zip(phrases, fidelities, strict=True)
    ]


def choose(searches: Sequence[Search], scorer: Scorer, settings: SearchSettings) -> Selection:
    winners = dict.fromkeys(s.nodes[s.winner].phrase for s in searches if s.winner is not None)
    ranking = rank(list(winners), searches, scorer, settings)
    return Selection(ranking=ranking, chosen=best(ranking, settings))
