"""Search once, with no query, and keep the result as a profile."""

from collections.abc import Mapping, Sequence
from typing import Any

from cgics_graph.method.records import Search
from cgics_graph.method.search import rank
from cgics_graph.mllm.base import Proposer
from cgics_graph.nodes.prepare import outlined
from cgics_graph.profiles.profile import Concept, Profile, ProfileTarget, StoredPhoto, StoredReference
from cgics_graph.profiles.sources import Source
from cgics_graph.runtime.hosting import LIMITS, resolve
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.scorer import SegmenterScorer
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.state import Branch, Episode
from cgics_graph.topology import search_loop, search_start

MAX_CONCEPTS = 5  # each may cost a QM pass on every photo


def fit(
    references: Any,
    settings: Settings | Mapping[str, Any] | None = None,
    *,
    labels: Sequence[str] = (),
    concepts: str | Sequence[str] | None = None,
    counterexamples: Sequence[Any] = (),
    proposer: Proposer | None = None,
    segmenter: Segmenter | None = None,
    context: Mapping[str, Any] | None = None,
) -> Profile:
    """A profile with one target for each class that the references mark, or for each of `labels`.

    `concepts` given by hand take the MLLM's place. `counterexamples` are photos without any target.
    """
    source = Source.load(references, None, [labels] if isinstance(labels, str) else labels, concepts, counterexamples)
    return fit_source(source, Run(resolve(settings).merged(context), proposer, segmenter))


def fit_source(source: Source, like: Run) -> Profile:
    """`fit`, on loaded inputs, with the settings and models of `like`."""
    marked, given, counter = source.targets, source.concepts, source.counterexamples
    photos = list(dict.fromkeys(example.photo for examples in marked.values() for example in examples))
    loop, targets, traces = search_loop(), [], []
    for label, examples in marked.items():
        run = Run(like.settings, like.own_proposer, like.own_segmenter)
        examples = [outlined(example, run) for example in examples]
        episode = Episode(run_id=run.id, query=None, examples=examples, counterexamples=counter, given=given)
        starts = [search_start(Branch(episode=episode, reference=i), run) for i in range(len(examples))]
        searches = [state["tree"] for state in loop.batch(starts, LIMITS, context=run)]
        stored = [StoredReference(photo=photos.index(e.photo), mask=e.region) for e in examples]
        targets.append(ProfileTarget(label=label, concepts=_faithful(searches, episode, run), references=stored))
        run.note({"episode": episode, "searches": dict(enumerate(searches))})
        traces.append(run.trace())
    return Profile(
        targets=targets,
        segmenter=run.segmenter.info,
        degraded=any(trace.degraded for trace in traces),
        counterexamples=[StoredPhoto.of(photo) for photo in counter],
        photos=[StoredPhoto.of(photo) for photo in photos],
        traces=traces,
    )


def _faithful(searches: list[Search], episode: Episode, run: Run) -> list[Concept]:
    """Phrases that fit some reference, or won there, best on all references first."""
    settings = run.settings.search
    phrases = episode["given"] or [
        node.phrase
        for search in searches
        for node in search.nodes
        if node.fate == "winner" or (node.fate != "rejected" and node.rf >= settings.prune_threshold)
    ]
    ranking = rank(list(dict.fromkeys(phrases)), searches, SegmenterScorer(run.segmenter, episode), settings)
    ranking.sort(key=lambda candidate: -candidate.rf)
    if episode["given"] is None:
        # Phrases with the very same RF draw the same masks; one of them is enough.
        ranking = [c for i, c in enumerate(ranking) if i == 0 or c.rf != ranking[i - 1].rf][:MAX_CONCEPTS]
    return [Concept(phrase=candidate.phrase, rf=round(candidate.rf, 4)) for candidate in ranking]
