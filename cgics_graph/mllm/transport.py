"""One chat request over HTTP: bounded in time and size, carrying no credential but its own."""

import logging
import os
import time
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import httpx2
import openai

from cgics_graph.mllm.chat import Completion
from cgics_graph.mllm.responses import NO_ANSWER, Failure, brief, read_response
from cgics_graph.models import registry
from cgics_graph.settings import MllmSettings
from cgics_graph.settings.secrets import Secrets

MAX_REPLY_BYTES = 4 * 2**20
# The openai client adds headers from OPENAI_* variables that were meant for another server.
_OUR_HEADERS = {"host", "content-length"}
# These log a request's URL, and at level DEBUG its body or the response's headers.
_LIBRARY_LOGGERS = ("httpx2", "httpcore2.http11", "openai._base_client")
_being_sent: ContextVar[Secrets | None] = ContextVar("being_sent", default=None)


def post(settings: MllmSettings, body: dict[str, Any]) -> Completion | Failure:
    """Send `body` once. The timeout goes with the request, so that one client serves every timeout."""
    client = registry.clients.get((settings.base_url, settings.api_key), lambda: _connect(settings))
    secrets = settings.secrets()
    token = _being_sent.set(secrets)
    try:
        response = client.post(
            "/chat/completions", body=body, cast_to=httpx2.Response, options={"timeout": settings.timeout}
        )
    except openai.APIStatusError as error:
        response = error.response
    except openai.APITimeoutError:
        return Failure(NO_ANSWER, f"no complete reply within {settings.timeout:g} s")
    except openai.APIConnectionError as error:
        return Failure(NO_ANSWER, f"cannot connect ({error.__cause__})")
    finally:
        _being_sent.reset(token)
    return read_response(response.status_code, response.headers, response.text, secrets)


def _without_secrets(record: logging.LogRecord) -> bool:
    """A log filter. It leaves alone the records of a host's own requests."""
    if secrets := _being_sent.get():
        record.msg = brief(record.getMessage(), secrets)
        record.args = ()
        record.exc_info = None  # its message quotes the URL
    return True


def _connect(settings: MllmSettings) -> openai.OpenAI:
    for name in _LIBRARY_LOGGERS:
        logging.getLogger(name).addFilter(_without_secrets)  # adding it again changes nothing
    hooks: dict[str, Any] = {"request": [partial(_prepare, settings)], "response": [_bound]}
    http = openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False)
    client = openai.OpenAI(base_url=settings.base_url, api_key="unused", max_retries=0, http_client=http)
    # The sockets close once the registry has dropped the client and its last request has ended.
    weakref.finalize(client, _close, http, os.getpid())
    return client


def _close(http: httpx2.Client, owner: int) -> None:
    if os.getpid() == owner:  # in a forked child, the pool's lock may be held by a thread that is not there
        http.close()


def _prepare(settings: MllmSettings, request: httpx2.Request) -> None:
    for name in set(request.headers) - _OUR_HEADERS:
        del request.headers[name]
    request.headers.update({"content-type": "application/json", "user-agent": "cgics-graph"})
    if settings.api_key:
        request.headers["authorization"] = f"Bearer {settings.api_key.get_secret_value()}"
    request.extensions["deadline"] = time.monotonic() + request.extensions["timeout"]["read"]


def _bound(response: httpx2.Response) -> None:
    response.stream = _Bounded(response.stream, response.request.extensions["deadline"])


class _Bounded(httpx2.SyncByteStream):
    """HTTP timeouts apply to each read, so alone they never end a reply that trickles for ever."""

    def __init__(self, stream: Any, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES or time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply did not end")
            yield chunk

    def close(self) -> None:
        self._stream.close()
