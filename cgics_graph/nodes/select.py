"""Choose among the searches' winners, and let a person overrule the choice."""

from typing import Any

from langgraph.types import interrupt

from cgics_graph.method.search import choose, rank
from cgics_graph.profiles.sources import load_concepts
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.scorer import SegmenterScorer
from cgics_graph.state import State


def select(state: State, run: Run) -> dict[str, Any]:
    searches, settings = list(state["searches"].values()), run.settings.search
    scorer = SegmenterScorer(run.segmenter, state["episode"])
    selection = choose(searches, scorer, settings)
    if settings.review:
        verdict = interrupt(
            {
                "question": "Resume with True to approve, a phrase to replace, or False to use no concept.",
                "label": state["episode"]["label"],
                "concept": selection.chosen and selection.chosen.phrase,
                "candidates": [
                    node.model_dump(include={"phrase", "rf", "qm", "score"})
                    for search in searches
                    for node in search.nodes
                ],
            }
        )
        selection.reviewed = True
        if verdict is not True:
            ranked = rank(load_concepts(verdict or []) or [], searches, scorer, settings)
            selection.chosen = max(ranked, key=lambda candidate: candidate.score or 0, default=None)
    return {"selection": selection}
