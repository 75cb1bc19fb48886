"""Segmenter back ends, loaded once for each set of weights."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cgics_graph.cache import MEGABYTE
from cgics_graph.log import log
from cgics_graph.models import registry
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter, Target
from cgics_graph.settings import SegmenterSettings

__all__ = ["Answer", "Prompt", "Segmenter", "Target", "load_segmenter"]

_SAM3_ONLY = {"weights", "compile"}


@dataclass
class _Loaded:
    segmenter: Any
    """A built-in segmenter. Each keeps its encodings in `cache`."""
    default_budget: int
    cache_mb: int | None = None
    as_chosen: Segmenter | None = None
    """The same models and caches, with the reason why `auto` chose them in `info`."""

    def set_budget(self, cache_mb: int | None) -> None:
        # Only a change of the setting counts, since a segmenter lowers its own budget when memory runs out.
        if cache_mb != self.cache_mb:
            self.cache_mb = cache_mb
            self.segmenter.cache.budget = self.default_budget if cache_mb is None else cache_mb * MEGABYTE

    def chosen_because(self, reason: str) -> Segmenter:
        if self.as_chosen is None or self.as_chosen.info.reason != reason:
            chosen = copy(self.segmenter)
            chosen.info = chosen.info.model_copy(update={"reason": reason})
            self.as_chosen = chosen
        return self.as_chosen


def load_segmenter(settings: SegmenterSettings) -> Segmenter:
    """The segmenter that `settings` name. Callers of the same weights share it, and the latest `cache_mb` holds."""
    reason = None
    if settings.backend == "auto":
        backend, reason = registry.notes.get(("auto", settings.weights, settings.device), lambda: _choose(settings))
        settings = settings.model_copy(update={"backend": backend})
    loaded = registry.models.get(_weights_key(settings), lambda: _load(settings))
    loaded.set_budget(settings.cache_mb)
    return loaded.segmenter if reason is None else loaded.chosen_because(reason)


def _choose(settings: SegmenterSettings) -> tuple[str, str]:
    from cgics_graph.segmenters.backends import choose

    backend, reason = choose(settings)
    log.info("backend_chosen", backend=backend, reason=reason)
    return backend, reason


def _weights_key(settings: SegmenterSettings) -> Hashable:
    """Equal for settings that mean the same models, such as the devices `auto` and `cpu` where there is no GPU."""
    from cgics_graph.models.compute import pick_device, pick_dtype

    device = pick_device(settings.device)
    folder = Path(settings.weights).expanduser()
    facts = dict(settings)
    facts["weights"] = folder.resolve() if folder.exists() else settings.weights
    facts["device"] = (device.type, device.index or 0)
    facts["dtype"] = pick_dtype(settings.dtype, device)
    if settings.backend == "lite":
        facts["may use int8"] = settings.dtype == "auto"
    ignored = {"cache_mb", *_SAM3_ONLY} if settings.backend == "lite" else {"cache_mb"}
    return tuple((name, value) for name, value in facts.items() if name not in ignored)


def _load(settings: SegmenterSettings) -> _Loaded:
    from cgics_graph.segmenters.backends import create

    segmenter: Any = create(settings.model_copy(update={"cache_mb": None}))
    return _Loaded(segmenter, default_budget=segmenter.cache.budget)
