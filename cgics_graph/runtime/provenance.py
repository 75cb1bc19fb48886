"""What stored results depend on, so that a resumed job can tell whether it is still the same job."""

import hashlib
from typing import Any

from cgics_graph.io.files import read_bytes
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings import Settings

_MLLM_ANSWERS = {"base_url", "model", "temperature", "image_size"}


def made_with(settings: Settings, segmenter: ModelInfo, with_mllm: bool = True) -> dict[str, Any]:
    """Settings that can change an answer. Timeouts, keys, caches and devices cannot."""
    facts = {f"search.{name}": value for name, value in settings.search.model_dump(exclude={"lazy"}).items()}
    facts |= {"segmenter.backend": segmenter.backend, "segmenter.models": segmenter.models}
    facts["segmenter.dtype"] = settings.segmenter.dtype
    if with_mllm:
        mllm = settings.mllm
        facts |= {f"mllm.{name}": value for name, value in mllm.model_dump(include=_MLLM_ANSWERS).items()}
        prompts = {p.name: read_bytes(p) for p in sorted(mllm.prompts.glob("*.txt"))} if mllm.prompts else {}
        for name, value in (("prompts", prompts), ("extra_body", mllm.extra_body)):
            facts[f"mllm.{name}"] = hashlib.sha256(repr(value).encode()).hexdigest()
    return facts


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs. A setting that only one side knows came with another release or kind of job."""
    return [name for name in new if name in old and old[name] != new[name]]
