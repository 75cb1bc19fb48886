"""What a phrase means in a photo. DETR grounds COCO's classes, and SigLIP 2 any other phrase."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Logits, Mask, component_boxes, filled_boxes, window_of
from cgics_graph.method.fidelity import fidelity
from cgics_graph.segmenters.lite import matcher
from cgics_graph.segmenters.lite.maps import resized
from cgics_graph.segmenters.lite.perception import Perception
from cgics_graph.segmenters.lite.proposals import NOTHING, SIZE, Proposal
from cgics_graph.segmenters.shapes import side_of

NAMES = Path(__file__).with_name("names.txt")
VECTORS = NAMES.with_suffix(".npz")

FAINT = 0.1  # the least probability that counts as a detection of a named class
LIKELY = 0.4  # and of anything else
NEAR_BEST = 0.8  # a phrase's mask takes the detections this near to its best one,
ALWAYS_TAKEN = 0.7  # and all above this
SCENERY = 0.25  # a class seen this surely on unmarked things cannot stand in for the target
MOST_BOXES = 32
MOST_NAMES = 5
LEAST_FIT = 0.05  # a class's probability times its box's overlap with the target, for it to be worth a try
FAITHFUL = 0.5  # the RF from which one of the detector's classes is the reference's class

CROP_MARGIN = 1.6
LEAST_CROP = 1 / 6  # of the photo's side, since a tiny thing is known by its surroundings
CONTEXT_SAY = 0.5  # of the whole crop, beside the target's own patches
STILL_FITS = -1.5  # the log odds down to which a name that is already believed is kept
SYNONYM = 0.95  # phrases whose vectors have this cosine are not rivals
WINDOW = 3  # a phrase is sought in windows of this many of SigLIP's cells
# SigLIP overrules the detector when their joint log odds of the detector's class are under this.
CONTRADICTED = -5.5
DETECTORS_SAY = 2.5  # the most that the detector adds to them
# It also does when its own are under this, and the target is a part of what was detected.
ONLY_A_PART = -2.5
WITHIN = 0.95  # a part has this much of its area inside the whole,
PART = 2 / 3  # and fills less than this of it
UNDOUBTED = 0.995  # a whole detected this surely is not checked, which spares most everyday photos a model


class StockClass(NamedTuple):
    """The detector's classes that are found where a reference's target is, best first, and the best one's RF."""

    names: list[str]
    rf: float


class Fit(NamedTuple):
    """How well an open phrase fits a find."""

    log_odds: float
    clash: float
    """From 0 to 1: how surely the find has one listed name and the references another. 0 if the phrase fits."""


class Concepts:
    def __init__(self, see: Perception) -> None:
        self._see = see

    def named(self, photo: Photo, phrase: str) -> np.ndarray:
        """For each detection, the probability that it is the phrase, which must be one of the detector's."""
        return self._see.detections(photo).probabilities[:, self._see.class_of(phrase)]

    def is_stock(self, phrase: str) -> bool:
        return self._see.class_of(phrase) >= 0

    def presence(self, photo: Photo, phrase: str) -> float:
        if self.is_stock(phrase):
            return float(self.named(photo, phrase).max())
        return float(expit(self._window_odds(photo, phrase).max()))

    def instances(self, photo: Photo, phrase: str) -> list[tuple[float, Logits]]:
        if not self.is_stock(phrase):
            odds = self._window_odds(photo, phrase)
            return [(float(expit(odds.max())), resized(odds, SIZE))]
        named = self.named(photo, phrase)
        least = np.clip(NEAR_BEST * named.max(), FAINT, ALWAYS_TAKEN)
        return [(found.named, found.logits) for found in self.outlines(photo, named >= least, named)]

    def mask(self, photo: Photo, phrase: str) -> Logits:
        return np.max([NOTHING, *(logits for _, logits in self.instances(photo, phrase))], 0)

    def on_reference(self, example: Example, phrase: str) -> Logits:
        """SigLIP can name a region but not draw one, so for its phrases the marked region is taken or left."""
        if self._is_vouched_for(example, phrase):
            return example.mask
        if self.is_stock(phrase) and not self._is_contradicted(example, phrase):
            return self.mask(example.photo, phrase)
        return NOTHING

    def means_class(self, example: Example, phrase: str) -> bool:
        """Whether the phrase's detections are the target. Those of "windshield" are whole cars."""
        if not self.is_stock(phrase):
            return False
        return not self._is_vouched_for(example, phrase) or self._class_odds(example, phrase) > STILL_FITS

    def vocabulary(self, example: Example) -> list[str]:
        stock = self.stock_class(example)
        if stock.rf >= FAITHFUL:
            return stock.names
        names, vectors = self._lexicon
        return [names[int((vectors @ self._marked(example)).argmax())], *stock.names]

    def outlines(self, photo: Photo, chosen: np.ndarray, named: np.ndarray) -> list[Proposal]:
        """SAM's mask for each chosen detection, those of the concept first."""
        found = self._see.detections(photo)
        kinds, sure = found.probabilities.argmax(1), found.probabilities.max(1)
        order = sorted(np.flatnonzero(chosen), key=lambda i: (named[i] >= FAINT, max(named[i], sure[i])), reverse=True)
        order = order[:MOST_BOXES]
        drawn = self._see.draw(photo, [tuple(found.boxes[i].tolist()) for i in order])
        return [
            Proposal(logits[0], float(quality[0]), float(named[i]), int(kinds[i]), float(sure[i]))
            for i, (logits, quality) in zip(order, drawn, strict=True)
        ]

    def stock_class(self, example: Example) -> StockClass:
        def look() -> StockClass:
            found, marked = self._see.detections(example.photo), resized(example.mask, SIZE)
            inside = [marked[window_of(box, SIZE)] for box in found.boxes]
            overlaps = np.array([part.sum() / (marked.sum() + part.size - part.sum()) for part in inside])
            fits = (overlaps[:, None] * np.where(found.probabilities > FAINT, found.probabilities, 0)).max(0)
            best = [i for i in np.argsort(-fits, kind="stable")[:MOST_NAMES] if fits[i] > LEAST_FIT]
            names = [self._see.detector.classes[i] for i in best]
            names = [name for name in names if not self._is_contradicted(example, name)]
            if not names:
                return StockClass([], 0)
            drawn = self.mask(example.photo, names[0]) > 0
            return StockClass(names, fidelity(drawn, marked > 0.5, example.counts_as_complete))

        return self._see.cache.get_or_make(("stock class", example.key), look)

    def scenery(self, example: Example) -> frozenset[int]:
        """The classes that the detector sees in a reference, mostly outside what is marked."""

        def look() -> frozenset[int]:
            marked = filled_boxes(component_boxes(example.mask), SIZE)
            found = self._see.detections(example.photo)
            is_unmarked = np.array([marked[window_of(box, SIZE)].mean() < 0.5 for box in found.boxes])
            return frozenset(np.flatnonzero((found.probabilities[is_unmarked] > SCENERY).any(0)).tolist())

        return self._see.cache.get_or_make(("scenery", example.key), look)

    def look_at(self, photo: Photo, region: Mask) -> np.ndarray:
        """SigLIP's vector for the largest piece of a region of any resolution, seen close up."""
        pixels = photo.pixels
        box = component_boxes(region)[0]
        window = window_of(box, pixels.shape, CROP_MARGIN, round(LEAST_CROP * side_of(pixels.shape)))
        shares = resized(resized(region, pixels.shape)[window], (matcher.CELLS, matcher.CELLS))
        patches = self._see.matcher.patches(pixels[window])
        own, context = self._see.matcher.regions(patches, np.stack([shares, np.ones_like(shares)]))
        vector = own + CONTEXT_SAY * context
        return vector / np.linalg.norm(vector)

    def log_odds(self, looks: np.ndarray, phrase: str) -> np.ndarray:
        """That each look is the phrase, and not any other of the listed names."""
        vector = self._vector(phrase)
        names, vectors = self._lexicon
        is_a_kind_of_it = np.char.endswith(names, f" {phrase}")  # "rear window" is no rival of "window"
        rivals = vectors[(vectors @ vector < SYNONYM) & ~is_a_kind_of_it]
        sharpness = self._see.matcher.sharpness
        return sharpness * (looks @ vector) - logsumexp(sharpness * (looks @ rivals.T), axis=-1)

    def fit(self, query: Photo, region: Mask, phrase: str, examples: Sequence[Example]) -> Fit:
        look = self.look_at(query, region)
        log_odds = float(self.log_odds(look, phrase))
        if log_odds > STILL_FITS:
            return Fit(log_odds, clash=0)
        found = self._chances(look)
        clashes = []
        for example in examples:
            marked = self._chances(self._marked(example))
            in_common = np.sqrt(marked * found).sum()
            clashes.append(marked.max() * found.max() * (1 - in_common))
        return Fit(log_odds, float(min(clashes)))

    def _chances(self, look: np.ndarray) -> np.ndarray:
        """Of each of the listed names."""
        return softmax(self._see.matcher.sharpness * (self._lexicon[1] @ look))

    def _is_contradicted(self, example: Example, phrase: str) -> bool:
        """The detector calls a butterfly a kite, having no better class, and a bumper a car, knowing no parts."""
        sure = float(self.named(example.photo, phrase).max())
        if sure < FAINT:
            return False
        if self._is_part_of(example, phrase) and self._class_odds(example, phrase) < ONLY_A_PART:
            return True
        if sure >= UNDOUBTED:
            return False
        joint_odds = min(logit(sure), DETECTORS_SAY) + self._class_odds(example, phrase)
        return bool(joint_odds < CONTRADICTED)

    def _is_part_of(self, example: Example, phrase: str) -> bool:
        """Whether the target lies within larger objects of the detector's class."""
        drawn, marked = self.mask(example.photo, phrase) > 0, resized(example.mask, SIZE) > 0.5
        is_within = np.count_nonzero(drawn & marked) > WITHIN * np.count_nonzero(marked)
        return bool(is_within) and fidelity(drawn, marked, complete=False) < PART

    def _is_vouched_for(self, example: Example, phrase: str) -> bool:
        """Whether SigLIP takes the phrase for the name of a target that the detector misses, or draws badly."""
        return self.stock_class(example).rf < FAITHFUL and bool(self.log_odds(self._marked(example), phrase) > 0)

    def _class_odds(self, example: Example, phrase: str) -> float:
        """The log odds that the target is the detector's class which the phrase means."""
        kind = self._see.detector.classes[self._see.class_of(phrase)]
        return float(self.log_odds(self._marked(example), kind))

    def _marked(self, example: Example) -> np.ndarray:
        return self._see.cache.get_or_make(("look", example.key), lambda: self.look_at(example.photo, example.mask))

    def _window_odds(self, photo: Photo, phrase: str) -> np.ndarray:
        def look() -> np.ndarray:
            rows, columns = np.indices((matcher.CELLS, matcher.CELLS)).reshape(2, -1)
            near = np.maximum(abs(rows - rows[:, None]), abs(columns - columns[:, None])) <= WINDOW // 2
            return self._see.matcher.regions(self._see.matcher.patches(photo.pixels), near.astype(np.float32))

        looks = self._see.cache.get_or_make(("windows", photo.key), look)
        return self.log_odds(looks, phrase).reshape(matcher.CELLS, matcher.CELLS)

    def _vector(self, phrase: str) -> np.ndarray:
        names, vectors = self._lexicon
        if phrase in names:
            return vectors[names.index(phrase)]
        return self._see.cache.get_or_make(("phrase", phrase), lambda: self._see.matcher.phrases([phrase])[0])

    @cached_property
    def _lexicon(self) -> tuple[list[str], np.ndarray]:
        stored = np.load(VECTORS)
        return stored["names"].tolist(), stored["vectors"].astype(np.float32)
