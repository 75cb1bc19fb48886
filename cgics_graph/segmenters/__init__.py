"""Segmenter back ends, loaded once a process."""

import threading
from copy import copy
from functools import cache

from cgics_graph.log import log
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter, Target
from cgics_graph.settings import SegmenterSettings

__all__ = ["Answer", "Prompt", "Segmenter", "Target", "load_segmenter"]

_loading = threading.Lock()


def load_segmenter(settings: SegmenterSettings) -> Segmenter:
    with _loading:
        return _load(settings)


@cache
def _load(settings: SegmenterSettings) -> Segmenter:
    from cgics_graph.segmenters.backends import choose, create

    if settings.backend != "auto":
        return create(settings)
    backend, reason = choose(settings)
    log.info("backend_chosen", backend=backend, reason=reason)
    chosen = copy(_load(settings.model_copy(update={"backend": backend})))  # the same models and caches
    chosen.info = chosen.info.model_copy(update={"reason": reason})
    return chosen
