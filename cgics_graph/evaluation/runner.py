"""Run trials through the graph, keeping each result as it comes."""

import random
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from cgics_graph.errors import InputError, OutputError, RunError, unknown
from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.episodes import EvalEpisode, Pool, held_out, read_truth, write_episodes
from cgics_graph.evaluation.metrics import Score, Scored
from cgics_graph.evaluation.protocols import ABLATIONS, FITTED, PROTOCOLS, Trial
from cgics_graph.evaluation.report import write_report
from cgics_graph.io.files import append_line, locked, read_bytes, read_lines, read_versioned, write
from cgics_graph.io.images import upright_rgb
from cgics_graph.masks import Region
from cgics_graph.mllm.base import Proposer
from cgics_graph.profiles.fitting import fit
from cgics_graph.runtime.provenance import changes, made_with
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.topology import build_graph

# Switches off every addition to the paper's method.
PUBLISHED = {"search": {"absence": False, "use_vocabulary": False, "outline_boxes": False}}
_OUTPUTS = ("trials.jsonl", "episodes.used.jsonl", "report.json", "report.html")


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
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    proposer: Proposer | None = None,
    segmenter: Segmenter | None = None,
) -> dict[str, Any]:
    """Run or resume, write the report and return it. Runs into one folder share their common trials."""
    for name in set(protocols).difference(PROTOCOLS):
        raise InputError(unknown("protocol", name, PROTOCOLS))
    pool = Pool(episodes, seed)
    chosen = _choose(
        [e.with_shots(pool.references(e, shots)) for e in episodes] if shots else episodes, sources, sample, seed
    )
    plan = [
        (protocol, trial)
        for protocol in dict.fromkeys(protocols)
        for episode in (chosen if "selection" not in protocol else _one_each_query(chosen))
        if episode.query_mask or protocol == "standard"
        for trial in PROTOCOLS[protocol](episode, pool, seed)
    ]
    with locked(out):
        segmenter = segmenter or load_segmenter(settings.segmenter)
        _begin(out, Evaluation(made_with=made_with(settings, segmenter.info) | {"seed": seed}))
        write_episodes(out / "episodes.used.jsonl", chosen)
        graph = build_graph(settings, proposer=proposer, segmenter=segmenter)
        fitter = partial(fit, settings=settings, proposer=proposer, segmenter=segmenter)
        scores = {score.key: score for score in read_lines(out / "trials.jsonl", Score) if not score.error}
        keys = _keys([trial for _, trial in plan], segmenter.info.recipe)
        # An episode's trials run together, and so do a category's, which keeps their encodings in the cache.
        order = {episode.id: position for position, episode in enumerate(episodes)}
        for done, (_, trial) in enumerate(sorted(plan, key=lambda item: order[item[1].episode.id]), 1):
            if (key := keys[trial.key]) not in scores:
                scores[key] = _run(graph, fitter, trial, key, seed)
                append_line(out / "trials.jsonl", scores[key])
            on_progress(done, len(plan))
        rows = [Scored(p, trial, scores[keys[trial.key]], held_out(order[trial.episode.id])) for p, trial in plan]
        return write_report(out, rows, settings, segmenter.info)


def _choose(
    episodes: Sequence[EvalEpisode], sources: Sequence[str], sample: int | None, seed: int
) -> list[EvalEpisode]:
    known = {episode.source for episode in episodes}
    for name in set(sources) - known:
        raise InputError(unknown("source", name, known))
    chosen = [episode for episode in episodes if not sources or episode.source in sources]
    if sample is None or sample >= len(chosen):
        return chosen
    return [chosen[i] for i in sorted(random.Random(seed).sample(range(len(chosen)), sample))]


def _one_each_query(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    return list({(e.source, e.category, e.query_image): e for e in reversed(episodes)}.values())[::-1]


def _keys(trials: Sequence[Trial], recipe: int) -> dict[str, str]:
    """Keys that cover the files' contents and the segmenter's recipe: a change to either is scored again."""
    files = {t.key: [t.episode.query_image, t.episode.query_mask, *(f for s in t.shots for f in s)] for t in trials}
    sums = {name: zlib.crc32(read_bytes(Path(name))) for name in {n for names in files.values() for n in names if n}}
    suffix = f" recipe {recipe}" if recipe > 1 else ""
    return {
        t.key: repr((t.episode.id, t.variant, t.corruption, [sums.get(n or "") for n in files[t.key]])) + suffix
        for t in trials
    }


def _begin(out: Path, evaluation: Evaluation) -> None:
    path = out / "evaluation.json"
    if path.exists():
        if changed := changes(read_versioned(path, Evaluation).made_with, evaluation.made_with):
            raise OutputError(f"{out} holds results made with other {', '.join(changed)}. Choose another folder.")
    elif taken := [name for name in _OUTPUTS if (out / name).exists()]:
        raise OutputError(f"{out / taken[0]} exists and is not a result of ours. Choose another folder.")
    else:
        write(path, evaluation.model_dump_json(indent=1))


def _run(graph: Any, fitter: Callable[[Any], Any], trial: Trial, key: str, seed: int) -> Score:
    episode, references = trial.episode, []
    truth, counts = read_truth(episode.query_mask) if episode.query_mask else (None, None)
    try:
        for image, mask_file in trial.shots:
            pixels: Any = image
            mask = read_truth(mask_file)[0]
            if trial.corruption:
                group, name = trial.corruption
                rng = np.random.default_rng([seed, zlib.crc32(episode.id.encode())])
                pixels, mask = GROUPS[group][name](np.asarray(upright_rgb(image)[0]), mask, rng)
            references.append({"image": pixels, "mask": mask, "orientation": "upright"})
        given = {"profile": fitter(references)} if trial.variant == FITTED else {"references": references}
        context = {"search": ABLATIONS.get(trial.variant, {})}
        out = graph.invoke(given | {"query": episode.query_image}, context=context)
        if truth is not None and truth.shape != out["mask"].shape:
            raise InputError(f"The query's mask is {truth.shape}, but the query is {out['mask'].shape}.")
    except (InputError, RunError) as error:
        return Score(key=key, error=str(error), union=0 if truth is None else int(truth.sum()))
    mask, trace = out["mask"], out["trace"]
    return Score(
        key=key,
        intersection=0 if truth is None else int(np.count_nonzero(mask & truth)),
        union=int(np.count_nonzero(mask if truth is None else (mask & counts) | truth)),
        mask=Region.of(mask),
        presence=trace.outcome.presence,
        seconds=trace.seconds,
        requests=len(trace.mllm_requests),
        tokens=trace.mllm_tokens,
        **{name: out[name] for name in ("present", "concept", "score", "degraded")},
    )
