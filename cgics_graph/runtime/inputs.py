"""The graph's input, checked and loaded."""

from collections.abc import Mapping
from typing import Any

from cgics_graph.errors import InputError
from cgics_graph.io.images import Photo, load_photo
from cgics_graph.io.references import MAX_REFERENCES, load_examples
from cgics_graph.profiles.profile import Profile
from cgics_graph.state import Episode


def load_episode(given: Mapping[str, Any], run_id: str) -> Episode:
    references, profile, label = given.get("references"), given.get("profile"), given.get("label")
    if given.get("query") is None:
        raise InputError("The input needs a query: the photo to segment.")
    if (references is None) == (profile is None):
        raise InputError("The input needs either references or a profile, and not both.")
    concepts, counterexamples = load_concepts(given.get("concepts")), load_photos(given.get("counterexamples"))
    if profile is None:
        examples = load_examples(references, label)
    else:
        profile = Profile.of(profile)
        target = profile.target(label)
        examples = profile.examples(target)
        counterexamples += profile.counter_photos()
        concepts = load_concepts([c.phrase for c in target.concepts]) if concepts is None else concepts
    return Episode(
        run_id=run_id,
        query=load_photo(given["query"], "query"),
        examples=examples,
        counterexamples=counterexamples,
        given=concepts,
    )


def load_concepts(concepts: Any) -> list[str] | None:
    if concepts is None:
        return None
    concepts = [concepts] if isinstance(concepts, str) else concepts
    if not isinstance(concepts, list | tuple) or not all(isinstance(c, str) and c.strip() for c in concepts):
        raise InputError('concepts must be phrases, such as ["dog"].')
    return [" ".join(concept.split()) for concept in concepts]


def load_photos(sources: Any) -> list[Photo]:
    sources = [] if sources is None else sources if isinstance(sources, list | tuple) else [sources]
    if len(sources) > MAX_REFERENCES:
        raise InputError(f"There are {len(sources)} counter-examples; the limit is {MAX_REFERENCES}.")
    return [load_photo(source, "counter-example") for source in sources]
