"""Everything that a call, a fit or a job looks for: the classes of some references, or of a profile."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from cgics_graph.errors import InputError
from cgics_graph.io.images import Bands, Photo, load_photo
from cgics_graph.io.references import MAX_REFERENCES, Example, load_classes
from cgics_graph.profiles.profile import Profile
from cgics_graph.state import Episode


@dataclass(frozen=True)
class Source:
    targets: dict[str, list[Example]]
    concepts: list[str] | None
    """Concepts given by hand."""
    counterexamples: list[Photo]
    """Those given beside any that the profile has."""
    profile: Profile | None

    @classmethod
    def load(
        cls,
        references: Any = None,
        profile: Profile | str | PathLike[str] | None = None,
        labels: Any = None,
        concepts: Any = None,
        counterexamples: Any = None,
        bands: Bands | None = None,
    ) -> "Source":
        """`labels` keeps one class or a list of them, and by default all."""
        no_references = references is None or (isinstance(references, list | tuple) and not references)
        if no_references and profile is None:
            raise InputError("Give either a non-empty list of references (--ref) or a profile (--profile).")
        if not no_references and profile is not None:
            raise InputError("Give either references (--ref) or a profile (--profile), and not both.")
        by_hand, counter = load_concepts(concepts), _load_counterexamples(counterexamples, bands)
        if profile is None:
            source = cls(load_classes(references, labels, bands), by_hand, counter, None)
        else:
            loaded = Profile.of(profile)
            chosen = [loaded.target(label) for label in _listed(labels) or loaded.labels]
            source = cls({target.label: loaded.examples(target) for target in chosen}, by_hand, counter, loaded)
        if by_hand is not None and len(source.labels) > 1:
            classes = ", ".join(source.labels)
            raise InputError(f"Concepts given by hand need one class; there are: {classes}. Give a label.")
        return source

    @property
    def labels(self) -> list[str]:
        return list(self.targets)

    def episode(self, label: str, query: Photo | None, run_id: str) -> Episode:
        fitted = self.profile is not None and self.concepts is None
        return Episode(
            run_id=run_id,
            label=label,
            query=query,
            examples=self.targets[label],
            counterexamples=self._all_counterexamples(),
            given=load_concepts(self._stored_concepts(label)) if fitted else self.concepts,
            fitted=fitted,
            fitted_by=self.profile.target(label).search_run_id if self.profile and fitted else None,
            profile_path=self.profile.path if self.profile else None,
        )

    def identity(self) -> dict[str, Any]:
        """What a result folder stores, to tell whether it is resumed for the same classes."""
        stored = self.profile and [self._stored_concepts(label) for label in self.targets]
        return {
            "references": [[label, *(e.fingerprint for e in examples)] for label, examples in self.targets.items()],
            "concepts": self.concepts or stored,
            "counterexamples": [photo.key for photo in self._all_counterexamples()],
        }

    def input(self, fitted: Profile | None = None) -> dict[str, Any]:
        """The graph's input for all classes, less the query. `fitted` is a profile that was fitted on this source."""
        if fitted is not None and self.profile is None:
            return {"profile": fitted}  # it has the concepts and the counter-examples in it
        extras = {"concepts": self.concepts, "counterexamples": self.counterexamples}
        if self.profile is not None:
            return {"profile": self.profile, "label": self.labels, **extras}
        return {"references": [example for examples in self.targets.values() for example in examples], **extras}

    def _all_counterexamples(self) -> list[Photo]:
        return self.counterexamples + (self.profile.counter_photos() if self.profile else [])

    def _stored_concepts(self, label: str) -> list[str]:
        assert self.profile is not None
        return [concept.phrase for concept in self.profile.target(label).concepts]


def load_concepts(concepts: Any) -> list[str] | None:
    if concepts is None:
        return None
    if not all(isinstance(concept, str) and concept.strip() for concept in _listed(concepts)):
        raise InputError('concepts must be phrases, such as ["dog"].')
    return [" ".join(concept.split()) for concept in _listed(concepts)]


def _load_counterexamples(sources: Any, bands: Bands | None) -> list[Photo]:
    sources = _listed(sources)
    if len(sources) > MAX_REFERENCES:
        raise InputError(f"There are {len(sources)} counter-examples; the limit is {MAX_REFERENCES}.")
    return [load_photo(source, "counter-example", bands) for source in sources]


def _listed(values: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple) else [values]
