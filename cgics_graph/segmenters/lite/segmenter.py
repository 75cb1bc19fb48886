"""The `lite` back end: DETR grounds phrases, DINOv2 finds exemplars, SAM 2.1 draws the masks."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cgics_graph.cache import ByteCache
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits, box_of, coverage, window_of
from cgics_graph.method.records import Candidate, Exemplar
from cgics_graph.models.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.info import ModelInfo
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter, Target
from cgics_graph.segmenters.lite import fusion, likeness, models
from cgics_graph.segmenters.lite.closeups import Zoom
from cgics_graph.segmenters.lite.edges import on_edges
from cgics_graph.segmenters.lite.likeness import SIDE
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import Proposal, as_instances, at, from_heat, pick
from cgics_graph.settings import SearchSettings, SegmenterSettings

CACHE_MB = 128
FAINT = 0.1  # the least probability that counts as a detection of the concept
LIKELY = 0.4  # and of anything else
SURE = 0.95
MOST_BOXES = 32


class LiteSegmenter(Segmenter):
    def __init__(self, settings: SegmenterSettings) -> None:
        device = pick_device(settings.device)
        dtype = pick_dtype(settings.dtype, device)
        self.cache = ByteCache(CACHE_MB if settings.cache_mb is None else settings.cache_mb)
        self._see = Perception(device, dtype, self.cache)
        self.info = ModelInfo(
            backend="lite", models=self._see.versions, recipe=2, device=str(device), dtype=dtype_name(dtype)
        )

    @exclusive
    def encode(self, photo: Photo) -> None:
        self._see.detections(photo)

    @exclusive
    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        nothing = np.full((SIDE, SIDE), -32, np.float32)
        return [np.max([nothing, *(p.logits for p in self._by_name(photo, phrase))], 0) for phrase in phrases]

    @exclusive
    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        return [float(self._see.named(photo, phrase).max()) for phrase in phrases]

    @exclusive
    def outline(self, photo: Photo, box: Box) -> Logits:
        return self._see.draw(photo, box)[0][0]

    @exclusive
    def vocabulary(self, example: Example) -> list[str]:
        """Classes that are detected where the target is."""
        found, truth = self._see.detections(example.photo), coverage(example.mask, (SIDE, SIDE))
        inside = [truth[window_of(box, truth.shape)] for box in found.boxes]
        overlap = np.array([part.sum() / (truth.sum() + part.size - part.sum()) for part in inside])
        fit = (overlap[:, None] * found.probabilities * (found.probabilities > FAINT)).max(0)
        return [self._see.classes[i] for i in np.argsort(-fit, kind="stable")[:5] if fit[i] > 0.01]

    @exclusive
    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        found = self._see.likeness(query, target)
        score = fusion.presence(found.strength, self._see.resemblance(found, target))
        pieces = likeness.warm_pieces(found.heat)
        return [Exemplar(box=box, score=score * float(found.heat[piece].max())) for box, piece in pieces]

    @exclusive
    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        concept, target = prompt.concept, prompt.target
        if concept and not prompt.exemplars:
            return self._named_alone(query, concept)
        faithful, qm = (fusion.faith(concept.rf), concept.qm or 0) if concept else (0, 0)
        found = self._see.likeness(query, target)
        presence = fusion.presence(found.strength, self._see.resemblance(found, target), faithful, qm)
        if concept and presence < 0.5 and faithful * qm > SURE and self._is_speck(query, concept.phrase):
            return self._named_alone(query, concept)  # exemplars cannot veto what is too small for them to see
        if settings.absence and presence < settings.presence_threshold:
            return Answer(presence, used_concept=faithful > 0)  # SAM need not see this photo

        phrase = concept.phrase if concept and faithful else None
        proposals = [p for p in self._proposals(query, prompt, phrase, found.heat, settings) if p.mask.any()]
        probability = fusion.belief(
            found.heat,
            proposals,
            self._see.class_of(phrase) if phrase else -1,
            faithful,
            qm,
            lambda guess: self._see.likeness(query, target, guess).heat,
        )
        picked, quality = pick(proposals, probability)
        instances = self._redrawn(query, target, picked, probability) or as_instances(picked, probability)
        return Answer(presence, on_edges(query.pixels, instances), quality=quality, used_concept=faithful > 0)

    def _outlines(self, photo: Photo, chosen: np.ndarray, named: np.ndarray) -> Iterator[Proposal]:
        found = self._see.detections(photo)
        kinds, sure = found.probabilities.argmax(1), found.probabilities.max(1)
        rank = np.where(named >= FAINT, 1 + named, sure)
        for i in sorted(np.flatnonzero(chosen), key=lambda i: -rank[i])[:MOST_BOXES]:
            logits, quality = self._see.draw(photo, tuple(found.boxes[i].tolist()))
            yield Proposal(logits[0], float(quality[0]), float(named[i]), int(kinds[i]), float(sure[i]))

    def _by_name(self, photo: Photo, phrase: str) -> list[Proposal]:
        named = self._see.named(photo, phrase)
        return list(self._outlines(photo, named >= np.clip(0.8 * named.max(), FAINT, 0.7), named))

    def _named_alone(self, query: Photo, concept: Candidate) -> Answer:
        found = [(proposal.named, proposal.logits) for proposal in self._by_name(query, concept.phrase)]
        return Answer(concept.qm or 0, found, quality=concept.rf)

    def _is_speck(self, query: Photo, phrase: str) -> bool:
        x0, y0, x1, y1 = self._see.detections(query).boxes[self._see.named(query, phrase).argmax()]
        return bool((x1 - x0) * (y1 - y0) < (4 / models.Features.CELLS) ** 2)

    def _proposals(
        self, query: Photo, prompt: Prompt, phrase: str | None, heat: np.ndarray, settings: SearchSettings
    ) -> Iterator[Proposal]:
        draw = partial(self._see.draw, query)
        if settings.use_concepts:
            sure = self._see.detections(query).probabilities.max(1)
            named = self._see.named(query, phrase) if phrase else np.zeros_like(sure)
            yield from self._outlines(query, (named > FAINT) | (sure > LIKELY), named)
        for exemplar in sorted(prompt.exemplars, key=lambda e: -e.score)[:8]:
            yield from at(exemplar.box, draw)
        yield from from_heat(heat, draw)

    def _redrawn(
        self, query: Photo, target: Target, picked: list[Proposal], probability: np.ndarray
    ) -> list[tuple[float, Logits]]:
        """A small find, matched and drawn again from close up. Nothing if it is large."""
        found = np.any([p.mask for p in picked], 0)
        if not picked or (zoom := Zoom.around(found)) is None:
            return []
        photo, guess = zoom.photo(query), zoom.enlarged((probability + found) / 2)
        heat, draw = self._see.likeness(photo, target, guess, Zoom.CELLS).heat, partial(self._see.draw, photo)
        before = [Proposal(zoom.enlarged(p.logits), 0) for p in picked]
        again = [new for old in before if old.mask.any() for new in at(box_of(old.mask), draw)]
        proposals = [p for p in (*again, *from_heat(heat, draw), *before) if p.mask.any()]
        closer = fusion.closer_belief(heat, proposals, guess)
        return [(score, zoom.put_back(logits)) for score, logits in as_instances(pick(proposals, closer)[0], closer)]
