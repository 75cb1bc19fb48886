"""The parts of lite that need no model."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from calibration.pairings import beside, markings
from cgics_graph.io.images import Photo
from cgics_graph.io.references import Example
from cgics_graph.masks import Region, iou
from cgics_graph.models import int8
from cgics_graph.segmenters.lite import colour, marks, matting, network, objects
from cgics_graph.segmenters.lite.closeups import Zoom, reference_views
from cgics_graph.segmenters.lite.concepts import NAMES, VECTORS
from cgics_graph.segmenters.lite.detections import stand_ins
from cgics_graph.segmenters.lite.edges import enlarged, on_edges, shared_out
from cgics_graph.segmenters.lite.proposals import SIDE, Proposal, merged, pick, snapped, warmest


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
    (found,) = merged(picked)
    assert (found.mask == (both & ~rider)).all()
    assert expected == pytest.approx(1)


@pytest.mark.parametrize("seed", range(20))
def test_the_pick_is_as_good_as_it_claims_and_no_worse_than_any_one_proposal(seed):
    rng = np.random.default_rng(seed)
    truth, *masks = (block(*rng.integers(0, 50, 2), *rng.integers(20, 78, 2)) for _ in range(12))
    picked, expected = pick([drawn(mask) for mask in masks], np.float32(truth))
    assert iou(union(picked), truth) == pytest.approx(expected, abs=1e-4)
    assert expected >= max(iou(mask, truth) for mask in masks) - 1e-4


def test_a_large_doubtful_region_does_not_outweigh_a_small_sure_one():
    sure, doubtful = block(110, 0, 12, 12), block(0, 100, 128, 16)
    picked, _ = pick([drawn(sure), drawn(doubtful)], np.float32(0.95 * sure + 0.3 * doubtful))
    assert (union(picked) == sure).all()


@pytest.mark.parametrize("seed", range(5))
def test_local_colour_tells_a_guess_s_rim_from_the_target(seed):
    rng = np.random.default_rng(seed)
    truth = block(*rng.integers(20, 80, 2), *rng.integers(8, 24, 2))
    guess = cv2.dilate(np.float32(truth), np.ones((5, 5)))
    lab = np.float32(truth[..., None] * rng.uniform(1, 3, 3))
    assert ((matting.vote(lab, guess) > 0) == truth).all()


@pytest.mark.parametrize("everywhere", [0, 1])
def test_local_colour_is_finite_when_the_guess_has_one_side_only(everywhere):
    lab = np.float32(np.random.default_rng(0).normal(size=(SIDE, SIDE, 3)))
    assert np.isfinite(matting.vote(lab, np.full((SIDE, SIDE), everywhere, np.float32))).all()


def test_nothing_proposed_is_nothing_found():
    assert pick([], np.ones((SIDE, SIDE), np.float32)) == ([], 0)
    assert shared_out(np.zeros((4, 4, 3), np.uint8), []) == []


def test_a_part_is_judged_by_its_own_mask_and_not_by_the_whole_around_it():
    whole, part = block(10, 10, 100, 100), block(20, 20, 20, 20)
    proposals = [drawn(whole), drawn(part)]
    assert warmest(np.float32(part), proposals)[part].min() == pytest.approx(0.9)
    assert warmest(np.float32(part), proposals)[whole & ~part].max() < 0.05
    assert snapped(np.float32(part), proposals)[part].max() < 0.6


def test_without_a_name_a_warm_class_vouches_for_its_other_members():
    warm, same, other = block(10, 10, 30, 30), block(10, 80, 30, 30), block(80, 10, 30, 30)
    heat = np.float32(warm + 0.55 * (same | other))
    proposals = [drawn(mask, kind=kind, sure=0.95) for mask, kind in ((warm, 3), (same, 3), (other, 7))]
    alike = stand_ins(proposals, heat, frozenset())
    assert alike[same].mean() > 0.8 > 0.6 > alike[other].mean()
    unmarked_in_the_reference = stand_ins(proposals, heat, frozenset([3]))
    assert not unmarked_in_the_reference[same].any()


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
    for after, before, truth in zip(shared_out(photo, rough), rough, (left, right), strict=True):
        assert iou(after.mask, truth) > 0.99 > iou(Region.of(before, truth.shape).mask, truth)


def test_a_hairline_survives_on_a_photo_with_no_edge():
    line = block(100, 200, 300, 2, 512)
    assert (on_edges(np.zeros((512, 512, 3), np.uint8), logits(line), 256) == line).all()


@pytest.mark.parametrize("place", [(0, 0, 20, 30), (50, 60, 9, 9), (100, 90, 28, 38)])
def test_an_enlarged_region_covers_the_same_place_up_to_the_border(place):
    small = block(*place)
    large = enlarged(Region.of(small), (3 * SIDE, 3 * SIDE))
    assert large.box == tuple(3 * edge for edge in Region.of(small).box)
    assert iou(large.mask, small.repeat(3, 0).repeat(3, 1)) > 0.97


def test_a_close_up_knows_which_of_its_sides_cut():
    zoom = Zoom(slice(0, 40), slice(30, 70))
    assert not zoom.cuts(block(0, 20, 30, 30))  # the query's own top
    assert zoom.cuts(block(20, 0, 30, 30))


def discs(*centres, radius=14):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    for centre in centres:
        cv2.circle(mask, centre, radius, 1, -1)
    return mask > 0


def example_of(mask, pixels=None, **fields):
    pixels = np.zeros((*mask.shape, 3), np.uint8) if pixels is None else pixels
    return Example(photo=Photo.of(pixels), region=Region.of(mask), **fields)


def like(mask):
    return objects.together([objects.measure(example_of(mask))], mask.shape)


A_DISC = like(discs((30, 30)))


def test_touching_discs_are_split_and_specks_dropped():
    mask = discs((30, 30), (56, 30), (100, 100)) | block(70, 10, 2, 2)
    found = objects.from_pixels(Region.of(mask), A_DISC)
    assert len(found) == 3
    assert sum(region.crop.sum() for region in found) == mask.sum() - 4


def test_a_large_disc_and_a_bent_shape_are_not_split():
    assert len(objects.from_pixels(Region.of(discs((64, 64), radius=50)), A_DISC)) == 1
    bent = block(10, 10, 60, 8) | block(10, 10, 8, 60)
    assert len(objects.from_pixels(Region.of(discs((30, 30), (56, 30))), like(bent))) == 1


def test_separate_discs_in_one_drawing_are_separate_objects():
    drawing = Region.of(discs((20, 20), (52, 20), (90, 90)))
    assert len(objects.from_drawings([(drawing, False)], A_DISC)) == 3


def test_an_occluded_disc_stays_one_object():
    drawing = Region.of(discs((60, 60)) & ~block(0, 58, SIDE, 5))
    assert len(objects.from_drawings([(drawing, False)], A_DISC)) == 1


def test_halves_drawn_apart_are_joined_but_neighbours_are_not():
    whole, left = discs((60, 60)), block(0, 0, SIDE, 60)
    halves = [(Region.of(whole & left), False), (Region.of(whole & ~left), False)]
    assert len(objects.from_drawings(halves, A_DISC)) == 1
    pair = [(Region.of(discs((x, 60))), False) for x in (40, 69)]
    assert len(objects.from_drawings(pair, A_DISC)) == 2


def marks_of_one_disc(others_colour=(200, 30, 30), **fields):
    """Four discs that look the same to the patches, of which one is marked."""
    marked, others = discs((24, 24)), discs((100, 24), (24, 100), (100, 100))
    pixels = np.full((SIDE, SIDE, 3), 150, np.uint8)
    pixels[marked] = (200, 30, 30)
    pixels[others] = others_colour
    on_disc = torch.from_numpy(cv2.resize(np.float32(marked | others), (32, 32), interpolation=cv2.INTER_AREA))
    patches = torch.stack([on_disc, 1 - on_disc], -1)
    said = marks.read(example_of(marked, pixels, **fields), 1, patches, colour.features(pixels, SIDE))
    return said.background[others].mean()


def test_unmarked_look_alikes_are_not_learnt_as_background():
    assert marks_of_one_disc() < 0.1


def test_they_are_if_the_marks_are_complete_or_exclude_them():
    assert marks_of_one_disc(complete=True) == 1
    assert marks_of_one_disc(exclude=((0.5, 0, 1, 1), (0, 0.5, 1, 1))) == 1


def spotted(centres, light):
    """Patches, colours and a mask: brown spots in yellow rings, which the patches cannot tell apart from them."""
    spots, rings = discs(*centres, radius=8), discs(*centres, radius=14)
    pixels = np.full((SIDE, SIDE, 3), (40, light, 40), np.uint8)
    pixels[rings] = (220, 200, 60)
    pixels[spots] = (110, 60, 20)
    on_ring = torch.from_numpy(cv2.resize(np.float32(rings), (32, 32), interpolation=cv2.INTER_AREA))
    return torch.stack([on_ring, 1 - on_ring], -1), colour.features(pixels, SIDE), np.float32(spots)


@torch.no_grad()
def test_the_network_learns_where_references_draw_the_line_and_leaves_the_global_seed_alone():
    references = [network.samples(*spotted([(30, 30), (90, 70)], light)) for light in (120, 170)]
    patches, colours, spots = spotted([(60, 100), (100, 20)], 150)
    state = torch.get_rng_state()
    log_odds = network.learn(references).log_odds(patches, colours)
    assert iou(log_odds > 0, spots > 0) > 0.9
    assert (network.learn(references).log_odds(patches, colours) == log_odds).all()
    assert torch.equal(torch.get_rng_state(), state)


def test_the_fit_marks_a_few_of_a_crowd_but_not_the_crumbs_of_one_object():
    crowd = discs(*[(x, y) for x in range(10, 120, 20) for y in (10, 30, 50)], radius=4)
    _, few = markings(crowd)
    assert few.sum() == crowd.sum() / 9
    assert len(list(markings(crowd | block(70, 10, 50, 100)))) == 1


@pytest.mark.parametrize("seed", range(10))
def test_the_strip_beside_a_target_holds_none_of_it(seed):
    rng = np.random.default_rng(seed)
    target = block(*rng.integers(0, 90, 2), *rng.integers(1, 38, 2))
    strip = target[beside(target)]
    assert strip.size > target.size / 3
    assert not strip.any()


@pytest.mark.parametrize(("has_bfloat16", "setting", "suits"), [(0, "auto", 1), (1, "auto", 0), (0, "float32", 0)])
def test_int8_is_only_for_cpus_without_bfloat16(monkeypatch, has_bfloat16, setting, suits):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert int8.suits(torch.device("cpu"), setting) == suits


def test_the_stored_vectors_are_those_of_the_listed_names():
    lines = [line for line in NAMES.read_text().splitlines() if line and not line.startswith("#")]
    listed = [name.strip() for line in lines for name in line.split(",")]
    assert np.load(VECTORS)["names"].tolist()[:-80] == listed


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 is for x86 CPUs")
@torch.no_grad()
def test_int8_stays_near_float32_even_beside_a_huge_token():
    torch.manual_seed(0)
    linear, tokens = torch.nn.Linear(256, 200), torch.randn(2, 30, 256)
    tokens[0, 0] *= 1000
    errors = (int8.Int8Linear(linear)(tokens) - linear(tokens)).norm(dim=-1) / linear(tokens).norm(dim=-1)
    assert errors.max() < 0.02
    conv, image = torch.nn.Conv2d(16, 8, 3, 2, 1), torch.randn(1, 16, 21, 20).relu()
    assert (int8.Int8Conv(conv)(image) - conv(image)).norm() / conv(image).norm() < 0.02


def test_what_nodes_import_on_their_own_threads_leaves_transformers_to_the_compute_thread():
    """transformers swaps its module while it is imported, so a second thread that imports it then finds it empty."""
    program = "import sys, cgics_graph.segmenters.backends, cgics_graph.mllm.embedded; print(*sys.modules)"
    assert "transformers" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
