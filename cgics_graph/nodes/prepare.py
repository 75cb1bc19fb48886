"""Turn the input into an episode of handles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cgics_graph.io.references import Example
from cgics_graph.masks import Region, drawn_boxes, window_of
from cgics_graph.runtime.inputs import load_episode
from cgics_graph.runtime.run import Run
from cgics_graph.state import Input

MIN_FILL = 0.1  # an outline that fills less of its box has missed the object


def prepare(state: Mapping[str, Any], run: Run) -> dict[str, Any]:
    episode = load_episode(state, run.id)
    episode["examples"] = [outlined(example, run) for example in episode["examples"]]
    # The raw input may hold pixels, and a reused thread holds the last run's results: both go.
    return {**dict.fromkeys(Input.__annotations__), "episode": episode, "searches": None, "exemplars": None}


def outlined(example: Example, run: Run) -> Example:
    """A reference that was marked with boxes, with the outlines of the objects in them."""
    marked = example.mask
    boxes = drawn_boxes(marked) if run.settings.search.outline_boxes else []
    if not boxes:
        return example
    mask = np.zeros_like(marked)
    for box in boxes:
        window = window_of(box, marked.shape)
        logits = run.segmenter.outline(example.photo, box)
        inside = marked[window] if logits is None else Region.of(logits, marked.shape).mask[window]
        mask[window] = inside if inside.mean() >= MIN_FILL else True
    return Example(photo=example.photo, region=Region.of(mask))
