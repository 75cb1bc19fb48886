"""Proposers of concepts: any OpenAI-compatible endpoint, or a small model in the process."""

import threading
from collections.abc import Hashable

from cgics_graph.mllm.base import Proposer
from cgics_graph.settings import Settings

__all__ = ["Proposer", "load_proposer"]

_loaded: dict[Hashable, Proposer] = {}
_loading = threading.Lock()


def load_proposer(settings: Settings) -> Proposer:
    """One proposer for each configuration, so that connections and what was learnt about a server last."""
    mllm, segmenter = settings.mllm, settings.segmenter
    key = (mllm.model_dump_json(), mllm.api_key, None if mllm.base_url else (segmenter.device, segmenter.dtype))
    with _loading:
        if key not in _loaded:
            if mllm.base_url:
                from cgics_graph.mllm.endpoint import EndpointProposer

                _loaded[key] = EndpointProposer(mllm)
            else:
                from cgics_graph.mllm.embedded import EmbeddedProposer

                _loaded[key] = EmbeddedProposer(mllm, segmenter.device, segmenter.dtype)
        return _loaded[key]
