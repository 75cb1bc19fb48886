"""An MLLM and a segmenter that follow a script."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cgics_graph.io.images import Photo, load_photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits, Mask, Pixels
from cgics_graph.method.records import Ask, Exemplar, Reply
from cgics_graph.mllm.base import Proposer
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter, Target
from cgics_graph.settings import SearchSettings

Script = Sequence[str] | Exception


def toy_input(seed: int = 0, references: int = 1) -> dict[str, Any]:
    """An input for the graph: dark photos, each with a bright L of exactly 1,000 pixels as the target."""
    random = np.random.default_rng(seed)

    def photo() -> np.ndarray:
        pixels = random.integers(0, 60, (96, 128, 3), np.uint8)
        y, x = random.integers(4, 50, 2)
        pixels[y : y + 40, x : x + 20] = pixels[y : y + 10, x + 20 : x + 40] = 230
        return pixels

    images = [photo() for _ in range(references)]
    return {"references": [{"image": image, "mask": image[..., 0] > 127} for image in images], "query": photo()}


class ScriptedProposer(Proposer):
    """Replies with `initial`, then `refine[parent]`, or the next of `restarts`. An exception is raised.

    Any question from a node gets `answer`.
    """

    def __init__(
        self,
        initial: Script = (),
        refine: Mapping[str, Script] | None = None,
        restarts: Sequence[Script] = (),
        answer: str = "yes",
    ) -> None:
        self.initial = initial
        self.refine = refine or {}
        self.restarts = restarts
        self.answer = answer
        self.asks: list[Ask] = []
        self.questions: list[tuple[str, Sequence[Pixels]]] = []

    def ask(self, question: str, pictures: Sequence[Pixels]) -> Reply:
        self.questions.append((question, pictures))
        return Reply(prompt=question, text=self.answer)

    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        self.asks.append(ask)
        if ask.kind == "restart":
            fresh = (s for s in self.restarts if isinstance(s, Exception) or not set(s) & set(ask.tried))
            script = next(fresh, ())
        else:
            script = self.initial if ask.parent_phrase is None else self.refine.get(ask.parent_phrase, ())
        if isinstance(script, Exception):
            raise script
        return Reply(concepts=list(script), prompt=ask.kind, text=", ".join(script))


class ScriptedSegmenter(Segmenter):
    """Sees a photo's bright pixels as the target, and gives each phrase its scripted (RF, QM).

    Unknown phrases score zero. `on(photo, scores)` scripts other scores for one photo.
    """

    def __init__(
        self,
        scores: Mapping[str, tuple[float, float]] | None = None,
        boxes: Sequence[Box] = (),
        names: Sequence[str] = (),
    ) -> None:
        self.scores = scores or {}
        self.boxes = boxes
        self.names = names
        self.calls: list[tuple[str, Any]] = []
        self._by_photo: dict[Photo, Mapping[str, tuple[float, float]]] = {}

    def on(self, photo: Any, scores: Mapping[str, tuple[float, float]]) -> "ScriptedSegmenter":
        self._by_photo[load_photo(photo)] = scores
        return self

    def _scores(self, photo: Photo, phrase: str) -> tuple[float, float]:
        return self._by_photo.get(photo, self.scores).get(phrase, (0, 0))

    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        self.calls += [("semantic", phrase) for phrase in phrases]
        target = _bright(photo)
        order, area = target.cumsum().reshape(target.shape), np.count_nonzero(target)
        return [target & (order <= round(self._scores(photo, phrase)[0] * area)) for phrase in phrases]

    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        self.calls += [("presence", phrase) for phrase in phrases]
        return [self._scores(photo, phrase)[1] for phrase in phrases]

    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        return [Exemplar(box=box, score=0.9) for box in self.boxes]

    def vocabulary(self, example: Example) -> list[str]:
        return list(self.names)

    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        self.calls.append(("segment", prompt))
        presence = (prompt.concept.qm or 0) if prompt.concept else 0.9
        return Answer(presence, [(presence, _bright(query))])


def _bright(photo: Photo) -> Mask:
    return photo.pixels[..., 0] > 127
