"""Reports in the terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType

from cgics_graph.evaluation.figures import COSTS, FIGURES, basis, value_of
from cgics_graph.tracing.terminal import plain, table
from cgics_graph.tracing.wording import counted, setting

_COLUMNS = ("mean_iou", "miou_pooled", "miou_per_episode", "cv", "count_error", "empty_on_absent", "wrongly_empty")
_SHOWN_WITH_BASIS = ("mean_iou", "empty_on_absent", "wrongly_empty")
_HEADING_WIDTH = 8  # so that the figures fit a terminal of 80 columns
_EPISODES_NAMED = 5


def report(report: dict[str, Any]) -> Group:
    lines: list[RenderableType] = []
    for protocol, rows in report["protocols"].items():
        names = [name for name in _COLUMNS if any(name in row for row in rows)]
        several = len({row["condition"] for row in rows}) > 1
        cells = [
            [_label(row, several), *(_cell(row, name, name in _SHOWN_WITH_BASIS) for name in names)] for row in rows
        ]
        title = f"{protocol}, on {report['segmenter']['backend']} (all in %, with 95% intervals)"
        headings = [textwrap.fill(FIGURES[name].title, _HEADING_WIDTH) for name in names]
        lines.append(table(title, ["", *headings], cells))
        for row in rows:
            about = f"{row['condition']}: " if several else ""
            if row["source"] == "all" and len(report["sources"]) > 1 and "mean_of_sources" in row:
                lines.append(plain(f"{about}Mean of the sources' IoU: {_cell(row, 'mean_of_sources', True)}"))
            if row["published"]:
                theirs = ", ".join(f"{name} {value}" for name, value in row["published"].items())
                lines.append(plain(f"{about}Beside the paper's: {theirs}", "dim"))
    if loss := report.get("corruption_loss"):
        theirs = f" (the paper's: {loss['published_percent']}%)" if loss["published_percent"] else ""
        lines.append(plain(f"Average loss under corruption: {loss['percent']:.1f}%{theirs}."))
    return Group(*lines, *map(plain, report["notes"]))


def comparison(report: dict[str, Any]) -> Group:
    rows = report["differences"]
    several = len({(row["protocol"], row["condition"]) for row in rows}) > 1
    differences = [
        [_label(row, several), row["pairs"], _cell(row["a"], "mean_iou"), _cell(row["b"], "mean_iou"), _gap(row)]
        for row in rows
    ]
    others = [
        [FIGURES[name].title, _cell(rows[0]["a"], name), _cell(rows[0]["b"], name)]
        for name in ("count_error", "empty_on_absent", "wrongly_empty", *COSTS)
        if name in rows[0]["a"]
    ]
    episodes = [
        [e["id"], f"{e['a']:.1f}", f"{e['b']:.1f}", f"{e['difference']:+.1f}"] for e in report["most_different"]
    ]
    sides = [f"{letter.upper()}: {side['name']}" for letter, side in report["sides"].items()]
    settings = [[name, *map(setting, values)] for name, values in report["settings"].items()]
    return Group(
        table("Settings that differ", ["", *sides], settings),
        table("Mean IoU, in %", ["", "Episodes", "A", "B", "Paired difference, B - A (95% interval)"], differences),
        table("Other figures, and the cost of an episode (time in seconds)", ["", "A", "B"], others),
        table("Episodes that differ most", ["", "A", "B", "B - A"], episodes),
        plain(f"{report['verdict']}.", "bold"),
    )


def troubles(run: dict[str, Any]) -> Iterator[str]:
    """The failed and degraded episodes of a report, or of one side of a comparison."""
    side = f"{run['name']}: " if "name" in run else ""
    for episode, error in run["errors"].items():
        yield f"{side}{episode}: {error}"
    if run["errors"]:
        yield f"{side}{counted(len(run['errors']), 'episode')} failed. No figure counts a failed trial."
    if run["degraded"]:
        yield (
            f"{side}{counted(len(run['degraded']), 'episode')} degraded, because the MLLM failed or gave no usable "
            f"name: {_some(run['degraded'])}. The figures count them, and the same command tries them again."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_EPISODES_NAMED]) + (", ..." if len(names) > _EPISODES_NAMED else "")


def _label(row: dict[str, Any], with_condition: bool) -> str:
    if not with_condition:
        return row["source"]
    return row["condition"] if row["source"] == "all" else f"  {row['source']}"


def _cell(row: dict[str, Any], name: str, with_basis: bool = False) -> str:
    value = value_of(row, name)
    if value is None:
        return ""
    text = f"{value:.{FIGURES[name].digits}f}"
    return f"{text} [{basis(row, name, short=True)}]" if with_basis else text


def _gap(row: dict[str, Any]) -> str:
    if "difference" not in row:
        return ""
    low, high = row["interval"]
    return f"{row['difference']:+.1f} ({low:+.1f} to {high:+.1f})"
