"""One episode with two MLLMs, side by side.

python examples/swap_mllm.py IMAGE MASK QUERY BASE_URL MODEL OTHER_BASE_URL OTHER_MODEL
"""

import sys

import rich

from cgics_graph import graph
from cgics_graph.tracing.terminal import diff

image, mask, query, *endpoints = sys.argv[1:]
episode = {"references": [{"image": image, "mask": mask}], "query": query}
traces = [
    graph.invoke(episode, context={"mllm": {"base_url": base_url, "model": model}})["trace"]
    for base_url, model in (endpoints[:2], endpoints[2:])
]
rich.print(diff(*traces))
