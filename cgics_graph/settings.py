"""Settings, layered: defaults, a TOML file, `CGICS_*` variables, then what the caller passes."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from cgics_graph.errors import SettingsError, problems, unknown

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
    extra_body: dict[str, Any] = {}
    prompts: Path | None = None

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if not url:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected a URL such as http://localhost:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("the URL is written to traces, so it takes no password or query; use api_key")
        return parts.geturl().rstrip("/").removesuffix("/chat/completions")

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
    rounds: int = Field(default=3, ge=1, le=5)
    restarts: int = Field(default=3, ge=0, le=10)
    stop_threshold: Unit = 0.8
    prune_threshold: Unit = 0.5
    min_score: Unit = 1e-4
    tint_alpha: Unit = 0.3
    crop_scale: float = Field(default=1.3, ge=1, le=10)
    fallback_text: str = Field(default="visual", min_length=1)
    canvas: Literal["horizontal", "vertical"] = "horizontal"
    instance_threshold: Unit = 0.5
    component_size: int = Field(default=512, ge=32, le=2048)
    merge_distance: int = Field(default=5, ge=0, le=100)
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
    lazy: bool = True
    review: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.prune_threshold > self.stop_threshold:
            raise ValueError("prune_threshold must not exceed stop_threshold")
        if not (self.use_concepts or self.use_exemplars):
            raise ValueError("use_concepts and use_exemplars cannot both be off")
        return self


class TraceSettings(Section):
    thumbnails: bool = False


class Settings(BaseSettings):
    """Keyword arguments win over `CGICS_*` variables, which win over the TOML file."""

    model_config = SettingsConfigDict(
        env_prefix="CGICS_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    mllm: MllmSettings = MllmSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    search: SearchSettings = SearchSettings()
    trace: TraceSettings = TraceSettings()

    def __init__(self, _file: str | Path | None = None, **sections: Any) -> None:
        self._fill(_read_toml(_file), _read_environment(), sections)

    def merged(self, overrides: "Mapping[str, Any] | Settings | None") -> "Settings":
        """These settings with `overrides` on top. A `Settings` is complete, so it replaces them."""
        if isinstance(overrides, Settings):
            return overrides
        if not overrides:
            return self
        merged = Settings.__new__(Settings)
        merged._fill(dict(self), overrides)
        return merged

    def _fill(self, *layers: Mapping[str, Any]) -> None:
        values: dict[str, dict[str, Any]] = {name: {} for name in Settings.model_fields}
        for layer in layers:
            for name, section in layer.items():
                if name not in values:
                    raise SettingsError(unknown("settings section", name, values))
                if isinstance(section, Section):
                    section = {field: getattr(section, field) for field in section.model_fields_set}
                if not isinstance(section, Mapping):
                    raise SettingsError(f"{name} must be a table of settings, not {type(section).__name__}.")
                if _leaves_endpoint(values[name], section):
                    values[name].pop("api_key", None)
                values[name].update(section)
        try:
            BaseModel.__init__(self, **values)
        except ValidationError as error:
            raise SettingsError(f"Bad setting. {problems(error)}") from None


def _leaves_endpoint(below: Mapping[str, Any], above: Mapping[str, Any]) -> bool:
    """Whether `above` names another endpoint than the one that `below`'s key belongs to."""
    old = below.get("base_url")
    return bool(old) and str(above.get("base_url", old)).rstrip("/") != str(old).rstrip("/")


def _read_toml(file: str | Path | None) -> dict[str, Any]:
    named = file or os.environ.get("CGICS_CONFIG")
    path = Path(named or "cgics.toml")
    if not named and not path.exists():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"Cannot read the settings file {path}: {error}") from error


def _read_environment() -> dict[str, Any]:
    names = [name.upper() for name in os.environ if name.upper().startswith("CGICS_")]
    if not names:
        return {}
    known = [
        f"CGICS_{section}__{field}".upper()
        for section, info in Settings.model_fields.items()
        for field in type(info.default).model_fields
    ]
    for name in set(names).difference(known):
        if close := get_close_matches(name, known, n=1, cutoff=0.8):
            raise SettingsError(f"Unknown variable {name}. Did you mean {close[0]}?")
    try:
        return EnvSettingsSource(Settings)()
    except ValueError as error:
        raise SettingsError(f"Cannot read the CGICS_* variables: {error}") from None
