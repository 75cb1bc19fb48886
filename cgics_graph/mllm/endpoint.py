"""Concepts from any OpenAI-compatible endpoint."""

import json
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt, wait_exponential

from cgics_graph.errors import EndpointAuthError, EndpointError, EndpointModelError, EndpointUnavailableError
from cgics_graph.mllm.chat import ChatProposer, Completion, Content
from cgics_graph.mllm.dialect import Cause, Dialect, cause_of
from cgics_graph.mllm.responses import Failure, brief
from cgics_graph.mllm.transport import post
from cgics_graph.models import registry
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings.secrets import shown_url

MAX_WAIT = 90  # enough for a limit by the minute; a longer wait means a spent quota, which is reported at once
ANY_LENGTH = 10  # the most words that a concept can be set to have
_back_off = wait_exponential(multiplier=0.5, max=30)


@dataclass
class _Server:
    """What all calls on one endpoint's model share."""

    dialect: Dialect
    slots: threading.Semaphore
    single_file: threading.Lock = field(default_factory=threading.Lock)


class EndpointProposer(ChatProposer):
    @property
    def info(self) -> ModelInfo:
        return ModelInfo(backend="endpoint", models={str(self.settings.model): None})

    def complete(self, content: Content, wants_concepts: bool) -> Completion:
        """Ask until the server takes the request's fields and the model has room to answer."""
        server = self._server()
        dialect = server.dialect
        body = {"model": self.settings.model, "messages": [{"role": "user", "content": content}]}
        completions = []
        while True:
            outcome = self._send(server, body | dialect.fields(wants_concepts) | self.settings.extra_body)
            if isinstance(outcome, Failure):
                dialect = self._after_failure(outcome, dialect, wants_concepts)
                continue
            completions.append(outcome)
            usable = not outcome.cut_off or (wants_concepts and outcome.concepts(ANY_LENGTH))
            if usable:
                server.dialect = dialect
                return _with_all_tokens(completions)
            roomier = dialect.with_more_room()
            if roomier is None:
                return _with_all_tokens(completions)
            dialect = roomier

    def _server(self) -> _Server:
        mllm = self.settings
        request_fields = (mllm.max_tokens, mllm.temperature, json.dumps(mllm.extra_body))
        return registry.endpoints.get(
            (mllm.base_url, mllm.model, mllm.concurrency, *request_fields),
            lambda: _Server(Dialect(mllm.max_tokens, mllm.temperature), threading.Semaphore(mllm.concurrency)),
        )

    def _send(self, server: _Server, body: dict[str, Any]) -> Completion | Failure:
        """Send `body`, and again after each passing fault."""
        retrying = Retrying(
            retry=retry_if_result(_worth_waiting_for),
            stop=stop_after_attempt(1 + self.settings.retries),
            wait=_seconds_to_wait,
            retry_error_callback=_last_outcome,
        )

        def attempt() -> Completion | Failure:
            # A server that failed may be one that takes a request at a time.
            failed_before = retrying.statistics["attempt_number"] > 1
            with server.single_file if failed_before else nullcontext():
                return post(self.settings, body)

        with server.slots:
            return retrying(attempt)

    def _after_failure(self, failure: Failure, dialect: Dialect, wants_concepts: bool) -> Dialect:
        """The dialect to try next. Raises if no change to the request can help."""
        cause = cause_of(failure)
        if cause is Cause.CAP_SPENT and (roomier := dialect.with_more_room()):
            return roomier
        if cause is Cause.FIELD and (simpler := dialect.after_refusal(failure.message, wants_concepts)):
            return simpler
        raise self._error(cause, failure)

    def _error(self, cause: Cause, failure: Failure) -> EndpointError:
        mllm = self.settings
        endpoint = f"The endpoint {shown_url(str(mllm.base_url))}"
        status = f"HTTP {failure.status}, " if failure.status else ""
        details = f"{status}{brief(failure.message, mllm.secrets())}"
        if cause is Cause.KEY:
            fault = "refused the key" if mllm.api_key else "needs a key"
            return EndpointAuthError(f"{endpoint} {fault} (set mllm.api_key): {details}")
        if cause is Cause.MODEL:
            advice = "check mllm.model, and any /v1 in mllm.base_url"
            return EndpointModelError(f"{endpoint} has no model {mllm.model!r} ({advice}): {details}")
        wait = f", and asks for a wait of {failure.retry_after:.0f} s" if failure.retry_after else ""
        return EndpointUnavailableError(f"{endpoint} gave no answer{wait}: {details}")


def _worth_waiting_for(outcome: Completion | Failure) -> bool:
    if not isinstance(outcome, Failure):
        return False
    return cause_of(outcome) is Cause.PASSING and (outcome.retry_after or 0) <= MAX_WAIT


def _last_outcome(state: RetryCallState) -> Failure:
    assert state.outcome is not None
    return state.outcome.result()


def _seconds_to_wait(state: RetryCallState) -> float:
    asked_for = _last_outcome(state).retry_after
    return _back_off(state) if asked_for is None else asked_for


def _with_all_tokens(completions: list[Completion]) -> Completion:
    """The last completion, with the tokens that all of them cost."""
    read = [c.input_tokens for c in completions if c.input_tokens is not None]
    written = [c.output_tokens for c in completions if c.output_tokens is not None]
    return replace(
        completions[-1], input_tokens=sum(read) if read else None, output_tokens=sum(written) if written else None
    )
