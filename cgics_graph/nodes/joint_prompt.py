"""Segment the query with the concept and all exemplars, and say whether the target is there."""

from typing import Any

import numpy as np

from cgics_graph.masks import Instance, union
from cgics_graph.method.absence import is_absent
from cgics_graph.runtime.objects import objects_of
from cgics_graph.runtime.output import confidence
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Answer, Prompt, Target
from cgics_graph.segmenters.tiling import segment_at_scale
from cgics_graph.state import Episode, State
from cgics_graph.tracing.schema import Evidence


def joint_prompt(state: State, run: Run) -> dict[str, Any]:
    episode, settings = state["episode"], run.settings.search
    query, concept = episode["query"], state["selection"].chosen
    assert query is not None
    exemplars = [exemplar for found in state["exemplars"].values() for exemplar in found]
    prompt = Prompt(concept, exemplars, Target(episode["examples"], episode["counterexamples"]))
    answer = segment_at_scale(run.segmenter, query, prompt, settings)

    instances = [] if is_absent(answer.presence, settings) else _objects(answer, episode, query.size_hw, run)
    mask = union(instances, query.size_hw)
    evidence = Evidence(
        presence=answer.presence,
        quality=answer.quality,
        has_evidence=answer.has_evidence,
        area=int(np.count_nonzero(mask)),
        tiles=list(answer.tiles),
    )
    return {
        "mask": mask,
        "instances": instances,
        "present": bool(instances),
        "concept": concept.phrase if concept and answer.used_concept else None,
        "score": confidence(evidence, bool(instances), settings),
        "evidence": evidence,
    }


def _objects(answer: Answer, episode: Episode, size_hw: tuple[int, int], run: Run) -> list[Instance]:
    """A segmenter's instances may overlap, and its whole mask may reach beyond them all."""
    drawn, whole = answer.objects(size_hw), answer.whole(size_hw)
    mask = union(drawn, size_hw) if whole is None else whole.mask
    return objects_of(mask, drawn, float(answer.presence), episode, run.settings.search.drop_specks)
