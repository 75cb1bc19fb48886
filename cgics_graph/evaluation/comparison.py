"""Two settings on the same episodes. Each has an evaluation folder of its own, and their answers are paired."""

import json
import os
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from cgics_graph.batch.resumable import resumable
from cgics_graph.errors import SettingsError
from cgics_graph.evaluation import figures
from cgics_graph.evaluation.cases import Gallery
from cgics_graph.evaluation.intervals import estimate
from cgics_graph.evaluation.metrics import Scored, strata, summarise
from cgics_graph.evaluation.protocols import Plan
from cgics_graph.evaluation.report import Results, parts
from cgics_graph.evaluation.runner import Progress, run_plan
from cgics_graph.io.files import read_text, write
from cgics_graph.models import registry
from cgics_graph.pages.render import render
from cgics_graph.settings import Settings
from cgics_graph.tracing.wording import flattened

SIDES = ("a", "b")
MOST_DIFFERENT = 12
_OUTPUTS = (*SIDES, "report.json", "report.html", "cases", "evaluation.json")


class Comparison(BaseModel):
    format: Literal["cgics-comparison"] = "cgics-comparison"
    version: Literal[1] = 1
    made_with: dict[str, Any] = {}
    """Empty, because each side's folder says what it was made with."""


@dataclass(frozen=True)
class Side:
    name: str
    settings: Settings


def load_sides(files: Sequence[Path], load: Callable[[Path], Settings]) -> list[Side]:
    """The settings of two files. Variables apply to both, so they may neither hide a difference nor share a key."""
    sides = [Side(str(file), load(file)) for file in files]
    variables = {name.upper() for name, value in os.environ.items() if value}

    first, second = (flattened(tomllib.loads(read_text(file))) for file in files)
    for name in first | second:
        variable = f"CGICS_{name.replace('.', '__')}".upper()
        if variable in variables and first.get(name) != second.get(name):
            raise SettingsError(f"{variable} would override {name}, in which the two files differ. Unset it.")

    hosts = {urlsplit(side.settings.mllm.base_url).netloc for side in sides if side.settings.mllm.base_url}
    if len(hosts) > 1 and "CGICS_MLLM__API_KEY" in variables:
        raise SettingsError(
            "CGICS_MLLM__API_KEY would be sent to both endpoints. Unset it, and give each file its own mllm.api_key."
        )
    return sides


def compare(plan: Plan, out: Path, sides: Sequence[Side], on_progress: Progress) -> dict[str, Any]:
    """Run or resume both sides, write the report and return it. Every difference is the second less the first."""

    def run(position: int) -> tuple[Results, dict[str, Any]]:
        def progress(done: int, total: int) -> None:
            on_progress(position * total + done, len(sides) * total)

        # Each side starts cold. The second would otherwise look faster, on the first one's encodings.
        registry.reset()
        return run_plan(plan, out / SIDES[position], sides[position].settings, progress)

    with resumable(out / "comparison.json", Comparison(), _OUTPUTS):
        first, first_report = run(0)
        second, second_report = run(1)
        return _write(out, sides, (first, second), (first_report, second_report))


def _write(out: Path, sides: Sequence[Side], results: Sequence[Results], reports: Sequence[Any]) -> dict[str, Any]:
    first, second = results
    partner = {id(row): other for row, other in zip(first.rows, second.rows, strict=True)}

    def other(row: Scored) -> Scored:
        return partner[id(row)]

    def gap(row: Scored) -> float:
        return 100 * (other(row).score.iou - row.score.iou)

    def paired(rows: Sequence[Scored]) -> list[Scored]:
        return [row for row in rows if not (row.score.error or other(row).score.error)]

    def difference(rows: Sequence[Scored]) -> dict[str, Any]:
        present = [row for row in rows if not row.absent]
        entry = {"a": summarise(rows), "b": summarise([other(row) for row in rows]), "pairs": len(present)}
        if not present:
            return entry
        mean = estimate(strata(present, lambda row: (gap(row), 1)), limits=(-100, 100))
        wins = {"a_better": sum(gap(row) < 0 for row in present), "b_better": sum(gap(row) > 0 for row in present)}
        return entry | wins | {"difference": mean.value, "interval": [mean.low, mean.high]}

    lead = first.lead
    conditions = sorted(first.conditions.items(), key=lambda item: item[0] != lead)
    differing = sorted(filter(gap, paired(first.conditions[lead])), key=lambda row: -abs(gap(row)))[:MOST_DIFFERENT]
    report = {
        "sides": {
            letter: {"name": side.name} | {name: own[name] for name in ("segmenter", "mllm", "errors", "degraded")}
            for letter, side, own in zip(SIDES, sides, reports, strict=True)
        },
        "settings": _settings_that_differ(first.settings, second.settings),
        "episodes": reports[0]["episodes"],
        "differences": [
            {"protocol": protocol, "condition": condition, "source": source, **difference(paired(part))}
            for (protocol, condition), rows in conditions
            for source, part in parts(rows)
        ],
        "most_different": [
            {"id": r.trial.episode.id, "a": 100 * r.score.iou, "b": 100 * other(r).score.iou, "difference": gap(r)}
            for r in differing
        ],
    }
    report["verdict"] = _verdict(report["differences"][0], sides)
    write(out / "report.json", json.dumps(report, indent=1))

    gallery = Gallery(out, first.plan.seed, first.settings.photos.bands)
    for row in differing:
        gallery.add(_contrast(row, other(row)), {"A": (row, first.out), "B": (other(row), second.out)})
    write(out / "report.html", render("comparison.html", report=report, cases=gallery.cases, figures=figures))
    return report


def _settings_that_differ(first: Settings, second: Settings) -> dict[str, list[Any]]:
    a, b = (flattened(settings.model_dump(mode="json")) for settings in (first, second))
    differing = {name: [a[name], b[name]] for name in a if a[name] != b[name]}
    if first.mllm.extra_body != second.mllm.extra_body:  # it may hold a secret
        differing["mllm.extra_body"] = ["(not shown)", "(not shown)"]
    return differing


def _verdict(lead: dict[str, Any], sides: Sequence[Side]) -> str:
    if "difference" not in lead:
        return "No episode with a target was answered by both"
    low, high = lead["interval"]
    if low <= 0 <= high:
        return f"No clear difference between {sides[0].name} and {sides[1].name}"
    worse, better = sides if low > 0 else sides[::-1]
    return f"{better.name} beats {worse.name} by {abs(lead['difference']):.1f} points of IoU"


def _contrast(first: Scored, second: Scored) -> str:
    if first.absent:
        return f"The target was absent, yet {'A' if first.score.present else 'B'} drew a mask."
    return f"IoU {100 * first.score.iou:.0f}% with A, {100 * second.score.iou:.0f}% with B."
