"""Each protocol as a list of trials, and the plan of a whole evaluation."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cgics_graph.errors import InputError, unknown
from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.episodes import EvalEpisode, Pool, Shot

FULL = "full"
FITTED = "fitted once"
EXEMPLARS_ALONE = "exemplars alone"
MOST_REFERENCES = 50
_FLAT = {"rounds": 1, "restarts": 0, "use_exemplars": False, "use_vocabulary": False}
ABLATIONS: dict[str, dict[str, Any]] = {
    "one concept": _FLAT | {"candidates": 1, "scoring": "none"},
    "several, unscored": _FLAT | {"scoring": "none"},
    "RF alone": _FLAT | {"scoring": "rf"},
    "QM alone": _FLAT | {"scoring": "qm"},
    "RF x QM": _FLAT,
    "with tree search": {"use_exemplars": False, "use_vocabulary": False},
    "with exemplars": {"use_vocabulary": False},
    EXEMPLARS_ALONE: {"use_concepts": False},
}


@dataclass(frozen=True)
class Trial:
    episode: EvalEpisode
    shots: list[Shot]
    variant: str = FULL
    """`FULL`, `FITTED`, or a row of `ABLATIONS`."""
    corruption: tuple[str, str] | None = None
    condition: str = field(kw_only=True)
    """The row of the report that it counts towards."""

    @property
    def key(self) -> str:
        """Protocols share a trial's result when this is the same."""
        return repr((self.episode.id, self.shots, self.variant, self.corruption))


def _standard(episode: EvalEpisode, pool: Pool, seed: int) -> Iterator[Trial]:
    yield Trial(episode, episode.shots, condition=FULL)


def _shots(episode: EvalEpisode, pool: Pool, seed: int) -> Iterator[Trial]:
    if len(three := pool.references(episode, 3)) == 3:
        yield Trial(episode, three[:1], condition="one reference")
        yield Trial(episode, three, condition="three references")


def _selection(episode: EvalEpisode, pool: Pool, seed: int, variants: Any = (FULL, EXEMPLARS_ALONE)) -> Iterator[Trial]:
    for shot in pool.references(episode, MOST_REFERENCES):
        yield from (Trial(episode, [shot], variant, condition=variant) for variant in variants)


def _corruption(episode: EvalEpisode, pool: Pool, seed: int) -> Iterator[Trial]:
    yield Trial(episode, episode.shots, condition="clean")
    for group, variants in GROUPS.items():
        name = random.Random(f"{seed}/{episode.id}/{group}").choice(list(variants))
        yield Trial(episode, episode.shots, corruption=(group, name), condition=group)


def _ablation(episode: EvalEpisode, pool: Pool, seed: int) -> Iterator[Trial]:
    yield from (Trial(episode, episode.shots, variant, condition=variant) for variant in (*ABLATIONS, FULL))


def _profile(episode: EvalEpisode, pool: Pool, seed: int) -> Iterator[Trial]:
    yield from (Trial(episode, episode.shots, variant, condition=variant) for variant in (FULL, FITTED))


PROTOCOLS: dict[str, Callable[[EvalEpisode, Pool, int], Iterator[Trial]]] = {
    "standard": _standard,
    "shots": _shots,
    "profile": _profile,
    "selection": _selection,
    "corruption": _corruption,
    "ablation": _ablation,
    "ablation-selection": lambda episode, pool, seed: _selection(episode, pool, seed, tuple(ABLATIONS)),
}


@dataclass(frozen=True)
class Plan:
    episodes: list[EvalEpisode]
    trials: list[tuple[str, Trial]]
    """Each with the name of its protocol."""
    seed: int
    whole: bool
    """Whether no episode was left out by a sample or a choice of sources."""


def make_plan(
    episodes: Sequence[EvalEpisode],
    protocols: Sequence[str] = ("standard",),
    shots: int | None = None,
    sources: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
) -> Plan:
    for name in set(protocols).difference(PROTOCOLS):
        raise InputError(unknown("protocol", name, PROTOCOLS))
    pool = Pool(episodes, seed)
    if shots:
        episodes = [episode.with_shots(pool.references(episode, shots)) for episode in episodes]
    chosen = _choose(episodes, sources, sample, seed)
    trials = [
        (protocol, trial)
        for protocol in dict.fromkeys(protocols)
        for episode in (_one_each_query(chosen) if "selection" in protocol else chosen)
        if episode.query_mask or protocol == "standard"
        for trial in PROTOCOLS[protocol](episode, pool, seed)
    ]
    if not trials:
        raise InputError(
            "No episode suits these protocols. Only `standard` takes absent targets, and `shots` needs four labelled "
            "photos of a category."
        )
    return Plan(chosen, trials, seed, whole=len(chosen) == len(episodes))


def _choose(
    episodes: Sequence[EvalEpisode], sources: Sequence[str], sample: int | None, seed: int
) -> list[EvalEpisode]:
    known = {episode.source for episode in episodes}
    for name in set(sources) - known:
        raise InputError(unknown("source", name, known))
    chosen = [episode for episode in episodes if not sources or episode.source in sources]
    if sample is None or sample >= len(chosen):
        return chosen
    return [chosen[i] for i in sorted(random.Random(seed).sample(range(len(chosen)), sample))]


def _one_each_query(episodes: Sequence[EvalEpisode]) -> list[EvalEpisode]:
    return list({(e.source, e.category, e.query_image): e for e in reversed(episodes)}.values())[::-1]
