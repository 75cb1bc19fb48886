"""Prompt templates. A file of the same name in the `mllm.prompts` folder takes a template's place."""

import json
from pathlib import Path
from string import Template

from cgics_graph.errors import SettingsError, unknown
from cgics_graph.method.records import Ask
from cgics_graph.settings import SearchSettings

_FIELDS = ("count", "max_words", "parent", "tried")
_OURS = {path.stem: Template(path.read_text("utf-8")) for path in Path(__file__).parent.glob("*.txt")}


class Prompts:
    def __init__(self, overrides: Path | None = None) -> None:
        self._templates = dict(_OURS)
        if overrides and not overrides.is_dir():
            raise SettingsError(f"mllm.prompts must be a folder; {overrides} is not.")
        for path in overrides.glob("[!.]*.txt") if overrides else ():  # macOS leaves "._" files beside them
            if path.stem not in self._templates:
                raise SettingsError(f"{path}: {unknown('prompt', path.stem, self._templates)}")
            self._templates[path.stem] = _read_override(path)

    def texts(self, prefix: str) -> tuple[str, ...]:
        """The templates whose names start with `prefix`."""
        return tuple(self._templates[name].template for name in sorted(self._templates) if name.startswith(prefix))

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


def _read_override(path: Path) -> Template:
    try:
        template = Template(path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"Cannot read the prompt {path} as UTF-8 text: {error}") from None
    if "\0" in template.template:
        raise SettingsError(f"The prompt {path} is not UTF-8 text. Save it as UTF-8.")
    if not template.template.strip():
        raise SettingsError(f"The prompt {path} is empty. Delete it to use ours.")
    if strangers := sorted(set(template.get_identifiers()).difference(_FIELDS)):
        raise SettingsError(f"{path}: {unknown('placeholder', strangers[0], _FIELDS)}")
    return template
