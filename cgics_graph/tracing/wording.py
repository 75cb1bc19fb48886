"""How every viewer words and orders a trace."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from cgics_graph.method.records import Node, Search
from cgics_graph.models.info import ModelInfo

if TYPE_CHECKING:  # a trace draws itself in a notebook, so its module imports this one
    from cgics_graph.tracing.schema import Trace

STOPS = {
    "threshold": "stopped: a concept reached the stop threshold",
    "rounds": "stopped: the last round was reached",
    "exhausted": "stopped: nothing was left to refine",
    "restarts": "stopped: the restarts ran out",
    "absent": "stopped: the target has a name, and the query does not match it",
    "given": "the concepts were given, so no MLLM was asked",
    "degraded": "stopped early: a request failed",
    "disabled": "concepts are switched off",
    None: "unfinished",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def flattened(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Settings by their full names, such as `search.rounds`."""
    return {f"{section}.{name}": value for section, values in settings.items() for name, value in values.items()}


def headline(trace: "Trace") -> str:
    outcome = trace.outcome
    if outcome is None:
        return "The run failed" if trace.error else "A search without a query"
    subject = f'"{outcome.concept}"' if outcome.concept else "the target, by example alone"
    found = f"Found {subject} ({outcome.instances} instance{'s' * (outcome.instances != 1)})"
    degraded = "; the search was cut short by a failed request" * trace.degraded
    return f"{found if outcome.present else 'The target is not here'}, score {outcome.score:.2f}{degraded}"


def model_name(info: ModelInfo | None) -> str:
    if info is None:
        return "none"
    name = next(iter(info.models)) if info.backend in ("embedded", "endpoint") and info.models else info.backend
    return f"{name} (chosen because {info.reason})" if info.reason else name


def models(trace: "Trace") -> str:
    return f"Segmenter: {model_name(trace.segmenter)}. MLLM: {model_name(trace.mllm)}. {trace.seconds:.1f} s."


def in_tree_order(search: Search, parent: int | None = None) -> Iterator[Node]:
    for node in search.nodes:
        if node.parent == parent:
            yield node
            yield from in_tree_order(search, node.id)


def origin(search: Search, node: Node) -> str:
    return {"restart": "(restart)", "vocabulary": "(segmenter's name)"}.get(search.requests[node.request].kind, "")
