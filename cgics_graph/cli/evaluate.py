"""`cgics eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from cgics_graph.cli import options as o
from cgics_graph.errors import InputError

if TYPE_CHECKING:
    from cgics_graph.settings import Settings


@o.grouped
def evaluate(
    *,
    files: Annotated[list[Path] | None, Argument(metavar="[EPISODES.jsonl]...")] = None,
    out: Annotated[Path, Option(help="The report's folder. The same command resumes it.")],
    compare: Annotated[
        tuple[Path, Path] | None, Option(metavar="A.toml B.toml", help="Run two settings files on the same episodes.")
    ] = None,
    benchmark: Annotated[str | None, Option(help="pascal-5i, coco-20i, lvis-92i or fss-1000.")] = None,
    data: Annotated[Path | None, Option(help="The benchmark's download.")] = None,
    fold: Annotated[list[int] | None, Option(help="Default: every fold.")] = None,
    shots: Annotated[int | None, Option(min=1, help="References for each episode.")] = None,
    protocol: Annotated[
        list[str] | None,
        Option(help="standard, shots, profile, selection, corruption, ablation or ablation-selection."),
    ] = None,
    source: Annotated[list[str] | None, Option(help="Only episodes from this source.")] = None,
    sample: Annotated[int | None, Option(min=1, help="Only this many episodes, drawn with the seed.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    published: Annotated[bool, Option("--published", help="Switch off our additions to the method.")] = False,
    options: o.SettingsOptions,
) -> None:
    """Measure accuracy and robustness on episode files or a standard benchmark. Exit status 1: an episode failed."""
    from cgics_graph.cli import console
    from cgics_graph.evaluation import comparison, terminal
    from cgics_graph.evaluation.datasets import benchmark_episodes
    from cgics_graph.evaluation.episodes import read_episodes
    from cgics_graph.evaluation.protocols import make_plan
    from cgics_graph.evaluation.published import PUBLISHED
    from cgics_graph.evaluation.runner import run_plan

    def load(config: Path | None = None) -> "Settings":
        return options.load(config).merged(PUBLISHED if published else None)

    if compare and options.config:
        raise InputError("--compare takes the place of --config. Put what the two share in both files, or in --set.")
    sides = comparison.load_sides(compare, load) if compare else [comparison.Side("", load())]
    if files and not benchmark:
        episodes = read_episodes(files)
    elif benchmark and data and not files:
        with console.progress("Drawing episodes"):
            episodes = benchmark_episodes(benchmark, data, out / f"truth-{benchmark}", fold or (), shots or 1, seed)
    else:
        raise InputError("Give either episode files, or --benchmark with --data.")
    plan = make_plan(episodes, protocol or ["standard"], shots, source or (), sample, seed)

    with console.progress("Evaluating") as update:
        if compare:
            report = comparison.compare(plan, out, sides, update)
        else:
            report = run_plan(plan, out, sides[0].settings, update)[1]
    console.out.print(terminal.comparison(report) if compare else terminal.report(report))
    runs = list(report["sides"].values()) if compare else [report]
    for run in runs:
        for line in terminal.troubles(run):
            console.complain(line)
    console.say(f"Report: {out / 'report.html'}")
    raise Exit(1 if any(run["errors"] for run in runs) else 0)
