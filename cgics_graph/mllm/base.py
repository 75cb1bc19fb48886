"""What the graph needs from an MLLM."""

from abc import abstractmethod
from typing import Protocol

from cgics_graph.io.references import Example
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.views import two_views
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings import SearchSettings


class Proposer(Protocol):
    """Subclass this and write `propose`. It may be called from several threads."""

    @abstractmethod
    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        """Names for the example's target. Raise `EndpointUnavailableError` for a passing fault."""

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        """The pictures that the model is shown."""
        return two_views(example, settings)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(backend=type(self).__name__)
