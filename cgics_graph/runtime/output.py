"""The graph's output: made from the classes' findings, and as plain values."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cgics_graph.errors import InputError
from cgics_graph.io.outlines import run_lengths
from cgics_graph.masks import Instance, Region, union
from cgics_graph.method.absence import confidence_of_absence
from cgics_graph.method.partition import best_first, claim
from cgics_graph.settings import SearchSettings, Settings
from cgics_graph.state import ClassOutput, Finding, Output
from cgics_graph.tracing.schema import Evidence, Outcome
from cgics_graph.tracing.thumbnails import mask_thumbnail

UNSTATED = 0.5  # the score of an answer from a user's `joint_prompt` that says nothing of its confidence


def confidence(evidence: Evidence | None, present: bool, settings: SearchSettings) -> float:
    """How sure an answer is. A node or a class that empties a mask overrules the segmenter, so that scores 0."""
    if evidence is None:
        return UNSTATED
    if not evidence.has_evidence:
        return 0.0
    return evidence.presence * evidence.quality if present else confidence_of_absence(evidence.presence, settings)


def output_of(findings: Mapping[str, Finding], size_hw: tuple[int, int], settings: Settings) -> Output:
    """With several classes, `score` is the least sure one's, and `concept` and `trace` are the best find's."""
    kept = _without_overlaps(findings, size_hw, settings.search)
    classes = {label: _class_output(finding, kept[label], size_hw, settings) for label, finding in findings.items()}
    best = max(classes.values(), key=lambda found: (found["present"], found["score"]))
    instances = best_first([instance for found in kept.values() for instance in found])
    return Output(
        mask=best["mask"] if len(classes) == 1 else union(instances, size_hw),
        present=best["present"],
        concept=best["concept"],
        score=min(found["score"] for found in classes.values()),
        instances=instances,
        degraded=any(found["degraded"] for found in classes.values()),
        trace=best["trace"],
        classes=classes,
    )


def _score(finding: Finding, present: bool, settings: SearchSettings) -> float:
    # A node's own score is for the answer that it saw, and lapses if other classes then take all of the mask.
    if finding["own_score"] is not None and present == bool(finding["instances"]):
        return finding["own_score"]
    return confidence(finding["evidence"], present, settings)


def _without_overlaps(
    findings: Mapping[str, Finding], size_hw: tuple[int, int], settings: SearchSettings
) -> dict[str, list[Instance]]:
    """A pixel that two classes found goes to the surer object: by its own score times its class's."""
    if len(findings) == 1:
        return {label: finding["instances"] for label, finding in findings.items()}
    scores = {label: _score(finding, True, settings) for label, finding in findings.items()}
    rivals = [(label, instance) for label, finding in findings.items() for instance in finding["instances"]]
    rivals.sort(key=lambda rival: -scores[rival[0]] * rival[1].score)
    taken = np.zeros(size_hw, bool)
    kept: dict[str, list[Instance]] = {label: [] for label in findings}
    for label, instance in rivals:
        if own := claim(instance, taken):
            kept[label].append(own)
    return kept


def _class_output(
    finding: Finding, instances: list[Instance], size_hw: tuple[int, int], settings: Settings
) -> ClassOutput:
    mask, evidence, present = union(instances, size_hw), finding["evidence"], bool(instances)
    outcome = Outcome(
        present=present,
        concept=finding["concept"],
        score=_score(finding, present, settings.search),
        presence=evidence.presence if evidence else float(present),
        presence_threshold=settings.search.presence_threshold if evidence and settings.search.absence else None,
        has_evidence=evidence.has_evidence if evidence else True,
        drawn_area=evidence.area if evidence else None,
        area=int(np.count_nonzero(mask)),
        instances=len(instances),
        mask_sha256=hashlib.sha256(np.packbits(mask).data).hexdigest(),
        thumbnail=mask_thumbnail(mask) if settings.trace.thumbnails else None,
    )
    return ClassOutput(
        mask=mask,
        present=present,
        concept=outcome.concept,
        score=outcome.score,
        instances=instances,
        degraded=finding["trace"].degraded,
        trace=finding["trace"].model_copy(update={"outcome": outcome}),
    )


def to_json(out: Output | ClassOutput) -> dict[str, Any]:
    """The graph's output, or one class's, as plain values for `json.dumps`.

    It has the same keys. Each mask is COCO's compressed RLE, `{"size": [height, width], "counts": "..."}`, which
    `pycocotools.mask.decode` reads. Each instance has `label`, `score`, `box` (xyxy in pixels), `area` and `mask`.

    Example:
        out = graph.invoke({"references": references, "query": "park.jpg"})
        Path("park.json").write_text(json.dumps(to_json(out)))
    """
    given: Mapping[str, Any] = out
    if not isinstance(given, Mapping) or any(given.get(key) is None for key in ("mask", "instances", "trace")):
        raise InputError("to_json takes the output of a finished run, with its mask, instances and trace.")
    plain = _plain(given, _plain_instances(given["instances"], {}))
    if given.get("classes"):
        # An instance is in its class and in the whole, and is encoded only once.
        known = dict(zip(given["instances"], plain["instances"], strict=True))
        plain["classes"] = {
            label: _plain(found, _plain_instances(found["instances"], known))
            for label, found in given["classes"].items()
        }
    return plain


def _plain(found: Mapping[str, Any], instances: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "mask": run_lengths(Region.of(found["mask"])),
        **{key: found[key] for key in ("present", "concept", "score", "degraded") if key in found},
        "instances": instances,
        "trace": found["trace"].model_dump(mode="json"),
    }


def _plain_instances(instances: Sequence[Instance], known: Mapping[Instance, dict[str, Any]]) -> list[dict[str, Any]]:
    return [known.get(instance) or _plain_instance(instance) for instance in instances]


def _plain_instance(instance: Instance) -> dict[str, Any]:
    return {
        "label": instance.label,
        "score": instance.score,
        "box": list(instance.box),
        "area": int(np.count_nonzero(instance.crop)),
        "mask": run_lengths(instance),
    }
