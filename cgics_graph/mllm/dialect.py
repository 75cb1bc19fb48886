"""How servers differ: what their refusals mean, and which request fields each accepts."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from cgics_graph.mllm.responses import NO_ANSWER, Failure

MAX_CAP = 16_384
CAP_GROWTH = 4
_SCHEMA = {
    "type": "object",
    "properties": {"concepts": {"type": "array", "items": {"type": "string"}}},
    "required": ["concepts"],
    "additionalProperties": False,
}
_FORMATS = [
    {"type": "json_schema", "json_schema": {"name": "concepts", "strict": True, "schema": _SCHEMA}},
    {"type": "json_object"},
    None,
]


class Cause(Enum):
    KEY = auto()
    MODEL = auto()
    CAP_SPENT = auto()
    FIELD = auto()
    PASSING = auto()
    OTHER = auto()


_SERVER_ERRORS = range(500, 600)
# A failure's cause is the first row that has its status, and whose words are in its message.
_CAUSES = [
    ((401, 403), "", Cause.KEY),
    ((400,), r"api[ _]key", Cause.KEY),  # Gemini
    ((404,), "", Cause.MODEL),
    ((400,), r"model.{0,120}(not found|not exist)|(unknown|invalid|not a valid|no such) model", Cause.MODEL),
    ((400,), r"pinned to", Cause.MODEL),  # `transformers serve`
    ((400,), r"output limit was reached|could not finish the message", Cause.CAP_SPENT),  # OpenAI's reasoning models
    ((400, 422, 501), "", Cause.FIELD),
    (range(400, 600), r"response_format", Cause.FIELD),
    ((NO_ANSWER, 408, 409, 429, *_SERVER_ERRORS), "", Cause.PASSING),
]


def cause_of(failure: Failure) -> Cause:
    for statuses, words, cause in _CAUSES:
        if failure.status in statuses and re.search(words, failure.message, re.IGNORECASE):
            return cause
    return Cause.OTHER


@dataclass(frozen=True)
class Dialect:
    """`n` and `seed` are never sent: some servers refuse them, and at temperature 0 they add nothing."""

    cap: int
    temperature: float | None
    cap_field: str = "max_tokens"
    format_step: int = 0

    def fields(self, wants_concepts: bool) -> dict[str, Any]:
        fields = {
            self.cap_field: self.cap,
            "temperature": self.temperature,
            "response_format": _FORMATS[self.format_step] if wants_concepts else None,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def after_refusal(self, message: str, wants_concepts: bool) -> "Dialect | None":
        """The next thing to try when a field was refused, or None when nothing is left."""
        if self.cap_field == "max_tokens" and any(name in message for name in ("max_tokens", "max_completion")):
            return replace(self, cap_field="max_completion_tokens")
        if self.temperature is not None and "temperature" in message:
            return replace(self, temperature=None)
        if wants_concepts and self.format_step + 1 < len(_FORMATS):
            return replace(self, format_step=self.format_step + 1)
        return None

    def with_more_room(self) -> "Dialect | None":
        """For a model that spent the whole cap on thinking."""
        return replace(self, cap=min(CAP_GROWTH * self.cap, MAX_CAP)) if self.cap < MAX_CAP else None
