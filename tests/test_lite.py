"""The parts of lite that need no model."""

import cv2
import numpy as np
import pytest

from cgics_graph.io.images import Photo
from cgics_graph.masks import Region, iou
from cgics_graph.segmenters.lite import fusion
from cgics_graph.segmenters.lite.closeups import Zoom, reference_views
from cgics_graph.segmenters.lite.edges import on_edges
from cgics_graph.segmenters.lite.likeness import SIDE
from cgics_graph.segmenters.lite.proposals import Proposal, as_instances, pick


def block(top, left, height, width, side=SIDE):
    mask = np.zeros((side, side), bool)
    mask[top : top + height, left : left + width] = True
    return mask


def logits(mask):
    return np.where(mask, np.float32(8), np.float32(-8))


def drawn(mask, **detection):
    return Proposal(logits(mask), 0.9, **detection)


def union(picked):
    return np.any([proposal.mask for proposal in picked], 0)


def test_a_rider_is_cut_out_of_the_motorcycle():
    both, rider = block(20, 20, 80, 80), block(20, 40, 50, 30)
    probability = np.float32(both & ~rider)
    picked, expected = pick([drawn(both), drawn(rider)], probability)
    ((score, found),) = as_instances(picked, probability)
    assert ((found > 0) == (both & ~rider)).all() and expected == pytest.approx(1) and score == 1


@pytest.mark.parametrize("seed", range(20))
def test_the_pick_is_as_good_as_it_claims_and_no_worse_than_any_one_proposal(seed):
    rng = np.random.default_rng(seed)
    truth, *masks = (block(*rng.integers(0, 50, 2), *rng.integers(20, 78, 2)) for _ in range(12))
    picked, expected = pick([drawn(mask) for mask in masks], np.float32(truth))
    assert iou(union(picked), truth) == pytest.approx(expected, abs=1e-4)
    assert expected >= max(iou(mask, truth) for mask in masks) - 1e-4


def test_nothing_proposed_is_nothing_found():
    assert pick([], np.ones((SIDE, SIDE), np.float32)) == ([], 0) and on_edges(np.zeros((4, 4, 3), np.uint8), []) == []


def test_without_a_name_a_warm_class_vouches_for_its_other_members():
    warm, same, other = block(10, 10, 30, 30), block(10, 80, 30, 30), block(80, 10, 30, 30)
    heat = np.float32(warm + 0.55 * (same | other))
    proposals = [drawn(mask, kind=kind, sure=0.95) for mask, kind in ((warm, 3), (same, 3), (other, 7))]
    guesses = []
    fusion.belief(heat, proposals, -1, 0, 0, lambda guess: guesses.append(guess) or heat)
    assert guesses[0][same].mean() > 0.5 > guesses[0][other].mean()


@pytest.mark.parametrize("seed", range(20))
def test_what_is_drawn_in_a_close_up_lands_where_it_was_seen(seed):
    rng = np.random.default_rng(seed)
    found, size_hw = (
        block(*rng.integers(0, 120, 2), *rng.integers(10, 45, 2)),
        tuple(rng.integers(400, 1500, 2).tolist()),
    )
    truth, zoom = Region.of(found, size_hw).mask, Zoom.around(found)
    seen = zoom.photo(Photo.of(np.dstack([truth * np.uint8(255)] * 3))).pixels[..., 0]
    redrawn = cv2.resize(np.float32(seen) - 127, (SIDE, SIDE))
    assert iou(redrawn > 0, zoom.enlarged(logits(found)) > 0) > 0.88
    assert iou(Region.of(zoom.put_back(redrawn), size_hw).mask, truth) > 0.88


def test_a_large_or_scattered_find_gets_no_close_up():
    assert Zoom.around(block(10, 10, 90, 90)) is None is Zoom.around(block(0, 0, 5, 5) | block(120, 120, 5, 5))


@pytest.mark.parametrize("place", [(0, 0, 15, 15), (185, 185, 15, 15), (30, 60, 100, 20), (0, 0, 200, 200)])
def test_a_reference_view_keeps_the_whole_target_under_its_mask(place):
    mask = block(*place, side=200)
    mask[place[0], place[1] + 1 :] = False  # so that a flip shows
    mirrored, upside_down = reference_views(np.zeros((200, 200, 3), np.uint8), mask)
    for view in (mirrored, upside_down):
        assert view.mask.sum() == mask.sum() and ((view.pixels[..., 0] == 0) == view.mask).all()


def test_outlines_move_onto_edges_and_instances_stay_apart():
    left, right = block(102, 102, 200, 100, 512), block(102, 302, 200, 100, 512)
    rough = [logits(block(25, x, 50, 25)) for x in (25, 75)]
    photo = np.dstack([(left | right) * np.uint8(200)] * 3)
    fine = on_edges(photo, [(0.9, rough[0]), (0.8, rough[1])])
    for (_, after), before, truth in zip(fine, rough, (left, right), strict=True):
        assert iou(after > 0, truth) > 0.99 > iou(Region.of(before, truth.shape).mask, truth)


def test_a_hairline_survives_on_a_photo_with_no_edge():
    line = block(100, 200, 300, 2, 512)
    ((_, fine),) = on_edges(np.zeros((64, 64, 3), np.uint8), [(1, logits(line))])
    assert ((fine > 0) == line).all()
