"""`cgics segment` and `cgics improve`: the commands that run a job."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cgics_graph.cli import options as o
from cgics_graph.cli.results import FORMAT_NAMES, Folder, format_names, tell, tell_accuracy
from cgics_graph.errors import InputError

if TYPE_CHECKING:
    from cgics_graph.batch.job import Summary

WorkerCount = Annotated[int | None, Option(min=1, help="Start a local Dask cluster of this size.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler.")]


@o.grouped
def segment(
    queries: Annotated[list[Path], Argument(metavar="QUERY...", help="Photos, or folders of them.")],
    out: Annotated[Path, Option(help="The result folder. The same command resumes it.")],
    marks: o.ReferenceOptions,
    options: o.SettingsOptions,
    profile: Annotated[Path | None, Option(help="A profile from `cgics fit`, in place of --ref.")] = None,
    label: o.Labels = None,
    concept: o.Concepts = None,
    counterexample: o.Counter = None,
    export: Annotated[list[str] | None, Option(help=FORMAT_NAMES)] = None,
    search_each: Annotated[bool, Option("--search-each", help="Ask the MLLM anew for every photo.")] = False,
    redo: Annotated[bool, Option("--redo", help="Move the predictions to previous/ and start again.")] = False,
    limit: Annotated[int | None, Option(min=1, help="Run only so many photos, as a preview.")] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the target in photos. With no --ref or --profile, go on with the result folder's own references.

    Exit status: 1 if some photo failed, 2 if the job could not run.
    """
    from cgics_graph.batch.job import label_photos
    from cgics_graph.cli.console import progress
    from cgics_graph.profiles.sources import Source

    settings = options.load()
    references = marks.load()
    source = None
    if references or profile:
        source = Source.load(references, profile, label, concept, counterexample, settings.photos.bands)
    elif label or concept or counterexample:
        raise InputError("--label, --concept and --counterexample go with --ref or --profile.")
    with _cluster(scheduler, workers) as client, progress("Segmenting") as update:
        summary = label_photos(
            queries,
            source,
            out,
            settings,
            formats=format_names(export),
            search_each=search_each,
            redo=redo,
            limit=limit,
            client=client,
            on_progress=update,
        )
    _finish(summary, out)


@o.grouped
def improve(
    folder: Folder, options: o.SettingsOptions, workers: WorkerCount = None, scheduler: Scheduler = None
) -> None:
    """Make references of the reviewed photos that help, and run the unreviewed ones again."""
    from cgics_graph.batch import improve as improving
    from cgics_graph.batch.folder import ResultFolder
    from cgics_graph.batch.job import label_photos
    from cgics_graph.cli.console import progress, say

    settings = options.load()
    results = ResultFolder(folder)
    with progress("Trying the reviewed photos") as update:
        improvement = improving.improve(results, settings, on_progress=update)
    tell(improvement.notices)
    tell_accuracy(results)
    for trial in improvement.trials:
        if trial.before is None or trial.after is None:
            say(f"{trial.name} ({trial.label}): there is no other reviewed photo to check it on.")
        else:
            change = f"IoU {trial.before:.2f} to {trial.after:.2f} on {trial.checked_on} other reviewed"
            say(f"{trial.name} ({trial.label}): {change}: {'kept' if trial.kept else 'not kept'}.")
    if not improvement.changed:
        say("No new reference helped. Correct a few more of the least certain photos, and try again.")
    with _cluster(scheduler, workers) as client, progress("Segmenting") as update:
        summary = label_photos([], None, results, settings, client=client, on_progress=update)
    _finish(summary, folder)


def _cluster(scheduler: str | None, workers: int | None) -> AbstractContextManager[Any]:
    from cgics_graph.batch.workers import dask_client

    return dask_client(scheduler, workers) if scheduler or workers else nullcontext()


def _finish(summary: "Summary", out: Path) -> None:
    from cgics_graph.cli.console import complain, say
    from cgics_graph.tracing.wording import model_name

    results = summary.results
    failed = [result for result in results if result.state == "error"]
    for result in failed:
        complain(f"{result.query}: {result.error}")
    tell(summary.notices)
    if any(result.degraded and not result.reviewed for result in results):
        complain("An MLLM request failed, so the search was cut short. Pass --redo to search again.")
    found = sum(result.present for result in results)
    say(f"Segmenter: {model_name(summary.segmenter)}. Classes: {', '.join(summary.labels)}.")
    say(f"Photos: {len(results)} ({summary.resumed} done before). Target found: {found}. Failed: {len(failed)}.")
    if waiting := sum(result.status == "pending" for result in results):
        say(f"Still to do: {waiting}.")
    say(f"Results: {out / 'results.jsonl'}. Review: {out / 'review.html'}.")
    raise Exit(1 if failed else 0)
