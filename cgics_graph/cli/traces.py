"""`cgics trace`."""

import io
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from cgics_graph.cli.options import assignments
from cgics_graph.errors import InputError, OutputError

trace_app = Typer(help="Look at, compare, sum up and replay traces.", no_args_is_help=True, rich_markup_mode=None)
Traces = Annotated[list[Path], Argument(metavar="TRACE...")]


@trace_app.command()
def show(paths: Traces) -> None:
    """Draw the search tree."""
    from cgics_graph.cli.console import out
    from cgics_graph.tracing import terminal
    from cgics_graph.tracing.schema import Trace

    for path in paths:
        out.print(terminal.show(Trace.load(path)))


@trace_app.command()
def html(paths: Traces, out: Annotated[Path | None, Option(help="Default: beside the trace.")] = None) -> None:
    """Write a trace as one offline page."""
    from cgics_graph.cli.console import say
    from cgics_graph.pages.trace import write_trace_page

    if out and len(paths) > 1:
        raise InputError("--out takes one trace. Without it, each page is written beside its trace.")
    for path in paths:
        page = out or path.with_suffix(".html")
        if page.exists() and (page.suffix.lower() not in (".html", ".htm") or page.samefile(path)):
            raise OutputError(f"{page} exists and is not a page. Choose another name.")
        write_trace_page(path, page)
        say(page)


@trace_app.command()
def stats(
    folder: Annotated[Path, Argument(metavar="DIR", help="A result or evaluation folder, or any folder of traces.")],
    file: Annotated[
        Path | None, Argument(metavar="[FILE.csv]", help="Where --csv writes. Default: the screen.")
    ] = None,
    csv: Annotated[bool, Option("--csv", help="A row for each node of each search tree.")] = False,
) -> None:
    """Show which concepts win, why searches stop, and where time and tokens go. Exit status 1: a trace is damaged."""
    from cgics_graph.cli.console import complain, out
    from cgics_graph.io.files import write
    from cgics_graph.tracing import stats as statistics

    if file and not (csv and file.suffix.lower() == ".csv"):
        raise InputError("Give one folder. To write its rows to a file, add --csv and a name that ends in .csv.")
    faults: list[InputError] = []
    traces = statistics.read_traces(folder, faults.append)
    try:
        if file:
            text = io.StringIO()
            statistics.write_csv(traces, text)
            write(file, text.getvalue().encode("utf-8-sig"))  # Excel reads a file as UTF-8 only with this mark
        elif csv:
            statistics.write_csv(traces, sys.stdout)
        else:
            out.print(statistics.show(statistics.tally(traces)))
    finally:
        for fault in faults:
            complain(f"Left out: {fault}")
    raise Exit(1 if faults else 0)


@trace_app.command()
def diff(first: Path, second: Path) -> None:
    """Set two runs side by side."""
    from cgics_graph.cli.console import out
    from cgics_graph.tracing import terminal
    from cgics_graph.tracing.schema import Trace

    out.print(terminal.diff(Trace.load(first), Trace.load(second)))


@trace_app.command()
def replay(
    paths: Traces,
    set_: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Such as stop_threshold=0.6.")] = None,
) -> None:
    """Search again from the record, with no model. Exit status 1: it disagrees, or cannot tell."""
    from cgics_graph.cli.console import out, say
    from cgics_graph.tracing import replay as replaying
    from cgics_graph.tracing.schema import Trace
    from cgics_graph.tracing.terminal import search_tree

    changes, failed = {name.removeprefix("search."): value for name, value in assignments(set_).items()}, False
    for path in paths:
        again = replaying.replay(Trace.load(path), **changes)
        for search in again.searches:
            out.print(search_tree(search))
        winner = repr(again.concept) if again.concept else "no concept"
        if again.missing:
            say(f"The record does not reach that far: {again.missing}.")
        elif changes:
            say(f"With these settings, {winner} would have won{', as before' if again.same else ''}.")
        else:
            say(f"Confirmed: {winner} wins." if again.same else f"The replay disagrees with the record: {winner} wins.")
        failed |= bool(again.missing) or not (changes or again.same)
    raise Exit(int(failed))
