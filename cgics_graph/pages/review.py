"""The offline review page. It holds every card as data and draws one page of them, so a large folder stays quick."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cgics_graph.pages.render import href, render_in_pieces
from cgics_graph.tracing.wording import counted


@dataclass(frozen=True)
class Found:
    """One class in one photo."""

    label: str
    count: int | None = None
    """None if it is there and was not counted."""
    concept: str | None = None
    trace: str | None = None
    """The path of its trace's page."""


@dataclass(frozen=True)
class Card:
    """One photo. Paths are relative to the page, or absolute."""

    name: str
    verdict: str = "predicted"
    present: bool = False
    score: float | None = None
    degraded: bool = False
    error: str | None = None
    classes: Sequence[Found] = ()
    overlay: str | None = None
    photo: str | None = None
    """The picture with no tint."""


def review_page(cards: Iterable[Card], count: int, colours: Mapping[str, tuple[int, int, int]]) -> Iterator[bytes]:
    """The page's HTML, with the `count` cards in the order given. `colours` has each class's tint."""
    photos = (_as_data(card, several=len(colours) > 1) for card in cards)
    return render_in_pieces("review.html", photos=photos, count=count, colours=colours)


def _as_data(card: Card, several: bool) -> dict[str, Any]:
    if card.error:
        return {"name": card.name, "kind": "error", "lines": [card.error], "traces": []}
    there = [found for found in card.classes if card.present and found.count != 0]
    return {
        "name": card.name,
        "kind": "found" if card.present else "empty",
        "verdict": card.verdict,
        "degraded": card.degraded,
        "lines": [_line(found, several) for found in there] or [_nothing(card)],
        "confidence": None if card.score is None else f"{card.score:.2f}",
        "overlay": card.overlay and href(card.overlay),
        "photo": card.photo and href(card.photo),
        "traces": [[found.label, href(found.trace)] for found in card.classes if found.trace],
    }


def _line(found: Found, several: bool) -> str:
    line = "found" if found.count is None else counted(found.count, "object")
    if found.concept:
        line += f' as "{found.concept}"'
    elif found.trace:
        line += ", by example alone"
    return f"{found.label}: {line}" if several else line


def _nothing(card: Card) -> str:
    if card.present:
        return "found"
    concepts = dict.fromkeys(f'"{found.concept}"' for found in card.classes if found.concept)
    return f"0 objects; looked for {', '.join(concepts)}" if concepts else "0 objects"
