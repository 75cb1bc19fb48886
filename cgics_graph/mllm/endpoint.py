"""Concepts from any OpenAI-compatible endpoint."""

import re
import threading
import time
from contextlib import nullcontext
from typing import Any

from cgics_graph.cache import ByteCache
from cgics_graph.errors import EndpointAuthError, EndpointModelError, EndpointUnavailableError
from cgics_graph.io.drawing import data_url
from cgics_graph.io.references import Example
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.base import Proposer
from cgics_graph.mllm.dialect import Dialect
from cgics_graph.mllm.parsing import parse_concepts
from cgics_graph.mllm.transport import Failure, Transport
from cgics_graph.mllm.views import two_views
from cgics_graph.models.info import ModelInfo
from cgics_graph.prompts import Prompts
from cgics_graph.settings import MllmSettings, SearchSettings

MAX_WAIT = 30
# Gemini and OpenRouter report these two as plain 400s.
_BAD_KEY = re.compile(r"api[ _]key", re.IGNORECASE)
_BAD_MODEL = re.compile(
    r"model.{0,120}(not found|not exist)|(unknown|invalid|not a valid|no such) model|pinned to", re.IGNORECASE
)


class EndpointProposer(Proposer):
    def __init__(self, settings: MllmSettings) -> None:
        self._settings = settings
        self._prompts = Prompts(settings.prompts)
        self._transport = Transport(settings)
        self._dialect = Dialect.first_guess(settings)
        self._images = ByteCache(16)
        self._slots = threading.Semaphore(settings.concurrency)
        self._single_file = threading.Lock()

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(backend="endpoint", models={str(self._settings.model): None})

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        return two_views(example, settings, self._settings.image_size)

    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        images = self._images.get_or_make(
            (example.key, settings), lambda: [data_url(view) for view in self.views(example, settings)]
        )
        fixed, varying = (self._prompts.render(name, ask, settings) for name in (settings.mode, ask.kind))
        # What varies comes last, so that a server's prefix cache covers the instructions and the images.
        content = [
            {"type": "text", "text": fixed},
            *({"type": "image_url", "image_url": {"url": url}} for url in images),
            {"type": "text", "text": varying},
        ]
        body = {"model": self._settings.model, "messages": [{"role": "user", "content": content}]}
        reply, dialect = Reply(prompt=f"{fixed}\n\n{varying}"), self._dialect
        while True:
            with self._slots:
                completion, dialect = self._send(body, dialect)
            cut_off = _read_into(reply, completion, settings.max_words)
            if cut_off and not reply.concepts and (roomier := dialect.with_more_room()):
                dialect = roomier
                continue
            if reply.concepts or not cut_off:
                self._dialect = dialect
            return reply

    def _send(self, body: dict[str, Any], dialect: Dialect) -> tuple[dict[str, Any], Dialect]:
        retries = 0
        while True:
            try:
                # A server that failed may be one that takes a request at a time.
                with self._single_file if retries else nullcontext():
                    return self._transport.complete(body | dialect.fields() | self._settings.extra_body), dialect
            except Failure as caught:
                failure = caught
            self._raise_if_misconfigured(failure)
            refused = failure.status in (400, 422, 501) or "response_format" in failure.message
            if refused and (simpler := dialect.after_refusal(failure.message)):
                dialect = simpler
                continue
            passing = failure.status in (0, 408, 409, 429) or failure.status >= 500
            if not passing or retries == self._settings.retries:
                raise EndpointUnavailableError(self._explain("gave no answer", failure))
            time.sleep(min(MAX_WAIT, 0.5 * 2**retries if failure.retry_after is None else failure.retry_after))
            retries += 1

    def _raise_if_misconfigured(self, failure: Failure) -> None:
        if failure.status in (401, 403) or (failure.status == 400 and _BAD_KEY.search(failure.message)):
            what = "refused the key" if self._settings.api_key else "needs a key"
            raise EndpointAuthError(self._explain(f"{what} (set mllm.api_key)", failure))
        if failure.status == 404 or (failure.status == 400 and _BAD_MODEL.search(failure.message)):
            what = f"has no model {self._settings.model!r} (check mllm.model, and any /v1 in mllm.base_url)"
            raise EndpointModelError(self._explain(what, failure))

    def _explain(self, what: str, failure: Failure) -> str:
        status = f"HTTP {failure.status}, " if failure.status else ""
        return f"The endpoint {self._settings.base_url} {what}: {status}{failure.message}"


def _read_into(reply: Reply, completion: dict[str, Any], max_words: int) -> bool:
    """Fill `reply`, adding up tokens over attempts. Returns whether the text was cut off."""
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    message, cut_off = choice["message"], choice.get("finish_reason") == "length"
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part.get("text") or "" for part in text if isinstance(part, dict))
    thinking = str(message.get("reasoning_content") or message.get("reasoning") or "")
    if not text and not cut_off and '"concepts"' in thinking:  # the server filed the answer under thinking
        text = thinking
    reply.text = str(text).encode(errors="replace").decode()[-20_000:]
    # Cut-off prose is thinking, or ends in half a word; cut-off JSON still holds its finished phrases.
    whole = str(text) if not cut_off or "[" in reply.text else ""
    reply.concepts = parse_concepts(whole.encode(errors="replace").decode(), max_words)
    reply.served_by = str(completion["model"]) if completion.get("model") else None
    for ours, theirs in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")):
        if isinstance(usage.get(theirs), int):
            setattr(reply, ours, (getattr(reply, ours) or 0) + usage[theirs])
    return cut_off
