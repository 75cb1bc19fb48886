"""Proposers of concepts: any OpenAI-compatible endpoint, a LangChain chat model, or a small model in the process."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import Runnable

from cgics_graph.errors import SettingsError
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.base import Proposer, check_question
from cgics_graph.mllm.langchain import LangChainProposer
from cgics_graph.models import registry
from cgics_graph.prompts import Prompts
from cgics_graph.settings import Settings

__all__ = ["Ask", "LangChainProposer", "Proposer", "Reply", "as_proposer", "ask_about", "load_proposer"]


def load_proposer(settings: Settings) -> Proposer:
    """The proposer that `settings` name. Its weights or connections are shared through the registry."""
    if settings.mllm.base_url:
        from cgics_graph.mllm.endpoint import EndpointProposer

        return EndpointProposer(settings.mllm)
    return _load_embedded(settings)


def _load_embedded(settings: Settings) -> Proposer:
    from cgics_graph.mllm.embedded import MODEL, EmbeddedProposer
    from cgics_graph.models.compute import pick_device

    mllm, segmenter = settings.mllm, settings.segmenter
    device = pick_device(segmenter.device)
    key = ("embedded", mllm.model or MODEL, device.type, device.index or 0, segmenter.dtype)
    # The templates' text is in the key because the proposer reads them once, when it is made.
    templates = Prompts(mllm.prompts).texts("embedded_")
    return registry.models.get((*key, templates), lambda: EmbeddedProposer(mllm, segmenter.device, segmenter.dtype))


def as_proposer(given: Any, settings: Settings) -> Proposer:
    """What a user passed as `proposer`: a proposer as it is, or a LangChain chat model with our prompts."""
    if isinstance(given, type):
        raise SettingsError(f"proposer must be an object, not a class: pass {given.__name__}().")
    if hasattr(given, "propose"):
        return given
    if isinstance(given, Runnable):
        return LangChainProposer(given, settings.mllm)
    raise SettingsError(
        f"proposer must be a cgics_graph.mllm.Proposer or a LangChain chat model, not {type(given).__name__}."
    )


def ask_about(proposer: Proposer, question: str, pictures: Sequence[Pixels]) -> Reply:
    """`proposer.ask`, with its arguments checked, and a clear error from a proposer that has no such method."""
    check_question(question, pictures)
    if not hasattr(proposer, "ask"):
        return Proposer.ask(proposer, question, pictures)
    return proposer.ask(question, pictures)
