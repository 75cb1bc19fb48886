"""Our prompts and parsing, for any model that takes a chat message with pictures."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cgics_graph.cache import ByteCache
from cgics_graph.io.drawing import data_url
from cgics_graph.io.references import Example
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.base import Proposer, check_question
from cgics_graph.mllm.parsing import parse_concepts, without_thinking
from cgics_graph.mllm.views import sized, two_views
from cgics_graph.models import registry
from cgics_graph.prompts import Prompts
from cgics_graph.settings import MllmSettings, SearchSettings

Content = list[dict[str, Any]]
"""The parts of one user message, in OpenAI's form, which LangChain's models take too."""
MAX_STORED_CHARS = 20_000
PICTURES_MB = 16


@dataclass(frozen=True)
class Completion:
    """What a model wrote, with no secret in it."""

    text: str
    cut_off: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    served_by: str | None = None

    def concepts(self, max_words: int) -> list[str]:
        # Cut-off prose is thinking, or ends in half a word. Cut-off JSON still holds its finished phrases.
        if self.cut_off and "[" not in self.text:
            return []
        return parse_concepts(self.text, max_words)


class ChatProposer(Proposer):
    def __init__(self, settings: MllmSettings) -> None:
        self.settings = settings
        self._prompts = Prompts(settings.prompts)

    @abstractmethod
    def complete(self, content: Content, wants_concepts: bool) -> Completion:
        """The model's answer to one message. `wants_concepts` says that the message asks for our JSON."""

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        return two_views(example, settings, self.settings.image_size)

    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        fixed = self._prompts.render(settings.mode, ask, settings)
        varying = self._prompts.render(ask.kind, ask, settings)
        # What varies comes last, so that a server's prefix cache covers the instructions and the pictures.
        content = [_text(fixed), *map(_picture, self._encoded_views(example, settings)), _text(varying)]
        completion = self.complete(content, wants_concepts=True)
        reply = _reply(f"{fixed}\n\n{varying}", completion.text, completion)
        reply.concepts = completion.concepts(settings.max_words)
        return reply

    def ask(self, question: str, pictures: Sequence[Pixels]) -> Reply:
        check_question(question, pictures)
        urls = [data_url(sized(picture, self.settings.image_size)) for picture in pictures]
        completion = self.complete([*map(_picture, urls), _text(question)], wants_concepts=False)
        return _reply(question, without_thinking(completion.text), completion)

    def _encoded_views(self, example: Example, settings: SearchSettings) -> list[str]:
        encoded = registry.notes.get("pictures for MLLMs", lambda: ByteCache(PICTURES_MB))
        key = (type(self), example.key, settings, self.settings.image_size)
        return encoded.get_or_make(key, lambda: [data_url(view) for view in self.views(example, settings)])


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8, and so a trace, cannot hold."""
    return text.encode(errors="replace").decode()


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _picture(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def _reply(prompt: str, text: str, completion: Completion) -> Reply:
    return Reply(
        prompt=prompt,
        text=text[-MAX_STORED_CHARS:],
        input_tokens=completion.input_tokens,
        output_tokens=completion.output_tokens,
        served_by=completion.served_by,
    )
