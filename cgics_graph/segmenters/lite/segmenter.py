"""The `lite` back end: DETR grounds phrases, DINOv2 finds exemplars, SAM 2.1 draws the masks."""

from collections.abc import Iterator, Sequence
from functools import partial

import cv2
import numpy as np
from torch import Tensor

from cgics_graph.cache import ByteCache
from cgics_graph.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.hub import fetch, revision
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Logits, coverage, window_of
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter, Target
from cgics_graph.segmenters.lite import fusion, likeness, models
from cgics_graph.segmenters.lite.likeness import SIDE, Evidence, Likeness
from cgics_graph.segmenters.lite.naming import Naming
from cgics_graph.settings import SearchSettings, SegmenterSettings
from cgics_graph.tracing.schema import Candidate, Exemplar, ModelInfo

CACHE_MB = 128
FAINT = 0.1  # the least probability that counts as a detection
SURE = 0.95
MOST_BOXES = 32


class LiteSegmenter(Segmenter):
    def __init__(self, settings: SegmenterSettings) -> None:
        device = pick_device(settings.device)
        dtype = pick_dtype(settings.dtype, device)
        folders = {name: fetch(name) for name in (models.DETECTOR, models.FEATURES, models.OUTLINER, models.WORDS)}
        self._detector = models.Detector(folders[models.DETECTOR], device, dtype)
        self._features = models.Features(folders[models.FEATURES], device, dtype)
        self._outliner = models.Outliner(folders[models.OUTLINER], device, dtype)
        self._naming = Naming(self._detector.classes, models.Words(folders[models.WORDS]))
        self.cache = ByteCache(CACHE_MB if settings.cache_mb is None else settings.cache_mb)
        versions = {name: revision(folder) for name, folder in folders.items()}
        self.info = ModelInfo(backend="lite", models=versions, device=str(device), dtype=dtype_name(dtype))

    # Each model sees a photo once, and only when something needs it to.

    def _detections(self, photo: Photo) -> models.Detections:
        return self.cache.get_or_make(("detections", photo.key), lambda: self._detector(photo.pixels))

    def _patches(self, photo: Photo) -> Tensor:
        return self.cache.get_or_make(("patches", photo.key), lambda: self._features(photo.pixels))

    def _draw(self, photo: Photo, place: fusion.Place) -> tuple[np.ndarray, np.ndarray]:
        def draw() -> tuple[np.ndarray, np.ndarray]:
            encoded = self.cache.get_or_make(("sam", photo.key), lambda: self._outliner.encode(photo.pixels, 4 * SIDE))
            return self._outliner.draw(encoded, place)

        return self.cache.get_or_make(("drawn", photo.key, place), draw)

    def _evidence(self, photo: Photo, example: Example | None = None) -> Evidence:
        return self.cache.get_or_make(
            ("evidence", (example or photo).key),
            lambda: likeness.marked(self._patches(photo), example.mask if example else None),
        )

    def _likeness(self, query: Photo, target: Target, *more: Evidence) -> Likeness:
        seen = [*(self._evidence(e.photo, e) for e in target.examples), *map(self._evidence, target.counterexamples)]
        patches = self._patches(query)
        # Large, and soon stale, so only the latest query's is kept.
        if (kept := self.cache.get("neighbours")) is None or kept[0] != query.key:
            kept = self.cache.put("neighbours", (query.key, likeness.neighbours(patches)))
        return likeness.likeness(patches, kept[1], [*seen, *more])

    def _resemblance(self, found: Likeness, target: Target) -> float:
        references = [self._evidence(example.photo, example) for example in target.examples]
        return likeness.resemblance(found.look, references, [self._patches(p) for p in target.counterexamples])

    def _named(self, photo: Photo, phrase: str) -> np.ndarray:
        """For each detection, the probability that it is the phrase."""
        index = self.cache.get_or_make(("class", phrase), lambda: self._naming.class_of(phrase))
        probabilities = self._detections(photo).probabilities
        return probabilities[:, index] if index >= 0 else np.zeros(len(probabilities), np.float32)

    def _outlines(self, photo: Photo, chosen: np.ndarray, named: np.ndarray) -> Iterator[fusion.Proposal]:
        boxes = self._detections(photo).boxes
        for index in sorted(np.flatnonzero(chosen), key=lambda i: -named[i])[:MOST_BOXES]:
            logits, quality = self._draw(photo, tuple(boxes[index].tolist()))
            yield fusion.Proposal(logits[0], float(quality[0]), float(named[index]))

    def _by_name(self, photo: Photo, phrase: str) -> list[fusion.Proposal]:
        named = self._named(photo, phrase)
        return list(self._outlines(photo, named >= np.clip(0.8 * named.max(), FAINT, 0.7), named))

    @exclusive
    def encode(self, photo: Photo) -> None:
        self._detections(photo)

    @exclusive
    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        nothing = np.full((SIDE, SIDE), -32, np.float32)
        return [np.max([nothing, *(p.logits for p in self._by_name(photo, phrase))], 0) for phrase in phrases]

    @exclusive
    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        return [float(self._named(photo, phrase).max()) for phrase in phrases]

    @exclusive
    def outline(self, photo: Photo, box: Box) -> Logits:
        return self._draw(photo, box)[0][0]

    @exclusive
    def vocabulary(self, example: Example) -> list[str]:
        """Classes that are detected where the target is."""
        found, truth = self._detections(example.photo), coverage(example.mask, (SIDE, SIDE))
        inside = [truth[window_of(box, truth.shape)] for box in found.boxes]
        overlap = np.array([part.sum() / (truth.sum() + part.size - part.sum()) for part in inside])
        fit = (overlap[:, None] * found.probabilities * (found.probabilities > FAINT)).max(0)
        return [self._detector.classes[i] for i in np.argsort(-fit, kind="stable")[:5] if fit[i] > 0.01]

    @exclusive
    def exemplars(self, query: Photo, target: Target, settings: SearchSettings) -> list[Exemplar]:
        found = self._likeness(query, target)
        score = fusion.presence(found.strength, self._resemblance(found, target))
        pieces = likeness.warm_pieces(found.heat)
        return [Exemplar(box=box, score=score * float(found.heat[piece].max())) for box, piece in pieces]

    @exclusive
    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        concept, target = prompt.concept, prompt.target
        if concept and not prompt.exemplars:
            return self._named_alone(query, concept)
        faithful, qm = (fusion.faith(concept.rf), concept.qm or 0) if concept else (0, 0)
        found = self._likeness(query, target)
        presence = fusion.presence(found.strength, self._resemblance(found, target), faithful, qm)
        if concept and presence < 0.5 and faithful * qm > SURE and self._is_speck(query, concept.phrase):
            return self._named_alone(query, concept)  # exemplars cannot veto what is too small for them to see
        if settings.absence and presence < settings.presence_threshold:
            return Answer(presence, used_concept=faithful > 0)  # SAM need not see this photo

        def relearn(guess: np.ndarray) -> np.ndarray:
            patches = self._patches(query)
            labels = cv2.resize(guess, (patches.shape[1], patches.shape[0]), interpolation=cv2.INTER_AREA)
            return self._likeness(query, target, likeness.evidence(patches, labels)).heat

        proposals = [p for p in self._proposals(query, prompt, found.heat) if p.mask.any()]
        if not proposals:
            return Answer(presence, used_concept=faithful > 0)
        probability = fusion.belief(found.heat, proposals, faithful, qm, relearn)
        picked, quality = fusion.pick(proposals, probability)
        return Answer(presence, fusion.as_instances(picked, probability), quality=quality, used_concept=faithful > 0)

    def _named_alone(self, query: Photo, concept: Candidate) -> Answer:
        found = [(proposal.named, proposal.logits) for proposal in self._by_name(query, concept.phrase)]
        return Answer(concept.qm or 0, found, quality=concept.rf)

    def _is_speck(self, query: Photo, phrase: str) -> bool:
        x0, y0, x1, y1 = self._detections(query).boxes[self._named(query, phrase).argmax()]
        return bool((x1 - x0) * (y1 - y0) < (4 / models.Features.CELLS) ** 2)

    def _proposals(self, query: Photo, prompt: Prompt, heat: np.ndarray) -> Iterator[fusion.Proposal]:
        if prompt.concept:
            found, named = self._detections(query), self._named(query, prompt.concept.phrase)
            named = named * (fusion.faith(prompt.concept.rf) > 0)
            warm = np.array([heat[window_of(box, heat.shape)].mean() > 0.3 for box in found.boxes])
            yield from self._outlines(query, (named > FAINT) | (warm & (found.probabilities.max(1) > 0.5)), named)
        for exemplar in sorted(prompt.exemplars, key=lambda e: -e.score)[:8]:
            logits, quality = self._draw(query, exemplar.box)
            yield fusion.Proposal(logits[0], float(quality[0]))
        yield from fusion.from_heat(heat, partial(self._draw, query))
