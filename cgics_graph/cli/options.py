"""Options that several commands share, and the settings that they add up to."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from cgics_graph.errors import InputError, SettingsError

if TYPE_CHECKING:
    from cgics_graph.io.references import Reference
    from cgics_graph.settings import Settings

Config = Annotated[Path | None, Option(help="A TOML settings file. Default: ./cgics.toml, if there is one.")]
Backend = Annotated[str | None, Option(help="auto, sam3, sam3-meta or lite.")]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint. Its key: CGICS_MLLM__API_KEY.")]
Model = Annotated[str | None, Option(help="The MLLM's name.")]
Set = Annotated[list[str] | None, Option("--set", metavar="SECTION.NAME=VALUE", help="Any setting.")]
Refs = Annotated[
    list[str] | None,
    Option(
        "--ref",
        metavar="IMAGE MARKS",
        help="A photo, and its mask, annotation file, box x0,y0,x1,y1 or point x,y. "
        "LABEL= in front names the class, and + joins boxes and points: fig=10,10,60,60+200,90.",
    ),
]
Labels = Annotated[list[str] | None, Option("--label", help="A class to find. Default: all that are marked.")]
Concepts = Annotated[list[str] | None, Option("--concept", help="A name for the target, in the MLLM's place.")]
Counter = Annotated[list[Path] | None, Option("--counterexample", help="A photo without the target.")]
Orientation = Annotated[str | None, Option(help="upright or raw: how masks of EXIF-turned photos were saved.")]
Background = Annotated[str | None, Option(help="black or white: which side of the masks is not the target.")]
Exclude = Annotated[
    list[str] | None,
    Option("--exclude", metavar="IMAGE BOX", help="A reference's photo, and a box around what is not the target."),
]
Complete = Annotated[
    bool | None,
    Option("--complete/--incomplete", help="Whether the references mark every object of their class."),
]
OriginalNames = Annotated[
    list[str] | None,
    Option("--original-name", metavar="IMAGE NAME", help="A renamed photo, and its name in its annotation file."),
]
_PAIRED = ("--ref", "--exclude", "--original-name")


class WithPairs(TyperCommand):
    """Typer has no repeated option of two values, so `--ref A B` is parsed as `--ref A --ref B`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for position, argument in enumerate(args):
            if position >= 2 and args[position - 2] in _PAIRED and not argument.startswith("--"):
                spread.append(args[position - 2])
            spread.append(argument)
        return super().parse_args(ctx, spread)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a group of options as one parameter, whose type is one of the dataclasses below."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = [member for name, own in parameters.items() for member in members.get(name, {name: own}).values()]

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members[name]})
        command(**values)

    # Typer builds the options from these two attributes.
    gather.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in spread}
    return gather


@dataclass(frozen=True)
class SettingsOptions:
    """The options of every command that runs a model."""

    backend: Backend = None
    base_url: BaseUrl = None
    model: Model = None
    config: Config = None
    set_: Set = None

    def load(self, config: Path | None = None) -> "Settings":
        """The settings, with the options on top of the file. `config` takes the place of --config."""
        from cgics_graph.settings import Settings

        named = {"segmenter.backend": self.backend, "mllm.base_url": self.base_url, "mllm.model": self.model}
        given = assignments(self.set_) | {name: value for name, value in named.items() if value is not None}
        sections: dict[str, dict[str, Any]] = {}
        for name, value in given.items():
            section, _, field = name.partition(".")
            sections.setdefault(section, {})[field] = value
        return Settings(config or self.config, **sections)


@dataclass(frozen=True)
class ReferenceOptions:
    """The options that mark references. The command needs `cls=WithPairs`."""

    ref: Refs = None
    exclude: Exclude = None
    complete: Complete = None
    mask_orientation: Orientation = None
    mask_background: Background = None
    reference_page: Annotated[int | None, Option(min=1, help="The page that is marked, in photos of several.")] = None
    original_name: OriginalNames = None

    def load(self) -> "list[Reference]":
        references = references_from(self.ref, self.mask_orientation)
        for image, text in _pairs("--exclude", self.exclude):
            boxes = _numbers(text)
            if not boxes:
                raise InputError(f"--exclude takes a photo and a box x0,y0,x1,y1, and {text} is no box.")
            for reference in _on_photo("--exclude", image, references):
                reference["exclude"] = [*reference.get("exclude", ()), *boxes]
        for image, name in _pairs("--original-name", self.original_name):
            for reference in _on_photo("--original-name", image, references):
                reference["original_name"] = name
        shared = {"complete": self.complete, "background": self.mask_background, "page": self.reference_page}
        return [reference | shared for reference in references]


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


def references_from(values: list[str] | None, orientation: str | None) -> list[Any]:
    return [{"image": image, "orientation": orientation, **_marks(text)} for image, text in _pairs("--ref", values)]


def _pairs(option: str, values: list[str] | None) -> list[tuple[str, str]]:
    values = values or []
    if len(values) % 2:
        raise InputError(f"{option} takes two values, of which the first is a photo. See --help.")
    return list(zip(values[::2], values[1::2], strict=True))


def _on_photo(option: str, image: str, references: list[Any]) -> list[Any]:
    found = [reference for reference in references if os.path.realpath(reference["image"]) == os.path.realpath(image)]
    if not found:
        raise InputError(f"{option} names {image}, which is not the photo of any --ref.")
    return found


def _marks(text: str) -> dict[str, Any]:
    """The reference keys that the second value of --ref stands for. A file's name is never taken apart."""
    if os.path.lexists(text):
        return {"mask": text}
    label, equals, rest = text.partition("=")
    if not equals:
        label, rest = "", text
    named = {"label": label.strip()} if label.strip() else {}
    if os.path.lexists(os.path.expanduser(rest)):  # noqa: PTH111 (Path.expanduser raises on "~name.jpg")
        return {"mask": rest, **named}
    shapes = _numbers(rest)
    if "," not in rest or (not shapes and Path(rest).suffix[1:2].isalpha()):
        return {"mask": text}  # a missing file, which the reader reports
    if not shapes or any(len(shape) not in (2, 4) for shape in shapes):
        raise InputError(f"{text} is not a file, a box x0,y0,x1,y1 or a point x,y.")
    boxes = [shape for shape in shapes if len(shape) == 4]
    points = [shape for shape in shapes if len(shape) == 2]
    return {"box": boxes or None, "points": points or None, **named}


def _numbers(text: str) -> list[list[float]]:
    """The lists in a text such as "1,2,3,4+5,6". Empty if it is anything else."""
    try:
        return [[float(number) for number in shape.strip(" ()[]").split(",")] for shape in text.split("+")]
    except ValueError:
        return []
