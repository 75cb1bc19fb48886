"""One reference's search: run the loop of `expand`, `score` and `prune` until it asks for nothing more."""

from typing import Any

from langgraph.errors import GraphRecursionError

from cgics_graph.errors import RunError
from cgics_graph.method.records import Search
from cgics_graph.method.search import best, first_asks
from cgics_graph.runtime.internals import Compiled
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.traces import trace_of
from cgics_graph.runtime.variants import Work
from cgics_graph.state import Branch

MAX_ROUNDS = 50  # the settings' bounds keep our own rule under 20, but a user's `prune` may never stop


def searching(loop: Compiled) -> Work:
    """The `search` node around a loop."""

    def search(state: Branch, run: Run) -> dict[str, Any]:
        reference = state["reference"]
        asks = first_asks(state["episode"]["given"] is not None, run.settings.search)
        tree = Search(reference=reference, stop=None if asks else "disabled")
        try:
            end = loop.invoke({**state, "asks": asks, "tree": tree}, {"recursion_limit": MAX_ROUNDS * len(loop.nodes)})
        except GraphRecursionError:
            error = RunError(f"The search was still asking after {MAX_ROUNDS} rounds: 'prune' must return no asks.")
            error.trace = trace_of(state, run, error=str(error))
            raise error from None
        return {"searches": {reference: _with_winner(end["tree"], run)}}

    return search


def _with_winner(tree: Search, run: Run) -> Search:
    """A user's node may end the search by asking nothing more. The best phrase so far then wins."""
    if tree.stop is not None or tree.winner is not None:
        return tree
    tree = tree.model_copy(deep=True)
    for node in tree.nodes:
        if node.fate == "open":
            node.fate = "leaf"
    if winner := best(tree.nodes, run.settings.search):
        tree.winner = winner.id
        winner.fate = "winner"
    return tree
