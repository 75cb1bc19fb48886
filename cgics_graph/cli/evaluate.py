"""`cgics eval`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from cgics_graph.cli import options as o
from cgics_graph.errors import InputError

_COLUMNS = {
    "mean_iou": "mean IoU",
    "miou_pooled": "pooled mIoU",
    "miou_per_episode": "per-episode mIoU",
    "cv": "CV %",
    "empty_on_absent": "empty when absent %",
    "wrongly_empty": "wrongly empty %",
}


def evaluate(
    out: Annotated[Path, Option(help="The report's folder. The same command resumes it.")],
    files: Annotated[list[Path] | None, Argument(metavar="[EPISODES.jsonl]...")] = None,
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
    backend: o.Backend = None,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    config: o.Config = None,
    set_: o.Set = None,
) -> None:
    """Measure accuracy and robustness on episode files or a standard benchmark."""
    from cgics_graph.cli.console import complain, progress, say
    from cgics_graph.evaluation import runner
    from cgics_graph.evaluation.datasets import benchmark_episodes
    from cgics_graph.evaluation.episodes import read_episodes

    settings = o.settings_from(config, backend, base_url, model, set_).merged(runner.PUBLISHED if published else None)
    if files and not benchmark:
        episodes = read_episodes(files)
    elif benchmark and data and not files:
        with progress("Drawing episodes"):
            episodes = benchmark_episodes(benchmark, data, out / f"truth-{benchmark}", fold or (), shots or 1, seed)
    else:
        raise InputError("Give either episode files, or --benchmark with --data.")
    with progress("Evaluating") as update:
        report = runner.evaluate(
            episodes,
            out,
            settings,
            protocols=protocol or ["standard"],
            shots=shots,
            sources=source or (),
            sample=sample,
            seed=seed,
            on_progress=update,
        )
    _print(report)
    for episode, error in report["errors"].items():
        complain(f"{episode}: {error}")
    say(f"Report: {out / 'report.html'}")
    raise Exit(1 if report["errors"] else 0)


def _print(report: dict[str, Any]) -> None:
    from rich.table import Table

    from cgics_graph.cli.console import out, say
    from cgics_graph.tracing.terminal import plain

    for name, rows in report["protocols"].items():
        figures = [figure for figure in _COLUMNS if any(figure in row for row in rows)]
        table = Table("", "", *(_COLUMNS[f] for f in figures), title=f"{name}, on {report['segmenter']['backend']}")
        for row in rows:
            table.add_row(
                row["condition"], plain(row["source"]), *(f"{row[f]:.1f}" if f in row else "" for f in figures)
            )
            if row["published"]:
                table.add_row("the paper's", ", ".join(f"{k} {v}" for k, v in row["published"].items()), style="dim")
        out.print(table)
    if loss := report.get("corruption_loss"):
        say(f"Average loss under corruption: {loss['percent']:.1f}% (the paper's: {loss['published_percent']}%).")
