"""The commands that label photos, and the application that holds them all."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from cgics_graph.cli import options as o
from cgics_graph.cli.demo import demo
from cgics_graph.cli.doctor import doctor
from cgics_graph.cli.evaluate import evaluate
from cgics_graph.cli.traces import trace_app
from cgics_graph.errors import OutputError

app = Typer(
    help="Segment by example: show a photo with a mask, and find the same kind of thing in other photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)


@app.command(cls=o.WithPairs)
def segment(
    queries: Annotated[list[Path], Argument(metavar="QUERY...", help="Photos, or folders of them.")],
    out: Annotated[Path, Option(help="The result folder. The same command resumes it.")],
    ref: o.Refs = None,
    profile: Annotated[Path | None, Option(help="A profile from `cgics fit`, in place of --ref.")] = None,
    label: o.Labels = None,
    concept: o.Concepts = None,
    counterexample: o.Counter = None,
    export: Annotated[list[str] | None, Option(help="coco, yolo or labelme.")] = None,
    search_each: Annotated[bool, Option("--search-each", help="Ask the MLLM anew for every photo.")] = False,
    redo: Annotated[bool, Option("--redo", help="Move earlier results to previous/ and start again.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Start a local Dask cluster of this size.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    mask_orientation: o.Orientation = None,
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Find the target in photos. Exit status: 1 if some photo failed, 2 if the job could not run."""
    from cgics_graph.batch.job import label_photos
    from cgics_graph.batch.workers import dask_client
    from cgics_graph.cli.console import complain, progress, say
    from cgics_graph.profiles.sources import Source
    from cgics_graph.tracing.wording import model_name

    settings = o.settings_from(config, backend, base_url, model, set_)
    source = Source.load(o.references_from(ref, mask_orientation), profile, label or (), concept, counterexample or ())
    cluster = dask_client(scheduler, workers) if scheduler or workers else nullcontext()
    with cluster as client, progress("Segmenting") as update:
        summary = label_photos(
            queries,
            source,
            out,
            settings,
            formats=[name.strip().lower() for names in export or () for name in names.split(",")],
            search_each=search_each,
            redo=redo,
            client=client,
            on_progress=update,
        )
    failed = [result for result in summary.results if result.error]
    for result in failed:
        complain(f"{result.query}: {result.error}")
    for notice in summary.notices:
        complain(notice)
    if any(result.degraded for result in summary.results):
        complain("An MLLM request failed, so the search was cut short. Pass --redo to search again.")
    found = sum(result.present for result in summary.results)
    say(f"Segmenter: {model_name(summary.segmenter)}. Classes: {', '.join(source.labels)}.")
    say(
        f"Photos: {len(summary.results)} ({summary.resumed} done before). Target found: {found}. Failed: {len(failed)}."
    )
    say(f"Results: {out / 'results.jsonl'}. Review: {out / 'review.html'}.")
    raise Exit(1 if failed else 0)


@app.command(cls=o.WithPairs)
def fit(
    ref: o.Refs,
    out: Annotated[Path, Option(help="The profile to write.")],
    label: o.Labels = None,
    concept: o.Concepts = None,
    counterexample: o.Counter = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a profile that is there.")] = False,
    mask_orientation: o.Orientation = None,
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Search once and save a profile, so that queries need no MLLM."""
    from cgics_graph.cli.console import complain, progress, say
    from cgics_graph.cli.console import out as console
    from cgics_graph.profiles import fitting
    from cgics_graph.profiles.profile import Profile
    from cgics_graph.tracing.terminal import search_tree

    if out.exists():
        if not overwrite:
            raise OutputError(f"{out} exists, and may hold corrections. Choose another name, or pass --overwrite.")
        Profile.load(out)  # only a profile is ever replaced
    settings = o.settings_from(config, backend, base_url, model, set_)
    references = o.references_from(ref, mask_orientation)
    with progress("Searching"):
        profile = fitting.fit(
            references, settings, labels=label or (), concepts=concept, counterexamples=counterexample or ()
        )
    profile.save(out)
    for target, trace in zip(profile.targets, profile.traces, strict=True):
        for search in trace.searches:
            console.print(search_tree(search, trace.references[search.reference].name))
        concepts = ", ".join(f"{c.phrase} (RF {c.rf:.2f})" for c in target.concepts)
        say(f"{target.label}: {concepts or 'no concept; exemplars will carry it'}")
    if profile.degraded:
        complain("An MLLM request failed, so the search was cut short.")
    say(f"Saved {out}.")


app.command("eval")(evaluate)
app.add_typer(trace_app, name="trace")


@app.command()
def mcp(
    root: Annotated[list[Path], Option(help="A folder that the tool may read and write. Repeat for more.")],
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Serve the tool over MCP on standard input and output."""
    from cgics_graph.agents.mcp import mcp_server
    from cgics_graph.topology import build_graph

    mcp_server(root, build_graph(o.settings_from(config, backend, base_url, model, set_))).run()


app.command()(doctor)
