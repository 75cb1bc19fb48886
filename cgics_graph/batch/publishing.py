"""The files that are derived from the records: the tidy journal, the review page and the exports."""

from collections.abc import Sequence
from contextlib import suppress

from cgics_graph.batch.edits import mask_differs, take_in_edits
from cgics_graph.batch.export import refresh_exports
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.records import Result, has_content
from cgics_graph.batch.review import write_review
from cgics_graph.batch.saving import save_objects
from cgics_graph.errors import InputError


def publish(folder: ResultFolder, formats: Sequence[str] = ()) -> list[str]:
    """Take in edits, and bring everything in line with the records. Returns what the user should be told."""
    notices = take_in_edits(folder)
    write_views(folder)
    return notices + refresh_exports(folder, formats).notices + mixture_notices(folder)


def write_views(folder: ResultFolder) -> None:
    """Mend the masks, and write the tidy journal and the review page."""
    class_count = len(folder.labels)
    for record in folder.records():
        if _needs_mask(folder, record, class_count):
            _redraw(folder, record)
    folder.tidy()
    write_review(folder)


def mixture_notices(folder: ResultFolder) -> list[str]:
    """What to say if the predictions were not all made alike."""
    notices = []
    counts = folder.counts()
    if counts["stale"]:
        notices.append(
            f"{counts['stale']} unreviewed photos were not predicted with the present references and concepts. "
            "Run the job again to renew them."
        )
    if len(releases := folder.releases()) > 1:
        shares = ", ".join(f"{count} by {release}" for release, count in releases.items())
        notices.append(f"Several releases made these predictions: {shares}. Pass --redo to renew them; reviews stay.")
    return notices


def _needs_mask(folder: ResultFolder, record: Result, class_count: int) -> bool:
    """Whether the mask is gone, or is black and white although there are several classes by now."""
    if record.mask is None:
        return False
    if not has_content(folder.path / record.mask):
        return True
    return len(record.classes) <= 1 < class_count and not mask_differs(folder, record)


def _redraw(folder: ResultFolder, seen: Result) -> None:
    with suppress(InputError), folder.editing(durable=False) as edit:  # a job redoes a photo without instances
        if record := folder.by_id(seen.id):
            save_objects(edit, record, folder.objects(record))
