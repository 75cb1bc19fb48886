"""Settings, layered: defaults, a TOML file, `CGICS_*` variables, then what the caller passes."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import (
    BaseModel,
    PrivateAttr,
    ValidationError,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from cgics_graph.errors import SettingsError, problems, unknown
from cgics_graph.settings.graph import GraphSettings
from cgics_graph.settings.sections import (
    MllmSettings,
    PhotoSettings,
    SearchSettings,
    Section,
    SegmenterSettings,
    TraceSettings,
)

Layer = Mapping[str, Any]
_OF_ONE_ENDPOINT = ("api_key", "extra_body")  # either may hold a secret


class Settings(BaseSettings):
    """All settings, in sections. Keyword arguments win over `CGICS_*` variables, which win over the TOML file.

    Args:
        _file: The TOML file. By default the one that `CGICS_CONFIG` names, or ./cgics.toml if there is one.
        **sections: For any section, a dict of its settings.

    Example:
        settings = Settings("lab.toml", search={"rounds": 2})
        settings.merged({"trace": {"thumbnails": True}})
    """

    model_config = SettingsConfigDict(
        env_prefix="CGICS_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    mllm: MllmSettings = MllmSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    search: SearchSettings = SearchSettings()
    photos: PhotoSettings = PhotoSettings()
    trace: TraceSettings = TraceSettings()
    graph: GraphSettings = GraphSettings()

    _ambient: frozenset[tuple[str, str]] = PrivateAttr(frozenset())
    """The settings, as section and name, that came from the variables or from a file that the caller did not name."""

    def __init__(self, _file: str | Path | None = None, **sections: Any) -> None:
        file, environment, passed = _tables(_read_toml(_file)), _tables(_read_environment()), _tables(sections)
        self._fill(file, environment, passed)
        ambient = _names(environment) if _file else _names(environment) | _names(file)
        self._ambient = ambient - _names(passed)

    def __eq__(self, other: object) -> bool:
        """Equal values are equal settings, wherever they came from."""
        return isinstance(other, Settings) and dict(self) == dict(other)

    def merged(self, overrides: "Layer | Settings | None") -> "Settings":
        """These settings with `overrides` on top. Of a `Settings`, only what its caller chose counts."""
        above = overrides.chosen() if isinstance(overrides, Settings) else _tables(overrides or {})
        if not above:
            return self
        merged = Settings.__new__(Settings)
        merged._fill(_tables(dict(self)), above)
        merged._ambient = self._ambient - _names(above)
        return merged

    def chosen(self) -> dict[str, dict[str, Any]]:
        """What the caller passed, or wrote in a file that it named: no default, and nothing from the variables."""
        sections = {
            section: {name: value for name, value in table.items() if (section, name) not in self._ambient}
            for section, table in _tables(dict(self)).items()
        }
        return {section: table for section, table in sections.items() if table}

    def _fill(self, *layers: Mapping[str, Layer]) -> None:
        values: dict[str, dict[str, Any]] = {section: {} for section in Settings.model_fields}
        for layer in layers:
            for section, table in layer.items():
                if _leaves_endpoint(values[section], table):
                    for name in _OF_ONE_ENDPOINT:
                        values[section].pop(name, None)
                values[section].update(table)
        try:
            BaseModel.__init__(self, **values)
        except ValidationError as error:
            raise SettingsError(f"Bad setting. {problems(error)}") from None


def declared_graph() -> GraphSettings:
    """The `graph` section of the default file and the variables. The other sections are not checked."""
    settings = Settings.__new__(Settings)
    settings._fill(*(_tables({"graph": layer.get("graph", {})}) for layer in (_read_toml(None), _read_environment())))
    return settings.graph


def _tables(layer: Layer) -> dict[str, Layer]:
    """A layer's sections, each as a plain table of what is set in it."""
    tables = {}
    for name, section in layer.items():
        if name not in Settings.model_fields:
            raise SettingsError(unknown("settings section", name, Settings.model_fields))
        if isinstance(section, Section):
            section = {field: getattr(section, field) for field in section.model_fields_set}
        if not isinstance(section, Mapping):
            raise SettingsError(f"{name} must be a table of settings, not {type(section).__name__}.")
        tables[name] = section
    return tables


def _names(tables: Mapping[str, Layer]) -> frozenset[tuple[str, str]]:
    return frozenset((section, name) for section, table in tables.items() for name in table)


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
        is_entry_of_table = name.rpartition("__")[0] in known  # such as CGICS_GRAPH__NODES__PRUNE
        if not is_entry_of_table and (close := get_close_matches(name, known, n=1, cutoff=0.8)):
            raise SettingsError(f"Unknown variable {name}. Did you mean {close[0]}?")
    try:
        return EnvSettingsSource(Settings)()
    except ValueError as error:
        raise SettingsError(f"Cannot read the CGICS_* variables: {error}") from None
