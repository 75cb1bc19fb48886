"""The offline review page, with errors first and then the least certain photos, and the trace pages behind it."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from cgics_graph.batch.changes import inside
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.pictures import colour_of
from cgics_graph.batch.records import Result, search_trace, trace_page_of
from cgics_graph.batch.spilling import DiskDict, DiskList
from cgics_graph.errors import InputError
from cgics_graph.pages.review import Card, Found, review_page
from cgics_graph.pages.trace import trace_page
from cgics_graph.tracing.schema import Trace

# A job writes each photo's trace pages. Photos of format 1 and renamed ones have none, and each costs milliseconds.
_MENDED_AT_ONCE = 300


def write_review(folder: ResultFolder) -> None:
    labels = folder.labels
    searches = searches_of(folder)
    for label, name in searches.items():
        _mend_pages(folder, {label: name}, {})
    shown = (record for record in folder.records() if not record.missing)
    by_rank = DiskDict((_rank(record), (_card(record), _traces(record))) for record in shown)
    lacking = (traces for _, (_, traces) in by_rank.sorted_items() if _lacks_pages(folder, list(traces.values())))
    for traces in islice(lacking, _MENDED_AT_ONCE):
        _mend_pages(folder, traces, searches)
    colours = {label: colour_of(number) for number, label in enumerate(labels, 1)}
    cards = (_with_working_links(folder, card) for _, (card, _) in by_rank.sorted_items())
    page = DiskList(review_page(cards, len(by_rank), colours))  # made first, so that the folder is not locked for long
    with folder.editing(durable=False) as edit:
        edit.put("review.html", page)


def _rank(record: Result) -> str:
    """Text that sorts as the page does. A score lies between 0 and 1, so its digits sort as it does."""
    return f"{record.reviewed:d}{record.status == 'ok':d}{record.score:.17f}{record.name}"


def _traces(record: Result) -> dict[str, str]:
    return {finding.label: finding.trace for finding in record.classes if finding.trace}


def searches_of(folder: ResultFolder) -> dict[str, str]:
    """The trace of each class's search, where the folder has one."""
    names = {label: search_trace(number) for number, label in enumerate(folder.labels, 1)}
    return {label: name for label, name in names.items() if (folder.path / name).exists()}


def trace_pages(names: Mapping[str, str], traces: Mapping[str, Trace], searches: Mapping[str, str]) -> dict[str, bytes]:
    """The pages of one photo's traces, by their file names. All three arguments are keyed by class."""
    pages = {}
    for label, trace in traces.items():
        here = posixpath.dirname(names[label])
        others = {other: _link(name, here) for other, name in names.items() if other != label}
        search = [_link(searches[label], here)] if label in searches else []
        pages[trace_page_of(names[label])] = trace_page(trace, search, others).encode(errors="replace")
    return pages


def _link(trace: str, start: str) -> str:
    return posixpath.relpath(trace_page_of(trace), start)


def _lacks_pages(folder: ResultFolder, traces: Sequence[str]) -> bool:
    return not all((folder.path / trace_page_of(name)).exists() for name in traces)


def _mend_pages(folder: ResultFolder, names: Mapping[str, str], searches: Mapping[str, str]) -> None:
    if not _lacks_pages(folder, list(names.values())):
        return
    with suppress(InputError), folder.editing(durable=False) as edit:  # a damaged trace costs its card a link
        traces = {label: Trace.load(inside(folder.path, name)) for label, name in names.items()}
        for name, page in trace_pages(names, traces, searches).items():
            edit.put(name, page)


def _card(record: Result) -> Card:
    classes = [
        Found(each.label, each.count, each.concept, each.trace and trace_page_of(each.trace)) for each in record.classes
    ]
    facts = record.model_dump(include={"name", "verdict", "present", "score", "degraded", "error", "overlay"})
    return Card(**facts, classes=classes, photo=record.plain or record.source)


def _with_working_links(folder: ResultFolder, card: Card) -> Card:
    def checked(found: Found) -> Found:
        return found if found.trace and (folder.path / found.trace).exists() else replace(found, trace=None)

    return replace(card, classes=[checked(found) for found in card.classes])
