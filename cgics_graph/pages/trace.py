"""A trace as one offline page."""

from functools import cache
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from cgics_graph.io.drawing import COLOURS, data_url, overlay
from cgics_graph.io.images import open_image
from cgics_graph.pages.render import render
from cgics_graph.tracing import wording

if TYPE_CHECKING:  # a trace draws itself in a notebook, so its module imports this one
    from cgics_graph.tracing.schema import Trace


def trace_page(trace: "Trace") -> str:
    @cache
    def pixels(url: str) -> np.ndarray:
        return np.asarray(open_image(url, "trace's thumbnail").convert("RGB"))

    @cache
    def marked(photo: str | None, mask: str | None, truth: str | None = None) -> str | None:
        if not photo or not mask:
            return None
        picture = overlay(pixels(photo), pixels(mask)[..., 0] > 0)
        if truth:
            picture = overlay(picture, pixels(truth)[..., 0] > 0, COLOURS[4], alpha=0)
        return data_url(picture)

    return render(
        "trace.html",
        trace=trace,
        marked=marked,
        headline=wording.headline(trace),
        models=wording.models(trace),
        stops=wording.STOPS,
        in_tree_order=wording.in_tree_order,
        origin=wording.origin,
    )


def notebook_view(trace: "Trace") -> str:
    """The page in a frame, which keeps its styles and script apart from the notebook's."""
    page = escape(trace_page(trace))
    return f'<iframe sandbox="allow-scripts" style="width:100%;height:760px;border:0" srcdoc="{page}"></iframe>'
