"""Options that several commands share, and the settings that they add up to."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from cgics_graph.errors import InputError, SettingsError

if TYPE_CHECKING:
    from cgics_graph.settings import Settings

Config = Annotated[Path | None, Option(help="A TOML settings file. Default: ./cgics.toml, if there is one.")]
Backend = Annotated[str | None, Option(help="auto, sam3, sam3-meta or lite.")]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint. Its key: CGICS_MLLM__API_KEY.")]
Model = Annotated[str | None, Option(help="The MLLM's name.")]
Set = Annotated[list[str] | None, Option("--set", metavar="SECTION.NAME=VALUE", help="Any setting.")]
Refs = Annotated[
    list[str] | None,
    Option("--ref", metavar="IMAGE ANNOTATION", help="A photo, and its mask, annotation file or x0,y0,x1,y1."),
]
Labels = Annotated[list[str] | None, Option("--label", help="A class to find. Default: all that are marked.")]
Concepts = Annotated[list[str] | None, Option("--concept", help="A name for the target, in the MLLM's place.")]
Counter = Annotated[list[Path] | None, Option("--counterexample", help="A photo without the target.")]
Orientation = Annotated[str | None, Option(help="upright or raw: how masks of EXIF-turned photos were saved.")]


class WithPairs(TyperCommand):
    """Typer has no repeated option of two values, so `--ref A B` is parsed as `--ref A --ref B`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for position, argument in enumerate(args):
            second = position >= 2 and args[position - 2] == "--ref" and not argument.startswith("--")
            spread += ["--ref", argument] if second else [argument]
        return super().parse_args(ctx, spread)


def assignments(texts: list[str] | None) -> dict[str, Any]:
    import json

    values = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise SettingsError(f"--set takes NAME=VALUE, and {name[:40]!r} has no '='.")
        try:
            values[name.strip()] = json.loads(value) if value.startswith(("{", "null")) else value
        except ValueError as error:
            raise SettingsError(f"The value of {name} is not valid JSON: {error}") from None
    return values


def settings_from(
    config: Path | None, backend: str | None, base_url: str | None, model: str | None, others: list[str] | None
) -> "Settings":
    from cgics_graph.settings import Settings

    named = {"segmenter.backend": backend, "mllm.base_url": base_url, "mllm.model": model}
    sections: dict[str, dict[str, Any]] = {}
    for name, value in (assignments(others) | {k: v for k, v in named.items() if v is not None}).items():
        section, _, field = name.partition(".")
        sections.setdefault(section, {})[field] = value
    return Settings(config, **sections)


def references_from(values: list[str] | None, orientation: str | None) -> list[dict[str, Any]]:
    values = values or []
    if len(values) % 2:
        raise InputError("--ref takes two values: a photo, and its annotation.")
    references: list[dict[str, Any]] = []
    for image, annotation in zip(values[::2], values[1::2], strict=True):
        if annotation.count(",") != 3 or Path(annotation).exists():
            references.append({"image": image, "mask": annotation, "orientation": orientation})
            continue
        try:
            references.append({"image": image, "box": [float(value) for value in annotation.split(",")]})
        except ValueError:
            raise InputError(f"{annotation} is neither a file nor a box x0,y0,x1,y1.") from None
    return references
