"""What a model may ask of the tool and of the MCP server, and running it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from cgics_graph.errors import InputError
from cgics_graph.io.files import confined_to
from cgics_graph.runtime.output import output_of
from cgics_graph.settings import Settings
from cgics_graph.state import ClassOutput, Finding, Output
from cgics_graph.tracing.schema import Evidence

Boxes = list[float] | list[list[float]]
"""One box, or a list of them."""


class MarkedPhoto(BaseModel):
    """An example photo, with a mask, or with boxes or points."""

    model_config = ConfigDict(extra="forbid")

    image: str = Field(description="Path of the example photo.")
    mask: str | None = Field(None, description="Path of its mask image or annotation file.")
    box: Boxes | None = Field(None, description="[x0, y0, x1, y1] in pixels, or a list of them, one for each object.")
    points: list[list[float]] | None = Field(None, description="[x, y] in pixels, one on each object.")
    exclude: list[list[float]] | None = Field(None, description="Boxes around things that are not the target.")
    complete: bool | None = Field(None, description="Whether every object of the class in this photo is marked.")
    label: str | None = Field(None, description="The class that is marked. Examples of one class share a label.")


class SegmentRequest(BaseModel):
    query: str = Field(description="Path of the photo to search.")
    reference_image: str | None = Field(None, description="Path of the example photo.")
    reference_mask: str | None = Field(None, description="Path of its mask image or annotation file.")
    reference_box: Boxes | None = Field(
        None, description="In place of a mask: [x0, y0, x1, y1] in pixels, or a list of such boxes."
    )
    references: list[MarkedPhoto] | None = Field(None, description="For several examples, or several classes.")
    profile: str | list[str] | None = Field(
        None, description="In place of examples: the path of a fitted profile, or a list of them."
    )
    label: str | list[str] | None = Field(None, description="The class or classes to find. By default, all of them.")

    def run(self, graph: Any, roots: Sequence[Path] | None) -> Output:
        """With `roots`, a relative path starts at the first, and nothing outside them is read."""
        start = roots[0] if roots else Path()
        references = [_located(marked, start) for marked in self._marked_photos()]
        profiles = [start / name for name in _listed(self.profile)]
        given = {"query": start / self.query, "references": references or None, "label": self.label}
        with confined_to(roots):
            if len(profiles) <= 1:
                return graph.invoke({**given, "profile": next(iter(profiles), None)})
            if self.label:
                raise InputError("With several profiles, all their classes are found: leave label out.")
            return _together([graph.invoke({**given, "profile": profile}) for profile in profiles], profiles)

    def _marked_photos(self) -> list[MarkedPhoto]:
        several = self.references or []
        if self.reference_image:
            one = {"image": self.reference_image, "mask": self.reference_mask, "box": self.reference_box}
            return [MarkedPhoto.model_validate(one), *several]
        if self.reference_mask or self.reference_box:
            raise InputError("reference_mask and reference_box need reference_image, the photo that they mark.")
        return several


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or []))


def _located(marked: MarkedPhoto, start: Path) -> dict[str, Any]:
    # A model often fills a field that it does not need with an empty text or list.
    reference = {name: value for name, value in marked if value not in (None, "", [])}
    reference["image"] = start / marked.image
    if marked.mask:
        reference["mask"] = start / marked.mask
    return reference


def _together(outputs: Sequence[Output], profiles: Sequence[Path]) -> Output:
    """Several profiles' answers as one, whose classes do not overlap. Each ran alone, with its own counter-examples."""
    labels = [label for out in outputs for label in out["classes"]]
    findings: dict[str, Finding] = {}
    for out, profile in zip(outputs, profiles, strict=True):
        for label, found in out["classes"].items():
            name = label if labels.count(label) == 1 else f"{profile.stem}/{label}"
            if name in findings:
                raise InputError(f"Two profiles named {profile.name} have the class {label!r}. Rename one of them.")
            findings[name] = _finding(found, name)
    used = outputs[0]["trace"].settings
    settings = Settings(search=used["search"], trace=used["trace"])
    return output_of(findings, outputs[0]["mask"].shape, settings)


def _finding(found: ClassOutput, label: str) -> Finding:
    outcome = found["trace"].outcome
    assert outcome is not None
    evidence = Evidence(
        presence=outcome.presence, quality=1, has_evidence=outcome.has_evidence, area=outcome.drawn_area or 0
    )
    return Finding(
        instances=[instance.model_copy(update={"label": label}) for instance in found["instances"]],
        concept=found["concept"],
        evidence=evidence,
        own_score=found["score"],
        trace=found["trace"],
    )
