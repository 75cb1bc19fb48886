"""Settings, layered: defaults, a TOML file, `CGICS_*` variables, then what the caller passes."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import (
    BaseModel,
    ValidationError,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from cgics_graph.errors import SettingsError, problems, unknown
from cgics_graph.settings.sections import (
    MllmSettings,
    PhotoSettings,
    SearchSettings,
    Section,
    SegmenterSettings,
    TraceSettings,
)


class Settings(BaseSettings):
    """Keyword arguments win over `CGICS_*` variables, which win over the TOML file."""

    model_config = SettingsConfigDict(
        env_prefix="CGICS_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    mllm: MllmSettings = MllmSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    search: SearchSettings = SearchSettings()
    photos: PhotoSettings = PhotoSettings()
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
