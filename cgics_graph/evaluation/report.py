"""An evaluation's figures, as JSON and as a page."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from cgics_graph.evaluation.episodes import read_truth
from cgics_graph.evaluation.metrics import Scored, grouped, stability, summarise
from cgics_graph.evaluation.published import CORRUPTION_LOSS, published
from cgics_graph.io.drawing import COLOURS, data_url, overlay, shrink
from cgics_graph.io.files import write
from cgics_graph.io.images import load_photo
from cgics_graph.models.info import ModelInfo
from cgics_graph.pages.render import render
from cgics_graph.settings import Settings

WORST = 12


def write_report(out: Path, rows: Sequence[Scored], settings: Settings, segmenter: ModelInfo) -> dict[str, Any]:
    tables = {name: list(_table(name, group)) for name, group in grouped(rows, lambda r: r.protocol).items()}
    report: dict[str, Any] = {
        "segmenter": segmenter.model_dump(),
        "mllm": settings.mllm.model or "embedded",
        "search": settings.search.model_dump(),
        "protocols": tables,
        "errors": {row.trial.episode.id: row.score.error for row in rows if row.score.error},
    }
    if "corruption" in tables:
        clean, *damaged = (row["mean_iou"] for row in tables["corruption"] if row["source"] == "all")
        lost = clean - fmean(damaged)
        report["corruption_loss"] = {
            "points": lost,
            "percent": 100 * lost / clean if clean else 0,
            "published_percent": CORRUPTION_LOSS,
        }
    first = [row for row in rows if row.protocol == rows[0].protocol and not row.score.error]
    worst = sorted(first, key=lambda row: (row.score.iou, -row.score.score))[:WORST]
    spread = np.histogram([r.score.iou for r in first if r.trial.episode.query_mask], 10, (0, 1))[0].tolist()
    write(out / "report.json", json.dumps(report, indent=1))
    write(out / "report.html", render("report.html", report=report, worst=[_case(r) for r in worst], spread=spread))
    return report


def _table(protocol: str, rows: Sequence[Scored]) -> Iterator[dict[str, Any]]:
    sources = {row.trial.episode.source for row in rows}
    for condition, members in grouped(rows, lambda row: row.trial.condition).items():
        parts = {"all": members} | (grouped(members, lambda row: row.trial.episode.source) if len(sources) > 1 else {})
        if protocol == "standard":
            parts |= grouped(members, lambda row: "held-out third" if row.held_out else "other two thirds")
        for source, part in parts.items():
            figures = summarise(part) | (stability(part) if "selection" in protocol else {})
            paper = published(protocol, condition, source, sources) if len(part[0].trial.shots) == 1 else None
            yield {"condition": condition, "source": source, **figures, "published": paper}


def _case(row: Scored) -> dict[str, Any]:
    episode, (image, mask) = row.trial.episode, row.trial.shots[0]
    reference, query = (shrink(load_photo(path).pixels, 300) for path in (image, episode.query_image))
    if row.score.mask:
        query = overlay(query, row.score.mask.mask)
    if episode.query_mask:
        query = overlay(query, read_truth(episode.query_mask)[0], COLOURS[4], alpha=0)
    pictures = [data_url(overlay(reference, read_truth(mask)[0], COLOURS[4])), data_url(query)]
    return {"id": episode.id, "score": row.score, "pictures": pictures}
