"""Every setting, with its default and its range."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    SecretStr,
    field_serializer,
    field_validator,
    model_validator,
)

from cgics_graph.errors import unknown
from cgics_graph.settings.secrets import Secrets, shown_url, tokens_in

Unit = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                raise ValueError(unknown("setting", name, cls.model_fields))
        return values


class MllmSettings(Section):
    base_url: str | None = None
    model: str | None = None
    api_key: SecretStr | None = Field(default=None, exclude=True)
    timeout: float = Field(default=120, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    concurrency: int = Field(default=8, ge=1, le=32)
    max_tokens: int = Field(default=512, ge=16)
    temperature: float | None = Field(default=0, ge=0, le=2)
    image_size: int = Field(default=768, ge=64, le=2048)
    extra_body: dict[str, Any] = Field(default={}, exclude=True, repr=False)  # it may hold credentials
    prompts: Path | None = None

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if not url:
            return None
        # This comes before parsing, which takes a password with a "/" in it for a port and a path.
        if any(mark in url for mark in "@?#"):
            raise ValueError("the URL is written to traces, so it takes no password or query; use api_key")
        if not _is_http(url.strip()):
            raise ValueError("expected a URL such as http://localhost:8000/v1")
        return urlsplit(url.strip()).geturl().rstrip("/").removesuffix("/chat/completions")

    @field_serializer("base_url", when_used="json-unless-none")
    def _shown(self, url: str) -> str:
        return shown_url(url)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, shown_url(value) if name == "base_url" and value else value

    @field_validator("extra_body")
    @classmethod
    def _fits_a_request(cls, fields: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(fields, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("expected only what JSON can hold: text, numbers, booleans, lists and tables") from None
        return fields

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("the key holds a character that cannot be sent in a header")
        return SecretStr(text) if text else None

    @model_validator(mode="after")
    def _model_named(self) -> Self:
        if self.base_url and not self.model:
            raise ValueError("base_url is set, so model must name the endpoint's model")
        return self

    def secrets(self) -> Secrets:
        """All that the endpoint is sent in confidence, and might echo."""
        key = self.api_key.get_secret_value() if self.api_key else None
        return Secrets({"key": key, "token": tokens_in(self.base_url or ""), "fields": self.extra_body})


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # its message quotes the URL
        return False


class SegmenterSettings(Section):
    backend: Literal["auto", "sam3", "sam3-meta", "lite"] = "auto"
    weights: str = "facebook/sam3"
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    cache_mb: int | None = Field(default=None, ge=0)
    compile: bool = False

    @field_validator("weights", mode="before")
    @classmethod
    def _path_as_text(cls, weights: Any) -> Any:
        return os.fspath(weights) if isinstance(weights, os.PathLike) else weights


class SearchSettings(Section):
    mode: Literal["object", "part"] = "object"
    candidates: int = Field(default=5, ge=1, le=20)
    max_words: int = Field(default=3, ge=1, le=10)
    rounds: int = Field(default=4, ge=1, le=5)  # the tree's depth: the first level, and the paper's K = 3 refinements
    full_last_round: bool = False
    restarts: int = Field(default=3, ge=0, le=10)
    stop_threshold: Unit = 0.8
    prune_threshold: Unit = 0.5
    min_score: Unit = 1e-6
    tint_alpha: Unit = 0.3
    crop_scale: float = Field(default=1.3, ge=1, le=10)
    fallback_text: str = Field(default="visual", min_length=1)
    canvas: Literal["horizontal", "vertical"] = "horizontal"
    instance_threshold: Unit = 0.5
    component_size: int = Field(default=512, ge=32, le=2048)
    merge_distance: int = Field(default=10, ge=0, le=100)
    min_component_area: int = Field(default=25, ge=0)
    # Ablations.
    scoring: Literal["rf*qm", "rf", "qm", "none"] = "rf*qm"
    use_concepts: bool = True
    use_exemplars: bool = True
    # Additions to the published method.
    absence: bool = True
    absent_threshold: Unit = 0.1
    presence_threshold: float = Field(default=0.5, gt=0, le=1)
    use_vocabulary: bool = True
    outline_boxes: bool = True
    tiles: bool = True
    drop_specks: bool = True
    lazy: bool = True
    review: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.prune_threshold > self.stop_threshold:
            raise ValueError("prune_threshold must not exceed stop_threshold")
        if not (self.use_concepts or self.use_exemplars):
            raise ValueError("use_concepts and use_exemplars cannot both be off")
        return self


class PhotoSettings(Section):
    bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None


class TraceSettings(Section):
    thumbnails: bool = False
