"""Reading a chat endpoint's HTTP response. Servers leave out fields that OpenAI's types require, so this is lenient."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cgics_graph.mllm.chat import Completion, storable
from cgics_graph.settings.secrets import Secrets

NO_ANSWER = 0  # the status of a request that got no HTTP answer
BAD_GATEWAY = 502
MAX_READ_CHARS = 4000
MAX_SHOWN_CHARS = 400
GEMINI_ROUNDING = 1  # it rounds its wait down to whole seconds
_SECONDS = re.compile(r"\d+(?:\.\d+)?")
_ECHOED_PICTURE = re.compile(r"base64,[A-Za-z0-9+/=]+")
_URL_PASSWORD = re.compile(r"(?<=://)\S+@")


@dataclass(frozen=True)
class Failure:
    """A request that brought no completion."""

    status: int
    message: str = field(repr=False)
    """In the server's own words, which may echo a secret. Show it only through `brief`."""
    retry_after: float | None = None


def brief(message: str, secrets: Secrets) -> str:
    """The start of a server's message, without the secrets and pictures that it echoes."""
    message = _ECHOED_PICTURE.sub("base64,...", message)[:MAX_READ_CHARS]
    message = _URL_PASSWORD.sub("", secrets.out_of_error(message))
    return storable(message[:MAX_SHOWN_CHARS])


def read_response(status: int, headers: Mapping[str, str], text: str, secrets: Secrets) -> Completion | Failure:
    body = _json_object(text)
    choice = _first_object(body.get("choices"))
    error = body.get("error") or choice.get("error")
    succeeded = 200 <= status < 300
    if succeeded and not error and isinstance(choice.get("message"), dict):
        return _completion(body, choice, secrets)

    if not isinstance(error, dict):
        error = {"message": error or body.get("message") or text}
    if succeeded:  # OpenRouter puts errors inside a 200, and a proxy may put a page of its own there
        code = str(error.get("code"))
        status = int(code) if code.isdecimal() else BAD_GATEWAY
    details = [str(error[part]) for part in ("message", "param", "metadata") if error.get(part)]
    return Failure(status, " ".join(details), _wait_asked_for(headers, error))


def _json_object(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else _first_object(body)  # Gemini wraps an error in a list


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _first_object(items: Any) -> dict[str, Any]:
    return next(iter(_objects(items)), {})


def _completion(body: dict[str, Any], choice: dict[str, Any], secrets: Secrets) -> Completion:
    cut_off = choice.get("finish_reason") == "length"
    served_by = body.get("model")
    return Completion(
        text=storable(secrets.out_of_answer(_written(choice["message"], cut_off))),
        cut_off=cut_off,
        input_tokens=_tokens(body, "prompt_tokens"),
        output_tokens=_tokens(body, "completion_tokens"),
        served_by=storable(secrets.out_of_answer(str(served_by))) if served_by else None,
    )


def _written(message: dict[str, Any], cut_off: bool) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text") or "") for part in _objects(content))
    if content:
        return str(content)
    thinking = str(message.get("reasoning_content") or message.get("reasoning") or "")
    filed_under_thinking = not cut_off and '"concepts"' in thinking
    return thinking if filed_under_thinking else ""


def _tokens(body: dict[str, Any], name: str) -> int | None:
    usage = body.get("usage")
    count = usage.get(name) if isinstance(usage, dict) else None
    return count if isinstance(count, int) else None


def _wait_asked_for(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    if seconds := _SECONDS.fullmatch(headers.get("retry-after", "")):
        return float(seconds[0])
    for detail in _objects(error.get("details")):  # Gemini sends no header, but "retryDelay": "37s"
        if seconds := _SECONDS.match(str(detail.get("retryDelay"))):
            return float(seconds[0]) + GEMINI_ROUNDING
    return None
