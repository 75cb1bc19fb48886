"""Score the round's phrases: S = RF x QM."""

from typing import Any

from cgics_graph.method.search import grow
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.scorer import SegmenterScorer
from cgics_graph.state import SearchState


def score(state: SearchState, run: Run) -> dict[str, Any]:
    episode = state["episode"]
    tree = state["tree"].model_copy(deep=True)
    scorer = SegmenterScorer(run.segmenter, episode)
    about = {"event": "concept", "run_id": episode["run_id"], "label": episode["label"], "reference": tree.reference}
    for node in grow(tree, state["requests"][len(tree.requests) :], scorer, run.settings.search):
        run.emit(about | node.model_dump())
        if run.settings.trace.thumbnails:
            node.thumbnail = scorer.thumbnail(tree.reference, node.phrase)
    return {"tree": tree}
