"""Another prune rule: a beam. Only a round's best phrase is refined, which saves MLLM requests.

python examples/prune_rule.py IMAGE MASK QUERY

To declare it in cgics.toml, with this folder on PYTHONPATH:

    [graph]
    nodes.prune = "prune_rule:beam"
"""

import sys
from typing import Any

from cgics_graph import build_graph
from cgics_graph.nodes.prune import prune
from cgics_graph.runtime.run import Run
from cgics_graph.state import SearchState

WIDTH = 1


def beam(state: SearchState, run: Run) -> dict[str, Any]:
    tree = state["tree"].model_copy(deep=True)
    frontier = [node for node in tree.nodes if node.fate == "open"]
    frontier.sort(key=lambda node: -(node.score or 0))
    for node in frontier[WIDTH:]:
        node.fate = "pruned"
    # The built-in node does the rest: it asks for refinements, restarts, stops and picks the winner.
    return prune({**state, "tree": tree}, run)


if __name__ == "__main__":
    image, mask, query = sys.argv[1:]
    episode = {"references": [{"image": image, "mask": mask}], "query": query}
    for name, nodes in (("built in", {}), ("beam", {"prune": beam})):
        out = build_graph(nodes=nodes).invoke(episode)
        print(f"{name}: {out['concept']}, after {len(out['trace'].mllm_requests)} requests")
