"""What stored results depend on, so that a resumed job can tell whether it is still the same job."""

import hashlib
import inspect
from typing import Any

from cgics_graph.io.files import read_bytes
from cgics_graph.models.info import ModelInfo
from cgics_graph.runtime.variants import definition_of, imported
from cgics_graph.settings import GraphSettings, Settings

_MLLM_ANSWERS = {"base_url", "model", "temperature", "image_size"}
# A folder that does not record one of these was made before it existed, and so without it.
_UNRECORDED: dict[str, Any] = {
    "graph.nodes": {},
    "graph.after": {},
    "graph.segmenter": None,
    "graph.proposer": None,
    "photos.bands": None,
}
# Defaults that have since moved to the authors' values: then, and now. A job that left them alone is the same job.
_MOVED_DEFAULTS = {"search.rounds": (3, 4), "search.merge_distance": (5, 10), "search.min_score": (1e-4, 1e-6)}


def made_with(settings: Settings, segmenter: ModelInfo, with_mllm: bool = True) -> dict[str, Any]:
    """Settings that can change an answer. Timeouts, keys, caches and devices cannot."""
    facts = {f"search.{name}": value for name, value in settings.search.model_dump(exclude={"lazy"}).items()}
    facts |= {"segmenter.backend": segmenter.backend, "segmenter.models": segmenter.models}
    facts["segmenter.dtype"] = settings.segmenter.dtype
    facts["segmenter.recipe"] = segmenter.recipe
    facts["photos.bands"] = settings.photos.bands and list(settings.photos.bands)
    facts |= _variant(settings.graph)
    # A user's node may ask the MLLM even where the concepts are given.
    if with_mllm or settings.graph.nodes or settings.graph.after:
        mllm = settings.mllm
        facts |= {f"mllm.{name}": value for name, value in mllm.model_dump(mode="json", include=_MLLM_ANSWERS).items()}
        prompts = {p.name: read_bytes(p) for p in sorted(mllm.prompts.glob("*.txt"))} if mllm.prompts else {}
        for name, value in (("prompts", prompts), ("extra_body", mllm.extra_body)):
            facts[f"mllm.{name}"] = hashlib.sha256(repr(value).encode()).hexdigest()
    return facts


def _variant(graph: GraphSettings) -> dict[str, Any]:
    """The import paths, and a digest of the source at each: a node that was edited is another node."""
    inserted = [path for paths in graph.after.values() for path in paths]
    paths = filter(None, [*graph.nodes.values(), *inserted, graph.segmenter, graph.proposer])
    facts = {f"graph.{name}": value for name, value in graph.model_dump().items()}
    return facts | {f"source of {path}": _source_digest(path) for path in paths}


def _source_digest(path: str) -> str | None:
    try:
        source = inspect.getsource(definition_of(imported(path)))
    except (OSError, TypeError):  # compiled code, or code that was typed at a prompt
        return None
    return hashlib.sha256(source.encode()).hexdigest()


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs. Any other setting that only one side knows came with another release or kind of job."""
    old = _UNRECORDED | old
    changed = [name for name in new if name in old and old[name] != new[name]]
    if "search.full_last_round" in old:  # it came with the new defaults
        return changed
    return [name for name in changed if (old[name], new[name]) != _MOVED_DEFAULTS.get(name)]
