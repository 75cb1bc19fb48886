"""An evaluation's figures, as JSON and as a page."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from cgics_graph.evaluation import figures
from cgics_graph.evaluation.cases import Case, Gallery, verdict
from cgics_graph.evaluation.metrics import Scored, by_source, grouped, stability, summarise
from cgics_graph.evaluation.protocols import FULL, Plan
from cgics_graph.evaluation.published import Paper, against_paper
from cgics_graph.io.files import write
from cgics_graph.models.info import ModelInfo
from cgics_graph.pages.render import render
from cgics_graph.settings import Settings

WORST_OF_THE_LEAD = 12
WORST_OF_OTHERS = 4
MOST_ABSENT = 4
ALL = "all"


@dataclass(frozen=True)
class Results:
    out: Path
    plan: Plan
    settings: Settings
    segmenter: ModelInfo
    rows: list[Scored]

    @property
    def mllm(self) -> str:
        """As the traces name it, since a graph may have a proposer of its own."""
        names = sorted({row.score.mllm for row in self.rows if row.score.mllm})
        return ", ".join(names) or self.settings.mllm.model or "embedded"

    @property
    def conditions(self) -> dict[tuple[str, str], list[Scored]]:
        """The rows of each protocol's conditions."""
        return grouped(self.rows, lambda row: (row.protocol, row.trial.condition))

    @property
    def lead(self) -> tuple[str, str]:
        """The protocol and condition that a report begins with: the nearest to ordinary use."""
        return min(self.conditions, key=lambda key: (key[0] != "standard", key[1] != FULL))


def write_report(results: Results) -> dict[str, Any]:
    paper = against_paper(results.plan, results.settings, results.segmenter, results.mllm)
    tables: dict[str, list[dict[str, Any]]] = {}
    for (protocol, condition), rows in results.conditions.items():
        tables.setdefault(protocol, []).extend(_table(protocol, condition, rows, paper))
    scores = [(row.trial.episode.id, row.score) for row in results.rows]
    report: dict[str, Any] = {
        "segmenter": results.segmenter.model_dump(),
        "mllm": results.mllm,
        "search": results.settings.search.model_dump(),
        "episodes": len(results.plan.episodes),
        "sources": sorted({episode.source for episode in results.plan.episodes}),
        "protocols": tables,
        "errors": {episode: score.error for episode, score in scores if score.error},
        "degraded": list(dict.fromkeys(episode for episode, score in scores if score.degraded)),
        "notes": paper.notes,
    }
    if loss := _corruption_loss(tables.get("corruption", [])):
        report["corruption_loss"] = loss | {"published_percent": paper.corruption_loss}
    write(results.out / "report.json", json.dumps(report, indent=1))

    gallery = Gallery(results.out, results.plan.seed, results.settings.photos.bands)
    worst = _worst(results, gallery)
    page = render("report.html", report=report, lead=results.lead, worst=worst, cases=gallery.cases, figures=figures)
    write(results.out / "report.html", page)
    return report


def parts(rows: Sequence[Scored]) -> list[tuple[str, Sequence[Scored]]]:
    """All of the rows, and then each source's if there are several."""
    sources = grouped(rows, by_source)
    if len(sources) == 1:
        return [(ALL, rows)]
    # Episodes that name no source have the source "all", which must not pass for the total.
    return [(ALL, rows), *(("(no source)" if name == ALL else name, part) for name, part in sources.items())]


def _table(protocol: str, condition: str, rows: Sequence[Scored], paper: Paper) -> Iterator[dict[str, Any]]:
    for source, part in parts(rows):
        row = {"condition": condition, "source": source, **summarise(part)}
        if "selection" in protocol:
            row |= stability(part)
        yield row | {"published": paper.figures(protocol, condition) if source == ALL else None}


def _corruption_loss(table: Sequence[dict[str, Any]]) -> dict[str, float] | None:
    means = {row["condition"]: row["mean_iou"] for row in table if row["source"] == ALL and "mean_iou" in row}
    clean = means.pop("clean", None)
    if clean is None or not means:
        return None
    lost = clean - fmean(means.values())
    return {"points": lost, "percent": 100 * lost / clean if clean else 0}


def _worst(results: Results, gallery: Gallery) -> dict[tuple[str, str], list[Case]]:
    """Each condition's lowest IoUs. Among equals, the most confident mistake comes first."""
    worst = {}
    lead = results.lead
    for key, rows in results.conditions.items():
        imperfect = [row for row in rows if not row.score.error and row.score.iou < 1]
        imperfect.sort(key=lambda row: (row.score.iou, -row.score.score))
        # Every mask drawn on an absent target has an IoU of 0, and these must not crowd out all other mistakes.
        most = WORST_OF_THE_LEAD if key == lead else WORST_OF_OTHERS
        absent = [row for row in imperfect if row.absent]
        present = [row for row in imperfect if not row.absent]
        shown = absent[: max(MOST_ABSENT, most - len(present))]
        shown += present[: most - len(shown)]
        worst[key] = [gallery.add(verdict(row), {"Answer": (row, results.out)}) for row in shown]
    return worst
