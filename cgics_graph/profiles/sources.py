"""Everything that a fit or a job looks for: the classes of some references, or of a profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cgics_graph.errors import InputError
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example, load_targets
from cgics_graph.profiles.profile import Profile
from cgics_graph.runtime.inputs import load_concepts, load_photos


@dataclass(frozen=True)
class Source:
    targets: dict[str, list[Example]]
    concepts: list[str] | None
    counterexamples: list[Photo]
    profile: Profile | None

    @classmethod
    def load(
        cls,
        references: Any = None,
        profile: Profile | Path | None = None,
        labels: Sequence[str] = (),
        concepts: Any = None,
        counterexamples: Sequence[Any] = (),
    ) -> "Source":
        if bool(references) == (profile is not None):
            raise InputError("Give either references (--ref) or a profile (--profile), and not both.")
        if profile is None:
            targets = load_targets(references, labels)
        else:
            profile = Profile.of(profile)
            chosen = [profile.target(label) for label in labels or profile.labels]
            targets = {target.label: profile.examples(target) for target in chosen}
        source = cls(targets, load_concepts(concepts), load_photos(counterexamples), profile)
        if source.concepts is not None and len(targets) > 1:
            raise InputError(f"Concepts given by hand need one class; there are: {', '.join(targets)}. Give a label.")
        return source

    @property
    def labels(self) -> list[str]:
        return list(self.targets)

    def identity(self) -> dict[str, Any]:
        profile = self.profile
        counter = self.counterexamples + (profile.counter_photos() if profile else [])
        stored = profile and [[c.phrase for c in profile.target(label).concepts] for label in self.targets]
        return {
            "references": [[label, *(e.fingerprint for e in examples)] for label, examples in self.targets.items()],
            "concepts": self.concepts or stored,
            "counterexamples": [photo.key for photo in counter],
        }

    def inputs(self, profile: Profile | None) -> dict[str, dict[str, Any]]:
        """The graph's input for each class: from the references, or from the profile given or fitted."""
        extras = {"concepts": self.concepts, "counterexamples": self.counterexamples}
        if profile is None:
            return {label: {"references": examples, **extras} for label, examples in self.targets.items()}
        extras = extras if self.profile else {}  # a fitted profile has them already
        return {label: {"profile": profile, "label": label, **extras} for label in self.targets}
