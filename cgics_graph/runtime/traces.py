"""Build a trace from the graph's state."""

import hashlib
from collections.abc import Mapping
from typing import Any

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.method.records import Search, Selection
from cgics_graph.mllm.base import Proposer
from cgics_graph.runtime.run import Run
from cgics_graph.state import Episode
from cgics_graph.tracing.schema import ImageInfo, ReferenceInfo, Trace
from cgics_graph.tracing.thumbnails import mask_thumbnail, photo_thumbnail


def trace_of(state: Mapping[str, Any], run: Run, error: str | None = None) -> Trace:
    """The trace so far, with no outcome. `state` is any node's: the whole state, or one reference's."""
    episode, searches = state.get("episode"), _searches(state)
    # A resumed run may finish without its MLLM, which the trace must name all the same.
    asked = any(request.to_mllm for search in searches for request in search.requests)
    proposer = run.proposer if asked and error is None else run.used_proposer
    segmenter, evidence = run.used_segmenter, state.get("evidence")
    pictures = run.settings.trace.thumbnails and error is None
    about_episode = _about(episode, run, pictures, proposer) if episode else {"run_id": run.id}
    seconds = run.recorder.seconds
    return Trace(
        **about_episode,
        labels=[each["label"] for each in state.get("episodes") or []],
        settings=run.settings.model_dump(mode="json"),
        user_nodes=run.variant.records,
        mllm=proposer.info if proposer else None,
        segmenter=segmenter.info if segmenter else None,
        searches=searches,
        exemplars=[exemplar for found in (state.get("exemplars") or {}).values() for exemplar in found],
        selection=state.get("selection") or Selection(),
        tiles=evidence.tiles if evidence else [],
        questions=run.recorder.questions,
        degraded=any(search.stop == "degraded" for search in searches),
        error=error,
        started=run.recorder.started,
        seconds=seconds,
        timings=run.recorder.timings(seconds),
    )


def _searches(state: Mapping[str, Any]) -> list[Search]:
    if "tree" not in state:
        return list((state.get("searches") or {}).values())
    # Inside the loop, the replies of the round under way have not reached the tree yet.
    tree: Search = state["tree"]
    return [tree.model_copy(update={"requests": max(tree.requests, state.get("requests", []), key=len)})]


def _about(episode: Episode, run: Run, pictures: bool, proposer: Proposer | None) -> dict[str, Any]:
    return {
        "run_id": episode["run_id"],
        "label": episode["label"],
        "fitted": episode["fitted"],
        "fitted_by": episode["fitted_by"],
        "query": episode["query"] and _image(episode["query"], pictures),
        "references": [_reference(example, run, pictures, proposer) for example in episode["examples"]],
        "counterexamples": [_image(photo, False) for photo in episode["counterexamples"]],
    }


def _reference(example: Example, run: Run, pictures: bool, proposer: Proposer | None) -> ReferenceInfo:
    views = proposer.views(example, run.settings.search) if proposer and pictures else []
    return ReferenceInfo(
        **dict(_image(example.photo, pictures)),
        **example.model_dump(include={"boxes", "points", "exclude", "complete"}),
        mask_sha256=hashlib.sha256(example.region.model_dump_json().encode()).hexdigest(),
        mask_thumbnail=mask_thumbnail(example.mask) if pictures else None,
        views=[photo_thumbnail(view) for view in views],
    )


def _image(photo: Photo, pictures: bool) -> ImageInfo:
    return ImageInfo(
        sha256=photo.key,
        size_hw=photo.size_hw,
        name=photo.name,
        thumbnail=photo_thumbnail(photo.pixels) if pictures else None,
    )
