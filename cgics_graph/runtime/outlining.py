"""Boxes and points, to the outlines of the objects that they mark."""

import numpy as np

from cgics_graph.io.references import Example
from cgics_graph.masks import Region, drawn_boxes, window_of
from cgics_graph.runtime.run import Run

MIN_FILL = 0.1  # an outline that fills less of its box has missed the object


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
    return Example(photo=example.photo, region=Region.of(mask), label=example.label)
