"""Photos of bright discs, and models that find them."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cgics_graph import Settings
from cgics_graph.batch import references
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.job import label_photos
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.segmenters.base import Answer
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter
from cgics_graph.web.background import Setup

SIZE_HW = (240, 320)
LEFT, MIDDLE, RIGHT = DISCS = (70, 80), (160, 160), (250, 80)
RADIUS = 30
SCORES = {"a.png": 0.95, "b.png": 0.6, "c.png": 0.8, "d.png": 0.7, "e.png": 0.99, "f.png": 0.9}


def disc(centre, radius=RADIUS, size_hw=SIZE_HW):
    return cv2.circle(np.zeros(size_hw, np.uint8), centre, radius, 1, -1).astype(bool)


def save_photo(path, score=0.9):
    """The first pixel holds the score that DiscSegmenter will give."""
    pixels = np.full((*SIZE_HW, 3), 30, np.uint8)
    pixels[np.any([disc(centre) for centre in DISCS], 0)] = 230
    pixels[0, 0] = round(100 * score)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def pieces(bright):
    count, numbers = cv2.connectedComponents(bright.astype(np.uint8))
    return [numbers == number for number in range(1, count)]


class DiscSegmenter(ScriptedSegmenter):
    def __init__(self):
        super().__init__({"disc": (1, 1), "coin": (0.9, 1)}, [(0.1, 0.2, 0.35, 0.5)])

    def segment(self, query, prompt, settings):
        score = float(query.pixels[0, 0, 0]) / 100
        return Answer(score, [(score, piece) for piece in pieces(query.pixels[..., 0] > 127)], quality=1)


class DiscOutliner:
    """Like SAM, it sees 128 px of whatever it is shown. An object is the bright pieces that the marks point at."""

    def encode(self, pixels, side):
        return cv2.resize(pixels[..., 0], (128, 128), interpolation=cv2.INTER_AREA).astype(np.float32) - 130

    def draw_marks(self, encoded, box=None, inside=(), outside=()):
        def under(piece, points):
            return any(piece[int(128 * y), int(128 * x)] for x, y in points)

        pointed = [*inside, ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)] if box else inside
        logits = encoded.copy()
        for piece in pieces(encoded > 0):
            if not under(piece, pointed) or under(piece, outside):
                logits[piece] = -100
        if box or len(inside) + len(outside) > 1:
            return logits[None], np.array([0.9])
        return np.stack([logits, encoded]), np.array([0.9, 0.5])


def scripted_setup(segmenter=DiscSegmenter):
    return Setup(Path("photos").absolute(), Path("out").absolute(), Settings(), segmenter, ScriptedProposer(["disc"]))


def marked_folder():
    """a.png is the reference, with all its discs marked."""
    setup = scripted_setup()
    folder = ResultFolder(setup.out, create=True)
    follow(folder, [setup.photos])
    objects = [LabelledInstance.of(disc(centre), label="disc", score=1.0) for centre in DISCS]
    references.mark(folder, "a.png", objects, complete=True)
    return folder


def predict(folder):
    setup = scripted_setup()
    label_photos([setup.photos], None, folder, setup.settings, make_segmenter=DiscSegmenter, proposer=setup.proposer)
    return folder
