"""How every viewer words and orders a trace. All of it is worked out from the record, so old traces get it too."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cgics_graph.method.records import Node, Search
from cgics_graph.models.info import ModelInfo
from cgics_graph.tracing.schema import Trace, UserNode

NOTHING = 0.005  # an RF that is shown as 0.00
NO_MATCH = 0.1  # a QM under this is worded as no match at all

STOPS = {
    "threshold": "a name scored high enough to stop",
    "rounds": "the last round of refining was reached",
    "exhausted": "no name was left that was worth refining",
    "restarts": "no name was worth refining, and the restarts ran out",
    "absent": "a name fits the reference, and the query does not match it",
    "given": "the names came from a profile or from the user, so no MLLM was asked",
    "degraded": "the MLLM gave no usable name",
    "disabled": "concepts are switched off",
    None: "unfinished",
}
FATES = {
    "winner": "The best name of its search.",
    "expanded": "Promising, so the MLLM was asked for better names like it. They are listed under it.",
    "leaf": "Good enough to refine, but the search ended first.",
    "pruned": "Its name score is under the prune threshold, so it was not refined.",
    "skipped": "Its RF is so low that no QM could make it win, so the query was not checked.",
    "rejected": "Also found in a counter-example, a photo that is known to lack the target.",
    "open": "Not yet judged when the run failed.",
}
STEPS = {
    "prepare": "read the photos and marks",
    "expand": "ask for names",
    "score": "measure RF and QM",
    "prune": "drop weak names",
    "stitch": "find exemplars",
    "select": "choose the concept",
    "joint_prompt": "draw the mask",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def flattened(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Settings by their full names, such as `search.rounds`."""
    return {f"{section}.{name}": value for section, values in settings.items() for name, value in values.items()}


def setting(value: Any) -> str:
    """A setting's value, without Python's brackets and quotes."""
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {setting(inner)}" for name, inner in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(setting, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def headline(trace: Trace) -> str:
    outcome = trace.outcome
    degraded = "; the search for a name was cut short" if trace.degraded else ""
    return f"{title(trace)}, confidence {outcome.score:.2f}{degraded}" if outcome else title(trace)


def title(trace: Trace) -> str:
    outcome = trace.outcome
    if outcome is None:
        return "The run failed" if trace.error else "A search for the target's name"
    if outcome.present:
        subject = f'"{outcome.concept}"' if outcome.concept else "the target by example alone"
        return f"Found {subject} ({counted(outcome.instances, 'object')})"
    if not outcome.has_evidence:
        return "Cannot tell whether the target is here"
    return "The mask was emptied after it was drawn" if outcome.drawn_area else "The target is not here"


def presence_threshold(trace: Trace) -> float | None:
    """None if the run made no such test. Traces of release 0.2.0 have it only among their settings."""
    if trace.outcome and trace.outcome.presence_threshold is not None:
        return trace.outcome.presence_threshold
    search = trace.settings.get("search", {})
    return search.get("presence_threshold") if search.get("absence") else None


def explanation(trace: Trace) -> str:
    """How the run came to its answer, in a sentence or two."""
    outcome = trace.outcome
    if outcome is None:
        return "" if trace.error else "It ran on the references alone. Its best names are then used on every photo."
    threshold = presence_threshold(trace)
    if outcome.present:
        return " ".join(filter(None, (_prompt(trace), _later_change(trace))))
    if not outcome.has_evidence:
        return "There was no name and no exemplar to go by, so the mask is empty."
    if outcome.drawn_area:
        return _later_change(trace)
    if threshold is not None and outcome.presence < threshold:
        return f"Its presence is {outcome.presence:.2f}, under the threshold of {threshold:.2f}, so the mask is empty."
    return f"Its presence is {outcome.presence:.2f}, but the segmenter drew nothing."


def _prompt(trace: Trace) -> str:
    chosen = trace.selection.chosen
    exemplars = counted(len(trace.exemplars), "exemplar")
    if trace.outcome and trace.outcome.concept:
        return f'The mask was drawn from the name "{trace.outcome.concept}" and {exemplars}.'
    if chosen:
        return f'The best name was "{chosen.phrase}", but the segmenter did not rely on it, and went by the example.'
    return f"No name was chosen, so the segmenter went by the example, with {exemplars}."


def _later_change(trace: Trace) -> str:
    outcome = trace.outcome
    if outcome is None or outcome.drawn_area in (None, outcome.area):
        return ""
    causes = ["one of your nodes"] if trace.user_nodes else []
    if len(trace.labels) > 1:
        causes.append("an overlap with another class")
    cause = " or ".join(causes) or "a later step"
    return f"The segmenter drew {outcome.drawn_area:,} pixels, and {cause} left {outcome.area:,}."


def led_to_mask(trace: Trace, phrase: str) -> bool:
    """Whether the name deserves a winner's colour. A search with no query is judged by its own winners."""
    if trace.outcome is None:
        return not trace.error
    return trace.outcome.present and trace.outcome.concept == phrase


def stop(search: Search, trace: Trace | None = None) -> str:
    if search.stop == "given" and trace and trace.fitted:
        return "the names were fitted by an earlier search, so no MLLM was asked"
    if search.stop == "degraded" and any(request.reply.error for request in search.requests):
        return "a request to the MLLM failed"
    return STOPS[search.stop]


def scoring(trace: Trace | None) -> str:
    return trace.settings.get("search", {}).get("scoring", "rf*qm") if trace else "rf*qm"


def reason(search: Search, node: Node, trace: Trace | None = None) -> str:
    """Why a name won or lost."""
    winner = None if search.winner is None else search.nodes[search.winner]
    if node.fate == "rejected":
        return "was also found in a counter-example"
    if node is winner:
        return _why_it_won(search, node, scoring(trace))
    if node.rf < NOTHING and "rf" in scoring(trace):
        return "matched nothing in the reference"
    if node.fate == "open":
        return "was not yet judged when the run ended"
    if node.score is None:
        return "fits the reference too poorly to win, so the query was not checked"
    if winner is None:
        return "scored too low to be used"
    return _why_it_lost(node, winner, scoring(trace))


def _why_it_won(search: Search, node: Node, scoring: str) -> str:
    rivals = [other.score for other in search.nodes if other is not node and other.score is not None]
    if scoring == "none":
        return "came first, and names were not scored"
    if "qm" in scoring and node.qm is not None and node.qm < NO_MATCH:
        return "fits the reference, but the query does not match it"
    if any(score > (node.score or 0) for score in rivals):
        return "was chosen although another name scored higher"
    if node.score in rivals:
        return "tied for the highest score, and came first"
    return "scored high enough to stop the search" if search.stop == "threshold" else "scored highest"


def _why_it_lost(node: Node, winner: Node, scoring: str) -> str:
    if node.score == winner.score:
        return f'tied with "{winner.phrase}", and came later' if node.id > winner.id else "tied, and was passed over"
    worse_on_reference = "rf" in scoring and node.rf < winner.rf
    worse_on_query = "qm" in scoring and (node.qm or 0) < (winner.qm or 0)
    if worse_on_reference and worse_on_query:
        return f'fits both the reference and the query less well than "{winner.phrase}"'
    if worse_on_reference:
        return f'fits the reference less well than "{winner.phrase}"'
    if worse_on_query:
        return f'matches the query less well than "{winner.phrase}"'
    return f'was passed over for "{winner.phrase}"'


def origin(search: Search, node: Node) -> str:
    """Where a name came from, unless it is simply what the MLLM said."""
    request = search.requests[node.request]
    if request.kind == "vocabulary":
        return "the segmenter's own name"
    notes = ["from a restart"] if request.kind == "restart" else []
    if request.to_mllm and (rewriting := _rewriting(node.phrase, request.reply.text)):
        notes.append(rewriting)
    return ", ".join(notes)


def _rewriting(phrase: str, reply: str) -> str:
    pieces = [piece.strip(" '`*-.\t\r") for piece in re.split(r'["\n,;:\[\]]|^\s*\d+[.)]', reply, flags=re.MULTILINE)]
    if not reply or any(piece.lower() == phrase.lower() for piece in pieces):
        return ""
    as_words = re.compile(rf"\b{re.escape(phrase)}\b", re.IGNORECASE)
    sources = [piece for piece in pieces if as_words.search(piece.replace("_", " "))]
    if sources:
        return f'rewritten from "{min(sources, key=len)[:80]}"'
    return "" if phrase in reply else "rewritten: the MLLM used another word"


def place(node: UserNode) -> str:
    return f"ran after {node.after}" if node.after else f"replaced {node.name}"


def model_name(info: ModelInfo | None) -> str:
    if info is None:
        return "none"
    name = (
        next(iter(info.models))
        if info.backend in ("embedded", "endpoint", "langchain") and info.models
        else info.backend
    )
    return f"{name} (chosen because {info.reason})" if info.reason else name


def models(trace: Trace) -> str:
    return f"Segmenter: {model_name(trace.segmenter)}. MLLM: {model_name(trace.mllm)}. {trace.seconds:.1f} s."


def in_tree_order(search: Search, parent: int | None = None) -> Iterator[Node]:
    for node in search.nodes:
        if node.parent == parent:
            yield node
            yield from in_tree_order(search, node.id)
