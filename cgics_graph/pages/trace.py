"""A trace as one offline page. The browser lays the masks over the thumbnails, so no picture is drawn here."""

import os
from collections.abc import Iterable, Mapping, Sequence
from glob import escape as glob_escape
from html import escape
from pathlib import Path

from cgics_graph.errors import InputError
from cgics_graph.io.files import write
from cgics_graph.pages.render import href, render
from cgics_graph.tracing import wording
from cgics_graph.tracing.schema import Trace

PICTURE_SIDE = 320  # the units in which outlines and boxes are drawn


def trace_page(trace: Trace, searches: Sequence[str] = (), classes: Mapping[str, str] | None = None) -> str:
    """The page's HTML.

    Args:
        trace: The run to show.
        searches: The pages of the searches that fitted its concepts, as paths relative to this page.
        classes: Likewise the page of each other class of the run.
    """
    images = [image for image in (trace.query, *trace.references) if image and image.thumbnail]
    # Each photo is in the page once, however many masks are shown on it.
    photos = {image.thumbnail: _frame(image.size_hw) for image in images}
    return render(
        "trace.html",
        trace=trace,
        words=wording,
        photos={url: (f"photo-{number}", *size) for number, (url, size) in enumerate(photos.items())},
        searches=[href(path) for path in searches],
        classes={label: href(path) for label, path in (classes or {}).items()},
    )


def _frame(size_hw: tuple[int, int]) -> tuple[int, int]:
    """A picture's width and height on the page."""
    scale = PICTURE_SIDE / max(*size_hw, 1)
    return max(1, round(size_hw[1] * scale)), max(1, round(size_hw[0] * scale))


def write_trace_page(path: Path, page: Path, with_linked: bool = True) -> None:
    """Write the page of the trace in `path`. In a result folder it links to its fit and to the run's other classes."""
    trace = Trace.load(path)
    fits = _fits(trace, path)
    others = _other_classes(trace, path)

    def link(other: Path) -> str:
        linked = other.with_suffix(".html")
        if with_linked and not linked.exists():
            write_trace_page(other, linked, with_linked=False)
        return Path(os.path.relpath(linked, page.parent)).as_posix()

    write(page, trace_page(trace, [link(fit) for fit in fits], {label: link(other) for label, other in others.items()}))


def _fits(trace: Trace, path: Path) -> list[Path]:
    """A job keeps its searches as traces/fit-N.json. Those of release 0.2.0 are known only by their references."""
    if trace.query is None or not any(search.stop == "given" for search in trace.searches):
        return []
    home = next((folder for folder in path.absolute().parents if folder.name == "traces"), path.parent)
    fits = {file: fit for file, fit in _readable(home.glob("fit-*.json")).items() if fit.query is None}
    if trace.fitted_by:
        return [file for file, fit in fits.items() if fit.run_id == trace.fitted_by]
    marks = [reference.mask_sha256 for reference in trace.references]
    return [file for file, fit in fits.items() if [reference.mask_sha256 for reference in fit.references] == marks]


def _other_classes(trace: Trace, path: Path) -> dict[str, Path]:
    """A job names a photo's traces PHOTO.1.json, PHOTO.2.json and so on."""
    if len(trace.labels) < 2:
        return {}
    beside = _readable(path.parent.glob(f"{glob_escape(Path(path.stem).stem)}.*.json"))
    same_run = {other.label: file for file, other in beside.items() if other.run_id == trace.run_id}
    return {label: same_run[label] for label in trace.labels if label in same_run and label != trace.label}


def _readable(paths: Iterable[Path]) -> dict[Path, Trace]:
    traces = {}
    for path in sorted(paths):
        try:
            traces[path] = Trace.load(path)
        except InputError:  # it costs this page a link, and says what is wrong when it is opened itself
            continue
    return traces


def notebook_view(trace: Trace) -> str:
    """The page in a frame, which keeps its styles and script apart from the notebook's."""
    page = escape(trace_page(trace))
    return f'<iframe sandbox="allow-scripts" style="width:100%;height:760px;border:0" srcdoc="{page}"></iframe>'
