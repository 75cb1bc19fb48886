"""Which of the detector's classes a phrase means."""

from collections.abc import Sequence

import numpy as np

from cgics_graph.segmenters.lite.models import Words

SAME_MEANING = 0.55  # a cosine
# Sentence vectors find synonyms, but not that one thing is a kind of another.
_KINDS = {
    "person": ("man", "men", "woman", "women", "boy", "girl", "child", "baby", "people", "player", "athlete"),
    "tv": ("monitor", "screen"),
    "car": ("van", "taxi"),
    "cow": ("bull", "calf"),
    "chair": ("stool",),
}


class Naming:
    def __init__(self, classes: Sequence[str], words: Words) -> None:
        self._index = {name: i for i, known in enumerate(classes) for name in (known, *_KINDS.get(known, ()))}
        self._words, self._vectors = words, words(list(self._index))

    def class_of(self, phrase: str) -> int:
        """The class that the phrase ends in, or else the nearest in meaning; -1 if none is near."""
        padded = f" {phrase.lower()}"
        if endings := [name for name in self._index if padded.endswith((f" {name}", f" {name}s"))]:
            return self._index[max(endings, key=len)]
        closeness = np.einsum("cd,d", self._vectors, self._words([phrase])[0])
        return list(self._index.values())[closeness.argmax()] if closeness.max() >= SAME_MEANING else -1
