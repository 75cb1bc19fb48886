"""`cgics review` and `cgics export`: the commands on a result folder that need no model."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from cgics_graph.errors import InputError, problems, unknown

if TYPE_CHECKING:
    from cgics_graph.batch.folder import ResultFolder

FORMAT_NAMES = "coco, coco-polygons, yolo, labelme or csv. Repeat for more."
_LISTED = 10

Folder = Annotated[Path, Argument(metavar="DIR", help="A result folder.")]
Photos = Annotated[list[Path] | None, Option(help="Where the photos are now, if they have moved away.")]


def review(
    folder: Folder,
    accept: Annotated[list[str] | None, Option(metavar="NAME", help="A photo whose result is right.")] = None,
    reject: Annotated[list[str] | None, Option(metavar="NAME", help="A photo to leave out of every export.")] = None,
    reset: Annotated[list[str] | None, Option(metavar="NAME", help="A photo whose verdict to take back.")] = None,
    accept_above: Annotated[float | None, Option(min=0, max=1, help="Accept all that score at least this.")] = None,
    keep: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Of two edits that disagree, the right one.")
    ] = None,
    photos: Photos = None,
) -> None:
    """Record verdicts, take in edited masks and exports, and list the least certain photos."""
    from cgics_graph.batch import reviewing
    from cgics_graph.batch.edits import take_in_edits
    from cgics_graph.batch.folder import ResultFolder
    from cgics_graph.batch.following import follow
    from cgics_graph.batch.publishing import publish
    from cgics_graph.cli.console import say

    results = ResultFolder(folder)
    notices = take_in_edits(results, keep or ()) + follow(results, photos or ())
    verdicts: dict[str, str] = {}
    for verdict, typed in (("accepted", accept), ("rejected", reject), ("predicted", reset)):
        for name in (_photo_named(results, text) for text in typed or ()):
            if verdicts.setdefault(name, verdict) != verdict:
                raise InputError(f"{name} cannot be both {verdicts[name]} and {verdict}.")
            if verdict == "accepted" and results.get(name).status != "ok":
                raise InputError(f"{name} has no result to accept.")
    for name, verdict in verdicts.items():
        reviewing.set_verdict(results, name, verdict)
    if accept_above is not None:
        reviewing.accept_above(results, accept_above)
    status = tell(notices + publish(results))

    counts = results.counts()
    states = ("predicted", "accepted", "corrected", "rejected")
    others = [
        f"{counts[state]} {word}" for state, word in (("error", "failed"), ("missing", "missing")) if counts[state]
    ]
    say(f"Photos: {', '.join([*(f'{counts[state]} {state}' for state in states), *others])}.")
    tell_accuracy(results)
    if least_certain := results.page("predicted", limit=_LISTED):
        say("Least certain:")
    for record in least_certain:
        say(f"  {record.score:.2f}  {record.name} ({record.count} found)")
    raise Exit(status)


def export(
    folder: Folder,
    format_: Annotated[list[str], Option("--format", help=FORMAT_NAMES)] = ["coco"],  # noqa: B006 (never changed)
    only: Annotated[str | None, Option(help="accepted (which includes corrected), corrected or predicted.")] = None,
    min_score: Annotated[float | None, Option(help="Leave out unreviewed photos that score less.")] = None,
    val: Annotated[float | None, Option(help="The share of photos for validation, such as 0.2.")] = None,
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    photos: Photos = None,
) -> None:
    """Write the folder's labels as a data set, under DIR/export. Rejected photos are left out."""
    from pydantic import ValidationError

    from cgics_graph.batch import export as exporting
    from cgics_graph.batch.folder import ResultFolder
    from cgics_graph.batch.publishing import mixture_notices, write_views
    from cgics_graph.cli.console import say
    from cgics_graph.tracing.wording import counted

    try:
        selection = exporting.Selection.model_validate({"only": only, "min_score": min_score, "val": val, "seed": seed})
    except ValidationError as error:
        raise InputError(f"--{problems(error).replace('_', '-')}") from None
    results = ResultFolder(folder)
    exported = exporting.export(results, format_names(format_), selection, photos or ())
    write_views(results)
    status = tell(exported.notices + mixture_notices(results))
    counts = results.counts()
    held = f"{counted(exported.objects, 'object')} in {exported.photos} of {counted(counts['total'], 'photo')}"
    say(f"Exported {held} to {folder / 'export'}.")
    if counts["missing"]:
        say(f"Missing photos, whose labels are kept: {counts['missing']}.")
    raise Exit(status)


def format_names(typed: Sequence[str] | None) -> list[str]:
    return [name.strip().lower() for names in typed or () for name in names.split(",")]


def tell(notices: Sequence[str]) -> int:
    """Print notices. Returns the exit status: 1 if somebody's edit could not be read."""
    from cgics_graph.batch.edits import Unread
    from cgics_graph.cli.console import complain

    for notice in dict.fromkeys(notices):
        complain(notice)
    return int(any(isinstance(notice, Unread) for notice in notices))


def tell_accuracy(folder: "ResultFolder") -> None:
    from cgics_graph.batch.accuracy import accuracy
    from cgics_graph.cli.console import say

    if found := accuracy(folder):
        interval = f"{found.low:.2f} to {found.high:.2f}"
        say(f"The predictions' IoU, estimated from {found.reviewed} reviewed: {found.iou:.2f} ({interval}).")


def _photo_named(folder: "ResultFolder", text: str) -> str:
    """The record that a user means: by its name, its photo's path, or a file name that only one photo has."""
    from cgics_graph.batch.photos import absolute
    from cgics_graph.io.annotations.shapes import fold

    if folder.find(text):
        return text
    paths = {absolute(Path(text)), os.path.realpath(text)}
    typed = fold(text.replace("\\", "/"))
    every = [(record.name, record.source) for record in folder.records()]
    by_path = [name for name, source in every if source in paths]
    by_name = [name for name, _ in every if fold(name) == typed]
    by_ending = [name for name, source in every if fold(Path(source).as_posix()).endswith(f"/{typed}")]
    by_stem = [name for name, _ in every if fold(Path(name).stem) == typed]
    found = by_path or by_name or by_ending or by_stem
    if len(found) > 1:
        raise InputError(f"{text} could be any of {', '.join(found[:_LISTED])}. Give the whole name.")
    if not found:
        raise InputError(unknown("photo", text, get_close_matches(text, [name for name, _ in every], _LISTED, 0)))
    return found[0]
