"""Run episodes, and keep the cues of each of lite's decisions beside the right answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from rich.progress import track

from calibration.pairings import Case, cases_of
from cgics_graph import Settings, build_graph
from cgics_graph.evaluation.episodes import EvalEpisode, read_truth
from cgics_graph.masks import iou
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm import Proposer
from cgics_graph.segmenters.lite.fitted import Weights
from cgics_graph.segmenters.lite.maps import resized
from cgics_graph.segmenters.lite.segmenter import LiteSegmenter

PIXELS = 2000  # sampled from each map
COLD_CHANCE = 0.03  # pixels that are neither warm nor the target are most of a photo, and are sampled this much less
LUKEWARM = 0.25
CACHE_MB = 6000  # enough to keep every photo's encodings from one round to the next


class Samples(NamedTuple):
    source: str
    decision: str
    cues: dict[str, np.ndarray]
    truth: np.ndarray
    weights: np.ndarray
    """How many pixels each sample stands for."""


@dataclass
class Recorder(Weights):
    """Weights that remember the first cues that they are given for each decision, which are the whole query's."""

    asked: dict[str, dict[str, Any]] = field(default_factory=dict)

    def log_odds(self, decision: str, **cues: Any) -> Any:
        self.asked.setdefault(decision, cues)
        return super().log_odds(decision, **cues)


class _NoNames(Proposer):
    def propose(self, example: Any, ask: Ask, settings: Any) -> Reply:
        return Reply()


def recording_graph(recorder: Recorder) -> Any:
    settings = Settings(segmenter={"backend": "lite", "cache_mb": CACHE_MB}, search={"restarts": 0, "tiles": False})
    return build_graph(settings, proposer=_NoNames(), segmenter=LiteSegmenter(settings.segmenter, recorder))


def record(episodes: Sequence[EvalEpisode], graph: Any, recorder: Recorder) -> list[Samples]:
    samples = []
    for episode in track(episodes, "Recording"):
        for case in cases_of(episode):
            recorder.asked.clear()
            # A present target is drawn however doubtful it seems. A damaged reference teaches presence only, since
            # it would loosen the outlines that sound ones get.
            is_drawn = case.truth is not None and not case.is_damaged
            search = {"absence": False} if is_drawn else {"presence_threshold": 1}
            given = {"references": case.references, "query": case.query}
            mask = graph.invoke(given, context={"search": search})["mask"]
            samples += [_labelled(case, decision, cues, mask) for decision, cues in recorder.asked.items()]
    return samples


def _labelled(case: Case, decision: str, cues: dict[str, Any], mask: np.ndarray) -> Samples:
    def one(answer: float) -> Samples:
        values = {name: np.array([cue]) for name, cue in cues.items()}
        return Samples(case.source, decision, values, np.array([answer]), np.ones(1))

    if decision.endswith("presence"):
        return one(float(case.truth is not None))
    assert case.truth
    truth, counts = read_truth(case.truth)
    if decision.endswith("quality"):
        return one(iou(mask & counts, truth))

    shape = cues["heat"].shape
    share, counted = resized(truth, shape).ravel(), resized(counts, shape).ravel()
    chance = np.where((share > 0) | (cues["heat"].ravel() > LUKEWARM), 1, COLD_CHANCE)
    chosen = np.random.default_rng(0).choice(chance.size, PIXELS, p=chance / chance.sum())
    values = {name: np.broadcast_to(cue, shape).ravel()[chosen] for name, cue in cues.items()}
    inside = share[chosen] / np.maximum(counted[chosen], 1e-6)
    return Samples(case.source, decision, values, inside, counted[chosen] / chance[chosen])
