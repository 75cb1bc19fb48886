"""Find the places in the query that look like one reference's target. This runs beside the search."""

from typing import Any

from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Target
from cgics_graph.segmenters.tiling import is_whole, scales
from cgics_graph.state import Branch


def stitch(state: Branch, run: Run) -> dict[str, Any]:
    episode, reference, settings = state["episode"], state["reference"], run.settings.search
    example, query = episode["examples"][reference], episode["query"]
    assert query is not None
    if not any(map(is_whole, scales(run.segmenter, query, episode["examples"], settings))):
        return {"exemplars": {reference: []}}  # the joint prompt will find each tile's own
    if settings.use_concepts and episode["given"] is None:  # while the first request is in flight
        run.segmenter.encode(example.photo)
        run.segmenter.encode(query)
    target = Target([example], episode["counterexamples"])
    found = run.segmenter.exemplars(query, target, settings) if settings.use_exemplars else []
    return {"exemplars": {reference: [e.model_copy(update={"reference": reference}) for e in found]}}
