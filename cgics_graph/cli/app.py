"""The application that holds all the commands."""

from typer import Typer

from cgics_graph.cli.demo import demo
from cgics_graph.cli.doctor import doctor
from cgics_graph.cli.evaluate import evaluate
from cgics_graph.cli.fit import fit
from cgics_graph.cli.mcp import mcp
from cgics_graph.cli.options import WithPairs
from cgics_graph.cli.results import export, review
from cgics_graph.cli.segment import improve, segment
from cgics_graph.cli.traces import trace_app
from cgics_graph.cli.ui import ui

app = Typer(
    help="Segment by example: show a photo with a mask, and find the same kind of thing in other photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(ui)
app.command(cls=WithPairs)(segment)
app.command()(review)
app.command()(improve)
app.command()(export)
app.command(cls=WithPairs)(fit)
app.command("eval")(evaluate)
app.add_typer(trace_app, name="trace")
app.command()(mcp)
app.command()(doctor)
