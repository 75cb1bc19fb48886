"""Search once, with no query, and keep the result as a profile."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cgics_graph.io.images import ImageSource
from cgics_graph.io.references import Example, Reference
from cgics_graph.method.records import Search
from cgics_graph.method.search import rank
from cgics_graph.mllm.base import Proposer
from cgics_graph.profiles.profile import Concept, Profile, ProfileTarget, StoredPhoto, StoredReference
from cgics_graph.profiles.sources import Source
from cgics_graph.runtime.hosting import LIMITS, Binding
from cgics_graph.runtime.run import Run
from cgics_graph.runtime.scorer import SegmenterScorer
from cgics_graph.runtime.steps import step
from cgics_graph.runtime.traces import trace_of
from cgics_graph.runtime.variants import Insertions, Replacements, Variant
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.state import Episode
from cgics_graph.topology import fitting_graph

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

MAX_CONCEPTS = 5  # each may cost a QM pass on every photo
_NODES = ("prepare", "search", "expand", "score", "prune")  # those that need no query


def fit(
    references: Sequence[Reference | Example],
    settings: Settings | Mapping[str, Any] | None = None,
    *,
    labels: str | Sequence[str] = (),
    concepts: str | Sequence[str] | None = None,
    counterexamples: Sequence[ImageSource] = (),
    nodes: Replacements | None = None,
    after: Insertions | None = None,
    proposer: "Proposer | BaseChatModel | None" = None,
    segmenter: Segmenter | None = None,
    context: Settings | Mapping[str, Any] | None = None,
) -> Profile:
    """Search for each class's concepts once, so that queries need no MLLM.

    Args:
        references: Marked photos, as in the graph's input.
        settings: As for `build_graph`, and so are `nodes`, `after`, `proposer` and `segmenter`. Only `prepare` and
            the search run, since there is no query.
        labels: The classes to keep. By default, all that the references mark.
        concepts: Phrases that take the MLLM's place.
        counterexamples: Photos that show none of the classes.
        context: More settings, on top of `settings`.

    Example:
        profile = fit([{"image": "dog.jpg", "mask": "dog.png"}])
        profile.save("dog.profile.json")
        out = graph.invoke({"profile": profile, "query": "park.jpg"})
    """
    run = Binding.of(settings, nodes, after, proposer, segmenter).run(context)
    source = Source.load(references, None, labels, concepts, counterexamples, run.settings.photos.bands)
    return fit_source(source, run)


def fit_source(source: Source, like: Run) -> Profile:
    """`fit`, on loaded inputs, with the settings, models and variant of `like`."""
    variant = like.variant if like.variant.changes else Variant.of(like.settings.graph)
    variant = variant.within(_NODES)
    graph = fitting_graph(variant)
    photos, targets, traces = [], [], []
    for label in source.labels:
        run = Run(like.settings, like.own_proposer, like.own_segmenter, variant)
        episode = source.episode(label, None, run.id)
        with run.spans.whole("cgics.fit"):
            run.spans.describe(run_id=run.id)
            state = graph.invoke({"episodes": [episode], "episode": episode}, LIMITS, context=run)
            with step("rank", state, run):
                concepts = _faithful(list(state["searches"].values()), state["episode"], run)
        stored = []
        for example in state["episode"]["examples"]:
            if example.photo not in photos:
                photos.append(example.photo)
            stored.append(StoredReference.of(example, photos.index(example.photo)))
        targets.append(ProfileTarget(label=label, concepts=concepts, references=stored, search_run_id=run.id))
        traces.append(trace_of(state, run))
    return Profile(
        targets=targets,
        segmenter=run.segmenter.info,
        degraded=any(trace.degraded for trace in traces),
        counterexamples=[StoredPhoto.of(photo) for photo in source.counterexamples],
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
