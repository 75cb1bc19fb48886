"""One chat request over HTTP: bounded in time and size, carrying no credential but its own."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
import openai

from cgics_graph.settings import MllmSettings

MAX_REPLY_BYTES = 4 * 2**20
# The openai client adds headers from OPENAI_* variables that were meant for another server.
_OUR_HEADERS = {"host", "content-length"}


@dataclass
class Failure(Exception):
    """A request that brought no completion. A status of 0 means that there was no HTTP answer."""

    status: int
    message: str
    retry_after: float | None = None


class _Bounded(httpx2.SyncByteStream):
    """HTTP timeouts apply to each read, so alone they never end a reply that trickles for ever."""

    def __init__(self, stream: Any, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES or time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("the reply did not end")
            yield chunk

    def close(self) -> None:
        self._stream.close()


class Transport:
    def __init__(self, settings: MllmSettings) -> None:
        self._timeout = settings.timeout
        self._key = settings.api_key.get_secret_value() if settings.api_key else ""
        hooks: dict[str, Any] = {"request": [self._set_headers], "response": [self._bound]}
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key="unused",
            timeout=settings.timeout,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )

    def _set_headers(self, request: httpx2.Request) -> None:
        for name in set(request.headers) - _OUR_HEADERS:
            del request.headers[name]
        request.headers.update({"content-type": "application/json", "user-agent": "cgics-graph"})
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"
        request.extensions["deadline"] = time.monotonic() + self._timeout

    @staticmethod
    def _bound(response: httpx2.Response) -> None:
        response.stream = _Bounded(response.stream, response.request.extensions["deadline"])

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        """The completion as plain JSON, since servers leave out fields that the client's types require."""
        try:
            response = self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APITimeoutError:
            raise Failure(0, f"no complete reply within {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            raise Failure(0, f"cannot connect ({error.__cause__})") from None
        text = self._without_key(response.text)
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = None
        data = data[0] if isinstance(data, list) and data else data  # Gemini
        data = data if isinstance(data, dict) else {}
        choices = data.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
        fault = data.get("error") or choice.get("error")
        if response.is_success and isinstance(choice.get("message"), dict) and not fault:
            return data
        fault = fault if isinstance(fault, dict) else {"message": fault or data.get("message") or text}
        status, wait = response.status_code, response.headers.get("retry-after", "")
        if response.is_success:  # OpenRouter puts errors inside a 200
            status = int(fault["code"]) if str(fault.get("code")).isdigit() else 502
        message = " ".join(str(fault[part]) for part in ("message", "param", "metadata") if fault.get(part))
        raise Failure(status, message[:400], float(wait) if wait.replace(".", "", 1).isdigit() else None)

    def _without_key(self, text: str) -> str:
        """Servers echo keys in errors. A placeholder such as "x" or "EMPTY" is no secret, and may be a word."""
        if len(self._key) < 6:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", "\\/"), "[key]")
