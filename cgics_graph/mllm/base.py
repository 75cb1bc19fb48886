"""What the graph needs from an MLLM."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from cgics_graph.errors import InputError, SetupError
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

    def ask(self, question: str, pictures: Sequence[Pixels]) -> Reply:
        """The model's answer, in the reply's `text`, to any question about pictures. Only users' nodes need it.

        Args:
            question: The whole prompt. It goes after the pictures.
            pictures: RGB arrays of uint8, each height x width x 3.
        """
        raise SetupError(
            f"The proposer {self.__class__.__name__} cannot answer a question about pictures. "
            "Give it a method `ask(self, question, pictures)` that returns a `Reply` with the answer in `text`."
        )

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        """The pictures that the model is shown."""
        return two_views(example, settings)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(backend=type(self).__name__)


def check_question(question: str, pictures: Sequence[Pixels]) -> None:
    if not isinstance(question, str) or not question.strip():
        raise InputError("The question for the MLLM must be text, and come before the pictures.")
    if not isinstance(pictures, list | tuple):
        raise InputError(f"The pictures for the MLLM must be in a list, not {type(pictures).__name__}.")
    for picture in pictures:
        if not isinstance(picture, np.ndarray):
            found = type(picture).__name__
        elif picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
            found = f"{picture.dtype} of shape {picture.shape}"
        else:
            continue
        raise InputError(f"A picture for the MLLM must be an array of uint8, height x width x 3; got {found}.")
