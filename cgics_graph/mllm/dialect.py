"""Which request fields a server accepts, learnt from its refusals."""

from dataclasses import dataclass, replace
from typing import Any

from cgics_graph.settings import MllmSettings

MAX_CAP = 16_384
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


@dataclass(frozen=True)
class Dialect:
    """`n` and `seed` are never sent: some servers refuse them, and at temperature 0 they add nothing."""

    cap: int
    temperature: float | None
    cap_field: str = "max_tokens"
    format_step: int = 0

    @classmethod
    def first_guess(cls, settings: MllmSettings) -> "Dialect":
        return cls(settings.max_tokens, settings.temperature)

    def fields(self) -> dict[str, Any]:
        fields = {
            self.cap_field: self.cap,
            "temperature": self.temperature,
            "response_format": _FORMATS[self.format_step],
        }
        return {name: value for name, value in fields.items() if value is not None}

    def after_refusal(self, message: str) -> "Dialect | None":
        """The next thing to try after a 400, or None when nothing is left."""
        if self.cap_field == "max_tokens" and any(name in message for name in ("max_tokens", "max_completion")):
            return replace(self, cap_field="max_completion_tokens")
        if self.temperature is not None and "temperature" in message:
            return replace(self, temperature=None)
        if self.format_step + 1 < len(_FORMATS):
            return replace(self, format_step=self.format_step + 1)
        return None

    def with_more_room(self) -> "Dialect | None":
        """For a model that spent the whole cap on thinking."""
        return replace(self, cap=min(4 * self.cap, MAX_CAP)) if self.cap < MAX_CAP else None
