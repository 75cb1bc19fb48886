"""One photo's work, from its bytes to its output files' bytes. It needs no disk, so it can run anywhere."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cgics_graph.batch.records import Finding, Instances, LabelledInstance, Result
from cgics_graph.errors import InputError, RunError
from cgics_graph.io.drawing import COLOURS, encode, overlay, shrink
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.masks import Mask, Region
from cgics_graph.mllm.base import Proposer
from cgics_graph.runtime.hosting import CgicsGraph
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.topology import build_graph

OVERLAY_SIDE = 1024
MAX_CLASSES = 254


@dataclass
class Labeller:
    settings: Settings
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The graph's input for each class, less the query."""
    degraded: bool = False
    make_segmenter: Callable[[], Segmenter] | None = None
    proposer: Proposer | None = None

    @cached_property
    def graph(self) -> CgicsGraph:
        segmenter = self.make_segmenter() if self.make_segmenter else None
        return build_graph(self.settings, proposer=self.proposer, segmenter=segmenter)

    def label(self, blank: Result, data: bytes) -> tuple[Result, dict[str, bytes]]:
        """Fill in `blank`. A fault of this photo is its result; any other ends the job."""
        try:
            photo = load_photo(data)
        except InputError as error:
            return blank.model_copy(update={"error": str(error)}), {}
        photo = photo.model_copy(update={"path": blank.query})
        try:
            answers = {label: self.graph.invoke({**given, "query": photo}) for label, given in self.inputs.items()}
        except RunError as error:
            return blank.model_copy(update={"error": str(error)}), {}
        return self._package(blank, photo, answers)

    def _package(self, blank: Result, photo: Photo, answers: dict[str, Any]) -> tuple[Result, dict[str, bytes]]:
        numbers = {label: number for number, label in enumerate(answers, 1)}
        classes, picture = np.zeros(photo.size_hw, np.uint8), shrink(photo.pixels, OVERLAY_SIDE)
        files, findings, instances = {}, {}, []
        for label, answer in sorted(answers.items(), key=lambda item: -item[1]["score"]):
            mask = answer["mask"] & (classes == 0)  # overlaps go to the higher score
            if area := int(np.count_nonzero(mask)):
                classes[mask] = numbers[label]
                step = max(1, max(mask.shape) // OVERLAY_SIDE)
                picture = overlay(picture, mask[::step, ::step], colour_of(numbers[label]))
                instances += _partition(mask, answer, label)
            trace = f"traces/{blank.name}{f'.{numbers[label]}' * (len(answers) > 1)}.json"
            files[trace] = answer["trace"].model_dump_json().encode()
            findings[label] = Finding(
                label=label, present=area > 0, concept=answer["concept"], score=answer["score"], area=area, trace=trace
            )
        paths = {
            "mask": f"masks/{blank.name}.png",
            "overlay": f"overlays/{blank.name}.jpg",
            "instances": f"instances/{blank.name}.json",
        }
        files[paths["mask"]] = _mask_png(classes, len(answers))
        files[paths["overlay"]] = encode(picture)
        files[paths["instances"]] = Instances(instances=instances).model_dump_json().encode()
        summary = {
            "status": "ok",
            "present": bool(instances),
            "concept": max(findings.values(), key=lambda f: (f.present, f.score)).concept,
            "score": min(finding.score for finding in findings.values()),
            "degraded": self.degraded or any(answer["degraded"] for answer in answers.values()),
            "classes": [findings[label] for label in answers],
            "size_hw": photo.size_hw,
        }
        return blank.model_copy(update=paths | summary), files


def colour_of(number: int) -> tuple[int, int, int]:
    """Distinct for every class number, since readers tell a palette's classes apart by colour."""
    turn, (red, green, blue) = (number - 1) // len(COLOURS), COLOURS[(number - 1) % len(COLOURS)]
    return red, (green + 67 * turn) % 256, (blue + 101 * turn) % 256


def _mask_png(classes: np.ndarray, count: int) -> bytes:
    """0 and 255 for one class; for several, a palette PNG of class numbers."""
    if count == 1:
        return cv2.imencode(".png", classes * np.uint8(255))[1].tobytes()
    image, buffer = Image.fromarray(classes), io.BytesIO()
    image.putpalette([0, 0, 0, *(value for number in range(1, count + 1) for value in colour_of(number))])
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def _partition(mask: Mask, answer: Mapping[str, Any], label: str) -> list[LabelledInstance]:
    """Share the mask out among the instances, best first. SAM3's semantic mask may reach beyond them all."""
    free, parts = mask.copy(), []
    for instance in answer["instances"]:
        own = instance.crop & free[instance.window]
        free[instance.window] &= ~own
        if own.any():
            parts.append((instance.score, Region.of(own).moved(instance.box[0], instance.box[1], mask.shape)))
    if free.any():
        parts = _absorb(free, parts, answer["score"])
    return [LabelledInstance(**dict(region), score=score, label=label) for score, region in parts]


def _absorb(free: Mask, parts: list[tuple[float, Region]], score: float) -> list[tuple[float, Region]]:
    """A leftover piece joins an instance that it touches. Those that touch none form one more instance."""
    owners = np.zeros(free.shape, np.uint16)
    for number, (_, region) in enumerate(parts, 1):
        owners[region.window][region.crop] = number
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(free.view(np.uint8))
    joins = np.zeros(count, np.uint16)
    np.maximum.at(joins, pieces[free], cv2.dilate(owners, np.ones((3, 3), np.uint8))[free])
    joins[joins == 0] = len(parts) + 1
    owners[free] = joins[pieces[free]]
    boxes = np.array([*(region.box for _, region in parts), (*free.shape[::-1], 0, 0)])
    np.minimum.at(boxes[:, :2], joins[1:] - 1, stats[1:, :2])
    np.maximum.at(boxes[:, 2:], joins[1:] - 1, stats[1:, :2] + stats[1:, 2:4])
    scores = [*(own for own, _ in parts), score]
    return [
        (scores[i], Region.of(owners[y0:y1, x0:x1] == i + 1).moved(x0, y0, free.shape))
        for i, (x0, y0, x1, y1) in enumerate(boxes.tolist())
        if x1
    ]
