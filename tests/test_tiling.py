"""Tiling, with a segmenter that sees bright blobs and has SAM3's kind of limits."""

import cv2
import numpy as np
import pytest

from cgics_graph import build_graph
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Region
from cgics_graph.method.records import Exemplar
from cgics_graph.segmenters import Answer, Segmenter
from cgics_graph.segmenters.base import Reach
from cgics_graph.segmenters.tiles import grid


class Blobs(Segmenter):
    reach = Reach(thinnest=1 / 20, smallest_tile=100, crowd=40)

    def __init__(self, room=50):
        self.room = room
        self.seen = []

    def semantic(self, photo, phrases):
        return [photo.pixels[..., 0] > 127 for _ in phrases]

    def presence(self, photo, phrases):
        return [float(photo.pixels.max() > 127)] * len(phrases)

    def exemplars(self, query, target, settings):
        return [Exemplar(box=(0, 0, 1, 1), score=1)] if query.pixels.max() > 127 else []

    def segment(self, query, prompt, settings):
        self.seen.append((query.size_hw, [example.photo.size_hw for example in prompt.target.examples]))
        bright = query.pixels[..., 0] > 127
        thinnest = self.reach.thinnest * max(bright.shape) / 2
        found = [blob for blob in pieces(Region.of(bright)) if max(blob.crop.shape) >= thinnest] if bright.any() else []
        return Answer(float(bool(found)), [(0.9, blob) for blob in found[: self.room]])


def scene(size_hw, count, radius, seed=0):
    """Discs that do not touch, at seeded places."""
    rng = np.random.default_rng(seed)
    pixels = np.zeros((*size_hw, 3), np.uint8)
    pitch = 2 * radius + 6
    places = [(x, y) for y in range(pitch, size_hw[0] - pitch, pitch) for x in range(pitch, size_hw[1] - pitch, pitch)]
    for index in rng.choice(len(places), count, replace=False):
        cv2.circle(pixels, tuple((places[index] + rng.integers(-1, 2, 2)).tolist()), radius, (255, 255, 255), -1)
    return pixels


def find(reference, query, segmenter, **search):
    given = {"references": [{"image": reference, "mask": reference[..., 0] > 127}], "query": query}
    return build_graph({"search": {"use_concepts": False, **search}}, segmenter=segmenter).invoke(given)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_frame_and_overlap(seed):
    rng = np.random.default_rng(seed)
    height, width, side = rng.integers([1, 1, 30], 400).tolist()
    tiles, covered = grid((height, width), side, 10), np.zeros((height, width), bool)
    for tile in tiles:
        covered[tile.window] = True
    assert covered.all()
    lefts = sorted({tile.left for tile in tiles})
    assert (np.diff(lefts) <= side - 10).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_object_is_cut_or_doubled_at_a_seam(seed):
    query = scene((700, 900), 150, 5, seed)
    out = find(scene((700, 900), 20, 5, 99), query, Blobs())
    assert len(out["trace"].tiles) > 4
    assert len(out["instances"]) == 150
    assert (out["mask"] == (query[..., 0] > 127)).all()


def test_an_object_longer_than_a_tile_is_one():
    query = np.zeros((700, 900, 3), np.uint8)
    query[300:310, 20:880] = 255
    (road,) = find(scene((700, 900), 20, 5), query, Blobs())["instances"]
    assert road.box == (20, 300, 880, 310)


def test_the_reference_is_cut_to_the_tiles_scale():
    segmenter = Blobs()
    find(scene((700, 900), 20, 5), scene((700, 900), 30, 5, 1), segmenter)
    tile_hw, references_hw = segmenter.seen[0]
    assert set(references_hw) == {tile_hw}


def test_a_small_reference_finds_its_kind_in_a_large_scene():
    out = find(scene((100, 100), 2, 5), scene((1000, 1200), 12, 5), Blobs())
    assert len(out["instances"]) == 12


def test_the_same_view_with_more_pixels_is_not_tiled():
    out = find(scene((100, 100), 2, 5), scene((1000, 1000), 3, 50), Blobs())
    assert len(out["instances"]) == 3
    assert not out["trace"].tiles


def test_a_full_answer_is_looked_at_again_in_tiles():
    out = find(scene((600, 600), 3, 15), scene((600, 600), 90, 15), Blobs())
    assert len(out["instances"]) == 90


def test_a_scene_without_the_target_is_absent():
    out = find(scene((700, 900), 20, 5), np.zeros((700, 900, 3), np.uint8), Blobs())
    assert not out["present"]


def test_tiles_can_be_switched_off():
    segmenter = Blobs()
    find(scene((700, 900), 20, 5), scene((700, 900), 30, 5, 1), segmenter, tiles=False)
    assert segmenter.seen == [((700, 900), [(700, 900)])]
