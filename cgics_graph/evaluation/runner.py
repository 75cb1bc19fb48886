"""Run an evaluation's trials, keeping each result as it comes."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cgics_graph.batch.resumable import resumable
from cgics_graph.errors import InputError
from cgics_graph.evaluation.episodes import EvalEpisode, write_episodes
from cgics_graph.evaluation.metrics import Score, Scored
from cgics_graph.evaluation.protocols import Plan, Trial, make_plan
from cgics_graph.evaluation.report import Results, write_report
from cgics_graph.evaluation.trials import Bench
from cgics_graph.io.files import append_line, read_bytes, read_lines
from cgics_graph.mllm.base import Proposer
from cgics_graph.profiles.fitting import fit
from cgics_graph.runtime.provenance import made_with
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.topology import build_graph

_OUTPUTS = ("trials.jsonl", "episodes.used.jsonl", "report.json", "report.html", "traces", "cases", "comparison.json")
Progress = Callable[[int, int], None]


class Evaluation(BaseModel):
    format: Literal["cgics-evaluation"] = "cgics-evaluation"
    version: Literal[1] = 1
    made_with: dict[str, Any]


def evaluate(
    episodes: Sequence[EvalEpisode],
    out: Path,
    settings: Settings,
    *,
    protocols: Sequence[str] = ("standard",),
    shots: int | None = None,
    sources: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    on_progress: Progress = lambda done, total: None,
    proposer: Proposer | None = None,
    segmenter: Segmenter | None = None,
) -> dict[str, Any]:
    """Run or resume, write the report and return it. Runs into one folder share their common trials."""
    plan = make_plan(episodes, protocols, shots, sources, sample, seed)
    return run_plan(plan, out, settings, on_progress, proposer, segmenter)[1]


def run_plan(
    plan: Plan,
    out: Path,
    settings: Settings,
    on_progress: Progress,
    proposer: Proposer | None = None,
    segmenter: Segmenter | None = None,
) -> tuple[Results, dict[str, Any]]:
    """Every trial's score, and the report that was written from them."""
    graph = build_graph(settings, proposer=proposer, segmenter=segmenter)
    fitter = partial(fit, settings=settings, proposer=proposer, segmenter=segmenter)
    bench = Bench(graph, fitter, out, plan.seed, settings.photos.bands)
    info = Run(settings, proposer, segmenter).segmenter.info
    facts = made_with(settings, info) | {"seed": plan.seed}
    del facts["segmenter.recipe"]  # it is in each trial's key, so a new recipe is scored again and not refused
    with resumable(out / "evaluation.json", Evaluation(made_with=facts), _OUTPUTS):
        write_episodes(out / "episodes.used.jsonl", plan.episodes)
        scores = {score.key: score for score in read_lines(out / "trials.jsonl", Score) if score.final}
        keys = _keys([trial for _, trial in plan.trials], info.recipe)
        pictured = _pictured(plan, settings)
        # An episode's trials run together, and so do a category's, which keeps their encodings in the cache.
        order = {episode.id: position for position, episode in enumerate(plan.episodes)}
        trials = sorted((trial for _, trial in plan.trials), key=lambda trial: order[trial.episode.id])
        for done, trial in enumerate(trials, 1):
            if (key := keys[trial.key]) not in scores:
                scores[key] = bench.run(trial, key, thumbnails=trial.key in pictured)
                append_line(out / "trials.jsonl", scores[key])
            on_progress(done, len(trials))
        rows = [Scored(protocol, trial, scores[keys[trial.key]]) for protocol, trial in plan.trials]
        results = Results(out, plan, settings, info, rows)
        return results, write_report(results)


def _pictured(plan: Plan, settings: Settings) -> set[str]:
    """The trials whose traces keep thumbnails. Other protocols than `standard` run too many, unless it is asked for."""
    if "thumbnails" in settings.trace.model_fields_set:
        return {trial.key for _, trial in plan.trials if settings.trace.thumbnails}
    return {trial.key for protocol, trial in plan.trials if protocol == "standard"}


def _keys(trials: Sequence[Trial], recipe: int) -> dict[str, str]:
    """Keys that cover the files' contents and the segmenter's recipe: a change to either is scored again."""

    @cache
    def checksum(name: str | None) -> int | None:
        try:
            return zlib.crc32(read_bytes(Path(name))) if name else None
        except InputError:  # the trial will fail and say why, and the others can still run
            return -1

    def key(trial: Trial) -> str:
        episode = trial.episode
        files = [episode.query_image, episode.query_mask, *(name for shot in trial.shots for name in shot)]
        suffix = f" recipe {recipe}" if recipe > 1 else ""
        return repr((episode.id, trial.variant, trial.corruption, [checksum(name) for name in files])) + suffix

    return {trial.key: key(trial) for trial in trials}
