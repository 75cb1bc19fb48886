"""Segment the query with the concept and all exemplars, and say whether the target is there."""

import hashlib
from typing import Any

import numpy as np

from cgics_graph.log import log
from cgics_graph.masks import Instance
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Prompt, Target
from cgics_graph.segmenters.tiling import segment_at_scale
from cgics_graph.state import State
from cgics_graph.tracing.schema import Outcome
from cgics_graph.tracing.thumbnails import mask_thumbnail


def joint_prompt(state: State, run: Run) -> dict[str, Any]:
    episode, settings = state["episode"], run.settings.search
    query, concept = episode["query"], state["selection"].chosen
    assert query is not None
    exemplars = [exemplar for found in state["exemplars"].values() for exemplar in found]
    prompt = Prompt(concept, exemplars, Target(episode["examples"], episode["counterexamples"]))
    answer = segment_at_scale(run.segmenter, query, prompt, settings)

    mask, instances = np.zeros(query.size_hw, bool), []
    if answer.presence >= settings.presence_threshold or not settings.absence:
        instances = answer.objects(query.size_hw)
        whole = answer.whole(query.size_hw)
        for region in instances if whole is None else [whole]:
            mask[region.window] |= region.crop
    area = int(np.count_nonzero(mask))
    if area and not instances:
        instances = [Instance.of(mask, score=float(answer.presence))]
    doubt = min(1, answer.presence / settings.presence_threshold)
    outcome = Outcome(
        present=area > 0,
        concept=concept.phrase if concept and answer.used_concept else None,
        score=answer.presence * answer.quality if area else 1 - doubt,
        presence=answer.presence,
        area=area,
        instances=len(instances) if area else 0,
        mask_sha256=hashlib.sha256(np.packbits(mask).data).hexdigest(),
        thumbnail=mask_thumbnail(mask) if run.settings.trace.thumbnails else None,
    )
    trace = run.trace(outcome)
    log.info("run_finished", run_id=run.id, concept=outcome.concept, present=outcome.present)
    return {
        **outcome.model_dump(include={"present", "concept", "score"}),
        "mask": mask,
        "instances": instances if area else [],
        "degraded": trace.degraded,
        "trace": trace,
    }
