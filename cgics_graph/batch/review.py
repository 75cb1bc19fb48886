"""The review page: errors first, then the least certain photos."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cgics_graph.batch.labelling import colour_of
from cgics_graph.batch.records import Result
from cgics_graph.io.files import write
from cgics_graph.pages.review import Card, Found, review_page


def write_review(folder: Path, labels: Sequence[str], results: Iterable[Result]) -> None:
    cards = [_card(result) for result in sorted(results, key=lambda r: (r.status == "ok", r.score))]
    colours = {label: colour_of(number) for number, label in enumerate(labels, 1)}
    write(folder / "review.html", review_page(cards, colours))


def _card(result: Result) -> Card:
    classes = [Found(finding.label, None if finding.present else 0, finding.concept) for finding in result.classes]
    facts = result.model_dump(include={"name", "present", "score", "degraded", "error", "overlay"})
    return Card(**facts, classes=classes, photo=result.source)
