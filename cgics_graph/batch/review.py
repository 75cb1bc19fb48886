"""The review page: errors first, then the least certain photos."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from cgics_graph.batch.labelling import colour_of
from cgics_graph.batch.records import Result
from cgics_graph.io.files import write
from cgics_graph.pages.render import render


def write_review(folder: Path, labels: Sequence[str], results: Iterable[Result]) -> None:
    photos = [_card(result) for result in sorted(results, key=lambda r: (r.status == "ok", r.score))]
    colours = {label: colour_of(number) for number, label in enumerate(labels, 1)}
    write(folder / "review.html", render("review.html", photos=photos, colours=colours))


def _card(result: Result) -> dict[str, str | None]:
    if result.status == "error":
        return {"name": result.name, "kind": "error", "text": result.error}
    found = ", ".join(finding.label for finding in result.classes if finding.present)
    return {
        "name": result.name,
        "kind": "found" if found else "empty",
        "text": f"{found or 'nothing found'}, score {result.score:.2f}",
        "overlay": quote(result.overlay or ""),
    }
