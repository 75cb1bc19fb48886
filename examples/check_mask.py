"""A node in which the MLLM checks the final mask, and empties it if it shows the wrong thing.

python examples/check_mask.py IMAGE MASK QUERY

To declare it in cgics.toml, with this folder on PYTHONPATH:

    [graph]
    after.joint_prompt = ["check_mask:check_mask"]
"""

import re
import sys
from typing import Any

import numpy as np

from cgics_graph import build_graph
from cgics_graph.io.drawing import RED, overlay
from cgics_graph.runtime.run import Run
from cgics_graph.state import State

QUESTION = "Something is tinted red in each of these two photos. Is it the same kind of thing? Answer yes or no."


def check_mask(state: State, run: Run) -> dict[str, Any]:
    if not state["present"]:
        return {}
    example, query = state["episode"]["examples"][0], state["episode"]["query"]
    marked = overlay(example.photo.pixels, example.mask, RED)
    found = overlay(query.pixels, state["mask"], RED)
    reply = run.ask(QUESTION, [marked, found])
    # Only a plain "no" overrules the segmenter. `present`, `instances` and the trace follow the mask.
    if re.match(r"\W*no\b", reply.text, re.IGNORECASE):
        return {"mask": np.zeros_like(state["mask"])}
    return {}


if __name__ == "__main__":
    image, mask, query = sys.argv[1:]
    graph = build_graph(after={"joint_prompt": [check_mask]})
    out = graph.invoke({"references": [{"image": image, "mask": mask}], "query": query})
    for asked in out["trace"].questions:
        print(f"The MLLM said: {asked.reply.text}")
    print(f"{out['mask'].sum()} pixels")
