"""Prompt templates. A file of the same name in the `mllm.prompts` folder takes a template's place."""

import json
from pathlib import Path
from string import Template

from cgics_graph.errors import SettingsError, unknown
from cgics_graph.method.records import Ask
from cgics_graph.settings import SearchSettings

_FIELDS = ("count", "max_words", "parent", "tried")


class Prompts:
    def __init__(self, overrides: Path | None = None) -> None:
        self._templates = {p.stem: Template(p.read_text("utf-8")) for p in Path(__file__).parent.glob("*.txt")}
        if overrides and not overrides.is_dir():
            raise SettingsError(f"mllm.prompts must be a folder; {overrides} is not.")
        for path in overrides.glob("*.txt") if overrides else ():
            if path.stem not in self._templates:
                raise SettingsError(f"{path}: {unknown('prompt', path.stem, self._templates)}")
            self._templates[path.stem] = template = Template(path.read_text("utf-8-sig", "replace"))
            for name in set(template.get_identifiers()).difference(_FIELDS):
                raise SettingsError(f"{path}: {unknown('placeholder', name, _FIELDS)}")

    def render(self, name: str, ask: Ask, settings: SearchSettings) -> str:
        return (
            self._templates[name]
            .safe_substitute(
                count=settings.candidates,
                max_words=settings.max_words,
                parent=json.dumps(ask.parent_phrase, ensure_ascii=False),
                tried=json.dumps(ask.tried, ensure_ascii=False),
            )
            .strip()
        )
