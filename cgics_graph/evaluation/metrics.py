"""The figures. Every IoU, share and error that leaves this module is a percentage."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, pstdev
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from cgics_graph.evaluation.intervals import Stratum, estimate
from cgics_graph.evaluation.protocols import Trial
from cgics_graph.masks import Region

T = TypeVar("T")
RIGHT_IOU = 0.5  # an answer with at least this IoU counts as right
HISTOGRAM_BINS = 10


class Score(BaseModel):
    """A line of `trials.jsonl`. The fields after `mask` are missing from the lines that release 0.2.0 wrote."""

    key: str
    intersection: int = 0
    union: int = 0
    present: bool = False
    concept: str | None = None
    score: float = 0
    presence: float = 0
    degraded: bool = False
    seconds: float = 0
    requests: int = 0
    tokens: int = 0
    error: str | None = None
    mask: Region | None = None
    episode: str | None = None
    truth_area: int | None = None
    instances: int | None = None
    mllm: str | None = None
    trace: str | None = None
    """The trace's path in the folder."""
    run_id: str | None = None

    @property
    def iou(self) -> float:
        return self.intersection / self.union if self.union else float(not self.error)

    @property
    def final(self) -> bool:
        """A trial that failed, or whose search was cut short, is tried again on resuming."""
        return not (self.error or self.degraded)


@dataclass(frozen=True)
class Scored:
    protocol: str
    trial: Trial
    score: Score

    @property
    def absent(self) -> bool:
        """Whether the query lacks the target: it has no mask, or an empty one."""
        return not self.trial.episode.query_mask or self.score.truth_area == 0


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_source(row: Scored) -> str:
    return row.trial.episode.source


def _by_class(row: Scored) -> str:
    return row.trial.episode.category


def _each_iou(row: Scored) -> tuple[float, float]:
    return 100 * row.score.iou, 1


def _pixels(row: Scored) -> tuple[float, float]:
    return (100 * row.score.intersection, row.score.union) if row.score.union else _each_iou(row)


def strata(
    rows: Sequence[Scored],
    measure: Callable[[Scored], tuple[float, float]],
    levels: Sequence[Callable[[Scored], Hashable]] = (),
    weight: float = 1,
) -> list[Stratum]:
    """Rows split by each of `levels` in turn, with the same weight for every group of a level.

    An episode's trials share their query, so they count as one observation.
    """
    if levels:
        groups = grouped(rows, levels[0]).values()
        return [part for group in groups for part in strata(group, measure, levels[1:], weight / len(groups))]
    episodes = grouped(rows, lambda row: row.trial.episode.id).values()
    sums = np.array([np.sum([measure(row) for row in trials], axis=0) for trials in episodes], float)
    return [Stratum(weight, tops=sums[:, 0], bottoms=sums[:, 1])]


def accuracy(rows: Sequence[Scored]) -> dict[str, Any]:
    """The four means of IoU that `figures.FIGURES` defines, with their intervals."""
    means = {
        "mean_iou": estimate(strata(rows, _each_iou)),
        "mean_of_sources": estimate(strata(rows, _each_iou, [by_source])),
        "miou_pooled": estimate(strata(rows, _pixels, [by_source, _by_class])),
        "miou_per_episode": estimate(strata(rows, _each_iou, [by_source, _by_class])),
    }
    figures: dict[str, Any] = {name: mean.value for name, mean in means.items()}
    figures["intervals"] = {name: [mean.low, mean.high] for name, mean in means.items()}
    return figures


def summarise(rows: Sequence[Scored]) -> dict[str, Any]:
    """A row of the report. A trial that failed gave no answer, so it is counted apart from those that did."""
    answered = [row for row in rows if not row.score.error]
    present = [row for row in answered if not row.absent]
    absent = [row for row in answered if row.absent]
    figures: dict[str, Any] = {
        "trials": len(rows),
        "present_targets": len(present),
        "absent_targets": len(absent),
        "errors": len(rows) - len(answered),
        "degraded": sum(row.score.degraded for row in rows),
        "score_auroc": _ranking([row.score for row in answered]),
    }
    if present:
        ious = [row.score.iou for row in present]
        figures |= accuracy(present) | _counting(present)
        figures["wrongly_empty_count"] = sum(not row.score.present for row in present)
        figures["wrongly_empty"] = 100 * figures["wrongly_empty_count"] / len(present)
        figures["mean_iou_failures_as_zero"] = 100 * sum(ious) / sum(not row.absent for row in rows)
        figures["histogram"] = np.histogram(ious, HISTOGRAM_BINS, (0, 1))[0].tolist()
    if absent:
        figures["empty_on_absent_count"] = sum(not row.score.present for row in absent)
        figures["empty_on_absent"] = 100 * figures["empty_on_absent_count"] / len(absent)
    if answered:
        for cost in ("seconds", "requests", "tokens"):
            figures[cost] = fmean(getattr(row.score, cost) for row in answered)
    return figures


def _counting(rows: Sequence[Scored]) -> dict[str, float]:
    pairs = [(row.score.instances, row.trial.episode.count) for row in rows]
    errors = [abs(found - true) / true for found, true in pairs if true and found is not None]
    return {"count_error": 100 * median(errors), "counted": len(errors)} if errors else {}


def _ranking(scores: Sequence[Score]) -> float | None:
    """The chance, from 0 to 1, that a right answer has a higher score than a wrong one. A tie counts as a half."""
    right = np.sort([score.score for score in scores if score.iou >= RIGHT_IOU])
    wrong = np.sort([score.score for score in scores if score.iou < RIGHT_IOU])
    if not len(right) or not len(wrong):
        return None
    beaten = [np.searchsorted(wrong, right, side) for side in ("left", "right")]
    return float(np.mean(beaten) / len(wrong))


def stability(rows: Sequence[Scored]) -> dict[str, float]:
    """The deviation over references for each query, averaged over queries; CV is that over the mean IoU."""
    by_query = grouped((row for row in rows if not row.score.error), lambda row: row.trial.episode.id)
    queries = [[100 * row.score.iou for row in trials] for trials in by_query.values() if len(trials) > 1]
    if not queries:
        return {}
    deviation = fmean(map(pstdev, queries))
    mean = fmean(map(fmean, queries))
    return {"std": deviation, "cv": 100 * deviation / mean if mean else 0}
