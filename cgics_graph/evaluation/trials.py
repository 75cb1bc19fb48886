"""One trial: run it through the graph, score the answer, and keep its trace."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cgics_graph.errors import InputError, RunError
from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.episodes import read_truth
from cgics_graph.evaluation.metrics import Score
from cgics_graph.evaluation.protocols import ABLATIONS, FITTED, Trial
from cgics_graph.io.files import write
from cgics_graph.io.images import Bands, upright_rgb
from cgics_graph.masks import Mask, Region
from cgics_graph.tracing.schema import Trace
from cgics_graph.tracing.wording import model_name


@dataclass(frozen=True)
class Bench:
    """What every trial of an evaluation runs with."""

    graph: Any
    fit: Callable[[Any], Any]
    out: Path
    seed: int
    bands: Bands | None

    def run(self, trial: Trial, key: str, thumbnails: bool) -> Score:
        """A fault of this trial's files or models is its result; any other ends the evaluation."""
        episode = trial.episode
        context = {"search": ABLATIONS.get(trial.variant, {}), "trace": {"thumbnails": thumbnails}}
        try:
            truth = read_truth(episode.query_mask) if episode.query_mask else None
            references = self._references(trial)
            profile = self.fit(references) if trial.variant == FITTED else None
            given = {"references": references} if profile is None else {"profile": profile}
            answer = self.graph.invoke(given | {"query": episode.query_image}, context=context)
            overlap = _overlap(answer["mask"], truth)
        except (InputError, RunError) as error:
            return Score(key=key, episode=episode.id, error=str(error), **self._keep(error.trace, trial))
        trace = answer["trace"]
        return Score(
            key=key,
            episode=episode.id,
            mask=Region.of(answer["mask"]),
            instances=len(answer["instances"]),
            presence=trace.outcome.presence,
            seconds=trace.seconds,
            requests=len(trace.mllm_requests) + len(trace.questions),
            tokens=trace.mllm_tokens,
            mllm=trace.mllm and model_name(trace.mllm),
            **{name: answer[name] for name in ("present", "concept", "score")},
            degraded=answer["degraded"] or (profile is not None and profile.degraded),
            **overlap,
            **self._keep(trace, trial),
        )

    def _references(self, trial: Trial) -> list[dict[str, Any]]:
        references = []
        for position, (image, _) in enumerate(trial.shots):
            pixels, mask = reference_as_shown(trial, position, self.seed, self.bands)
            references.append({"image": image if pixels is None else pixels, "mask": mask, "orientation": "upright"})
        return references

    def _keep(self, trace: Trace | None, trial: Trial) -> dict[str, Any]:
        if trace is None:
            return {}
        name = f"traces/{_trace_name(trial)}.json"
        write(self.out / name, trace.model_dump_json(), sync=False)
        return {"trace": name, "run_id": trace.run_id}


def reference_as_shown(trial: Trial, position: int, seed: int, bands: Bands | None) -> tuple[np.ndarray | None, Mask]:
    """A reference's pixels and mask, after the trial's corruption. With none, the pixels are None: the file serves."""
    image, mask_file = trial.shots[position]
    mask = read_truth(mask_file)[0]
    if not trial.corruption:
        return None, mask
    group, name = trial.corruption
    pixels = np.asarray(upright_rgb(image, bands=bands)[0])
    if pixels.shape[:2] != mask.shape or not mask.any():
        raise InputError(f"{mask_file} is empty, or is not the size of {image}.")
    rng = np.random.default_rng([seed, zlib.crc32(trial.episode.id.encode())])
    return GROUPS[group][name](pixels, mask, rng)


def _overlap(mask: Mask, truth: tuple[Mask, Mask] | None) -> dict[str, Any]:
    if truth is None:
        return {"union": int(np.count_nonzero(mask)), "truth_area": 0}
    target, counted = truth
    if target.shape != mask.shape:
        raise InputError(f"The query's mask is {target.shape}, but the query is {mask.shape}.")
    return {
        "intersection": int(np.count_nonzero(mask & target)),
        "union": int(np.count_nonzero((mask & counted) | target)),
        "truth_area": int(np.count_nonzero(target)),
    }


def _trace_name(trial: Trial) -> str:
    """The same for a trial that is run again, even after its files have moved, so that it has one trace."""
    episode = trial.episode
    masks = [os.path.relpath(mask, episode.query_image) for _, mask in trial.shots]
    digest = hashlib.sha256(ascii((episode.id, trial.variant, trial.corruption, masks)).encode()).hexdigest()
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", episode.id)[:60]
    return f"{readable}-{digest[:10]}"
