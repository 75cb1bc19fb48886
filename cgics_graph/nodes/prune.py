"""Drop weak phrases, and decide whether to refine, restart or stop."""

from typing import Any

from cgics_graph.method.search import advance
from cgics_graph.runtime.run import Run
from cgics_graph.state import SearchState


def prune(state: SearchState, run: Run) -> dict[str, Any]:
    tree = state["tree"].model_copy(deep=True)
    return {"asks": advance(tree, run.settings.search), "tree": tree}
