"""The figures. Each mIoU is a percentage, averaged over classes and then over sources or folds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from cgics_graph.evaluation.protocols import Trial
from cgics_graph.masks import Region

T = TypeVar("T")
RESAMPLES = 1000


class Score(BaseModel):
    """A line of `trials.jsonl`. A trial that failed counts as an IoU of zero, and is tried again on resuming."""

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

    @property
    def iou(self) -> float:
        return self.intersection / self.union if self.union else float(not self.error)


@dataclass(frozen=True)
class Scored:
    protocol: str
    trial: Trial
    score: Score
    held_out: bool = False


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def accuracy(rows: Sequence[Scored]) -> dict[str, Any]:
    """Three means with 95% intervals from a seeded Bayesian bootstrap over episodes, which never empties a class.

    `mean_iou` is the plain mean over episodes. `miou_pooled` pools a class's intersections and unions, as the
    field does. `miou_per_episode` averages a class's IoUs, as the paper does.
    """
    weights = np.vstack([np.ones(len(rows)), np.random.default_rng(0).exponential(size=(RESAMPLES, len(rows)))])
    intersections, unions, ious = np.array([(r.score.intersection, r.score.union, r.score.iou) for r in rows]).T
    episodes = [row.trial.episode for row in rows]
    sources = [
        list(grouped(members, lambda i: episodes[i].category).values())
        for members in grouped(range(len(rows)), lambda i: episodes[i].source).values()
    ]

    def over_classes(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        def ratio(members: list[int]) -> np.ndarray:
            return weights[:, members] @ top[members] / np.maximum(weights[:, members] @ bottom[members], 1e-12)

        return np.mean([np.mean([ratio(members) for members in classes], 0) for classes in sources], 0)

    means = {
        "mean_iou": weights @ ious / weights.sum(1),
        "miou_pooled": over_classes(intersections, unions),
        "miou_per_episode": over_classes(ious, np.ones(len(rows))),
    }
    figures: dict[str, Any] = {name: 100 * float(values[0]) for name, values in means.items()}
    figures["intervals"] = {name: (100 * np.percentile(v[1:], [2.5, 97.5])).tolist() for name, v in means.items()}
    return figures


def summarise(rows: Sequence[Scored]) -> dict[str, Any]:
    present = [row for row in rows if row.trial.episode.query_mask]
    absent = [row.score for row in rows if not row.trial.episode.query_mask]
    figures: dict[str, Any] = {"present_targets": len(present), "absent_targets": len(absent)}
    if present:
        figures |= accuracy(present) | {"wrongly_empty": 100 * fmean(not r.score.present for r in present)}
    if absent:
        figures["empty_on_absent"] = 100 * fmean(not (score.present or score.error) for score in absent)
    figures["score_auroc"] = _ranking([row.score for row in rows])
    figures["errors"] = sum(bool(row.score.error) for row in rows)
    figures["degraded"] = sum(row.score.degraded for row in rows)
    return figures | {name: fmean(getattr(r.score, name) for r in rows) for name in ("seconds", "requests", "tokens")}


def _ranking(scores: Sequence[Score]) -> float | None:
    """How often a right answer (IoU of a half or more, or rightly empty) has a higher score than a wrong one."""
    right, wrong = (np.sort([s.score for s in scores if (s.iou >= 0.5) == kind]) for kind in (True, False))
    if not len(right) or not len(wrong):
        return None
    return float(np.mean([np.searchsorted(wrong, right, side) for side in ("left", "right")]) / len(wrong))


def stability(rows: Sequence[Scored]) -> dict[str, float]:
    """The deviation over references for each query, averaged over queries; CV is that over the mean IoU."""
    queries = [
        [100 * r.score.iou for r in g] for g in grouped(rows, lambda r: r.trial.episode.id).values() if len(g) > 1
    ]
    if not queries:
        return {}
    deviation, mean = fmean(map(pstdev, queries)), fmean(map(fmean, queries))
    return {"std": deviation, "cv": 100 * deviation / mean if mean else 0}
