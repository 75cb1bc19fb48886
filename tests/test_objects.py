"""A mask's objects, and RF on references that mark only some of theirs."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgics_graph import build_graph
from cgics_graph.masks import Instance, iou, union
from cgics_graph.method import partition as partitioning
from cgics_graph.method.fidelity import fidelity
from cgics_graph.method.partition import partition
from cgics_graph.segmenters import Answer
from cgics_graph.testing import ScriptedSegmenter, toy_input

SIZE = (60, 80)


def boxes(*corners, size=SIZE):
    mask = np.zeros(size, bool)
    for left, top, right, bottom in corners:
        mask[top:bottom, left:right] = True
    return mask


def discs(*centres, radius=12):
    picture = np.zeros((120, 160), np.uint8)
    for centre in centres:
        cv2.circle(picture, centre, radius, 1, -1)
    return picture > 0


def shared_out(mask, *masks, marked=100, **options):
    instances = [Instance.of(one, score=0.9 - 0.1 * rank) for rank, one in enumerate(masks)]
    return partition(mask, instances, 0.1, lambda: marked, **options)


def corners(instances):
    return [instance.box for instance in instances]


box = st.tuples(st.integers(0, 79), st.integers(0, 59), st.integers(1, 30), st.integers(1, 30))
masks = st.lists(box.map(lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3])), max_size=4).map(lambda b: boxes(*b))


@given(masks, st.lists(masks, max_size=5), st.sampled_from([4_000_000, 200, 1]))
def test_instances_partition_any_mask_and_a_second_pass_changes_nothing(mask, drawn, grid):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitioning, "NEAREST_PIXELS", grid)
        instances = shared_out(mask, *drawn)
    assert np.array_equal(sum((instance.mask.astype(int) for instance in instances), np.zeros(SIZE)), mask)
    assert all(instance.intact for instance in instances)
    assert partition(mask, instances, 0.1, lambda: 100) == instances


def test_loose_pieces_are_objects_of_their_own():
    pieces = [(0, 0, 10, 10), (20, 0, 30, 10), (40, 40, 50, 50)]
    instances = shared_out(boxes(*pieces), boxes(pieces[2]))
    assert corners(instances) == [pieces[2], *pieces[:2]]
    assert [instance.score for instance in instances] == [0.9, 0.1, 0.1]


def test_an_occluded_objects_pieces_stay_together_and_a_rim_joins_it():
    (instance,) = shared_out(boxes((0, 0, 12, 10), (20, 0, 30, 10)), boxes((0, 0, 10, 10), (20, 0, 30, 10)))
    assert instance.crop.sum() == 220


def test_what_lies_between_two_objects_is_split_between_them():
    instances = shared_out(boxes((0, 0, 30, 10)), boxes((0, 0, 10, 10)), boxes((20, 0, 30, 10)))
    assert corners(instances) == [(0, 0, 15, 10), (15, 0, 30, 10)]


def test_an_object_that_was_found_twice_is_one():
    assert corners(shared_out(boxes((0, 0, 21, 20)), boxes((0, 0, 20, 20)), boxes((1, 0, 21, 20)))) == [(0, 0, 21, 20)]


def test_a_speck_is_no_object():
    mask = boxes((0, 0, 10, 10), (50, 0, 60, 10), (63, 0, 64, 1))
    assert corners(shared_out(mask, drop_specks=True)) == [(0, 0, 10, 10), (50, 0, 60, 10)]
    assert corners(shared_out(mask)) == [(0, 0, 10, 10), (50, 0, 64, 10)]


def test_a_piece_is_no_speck_beside_marks_or_finds_of_its_own_size():
    assert len(shared_out(boxes((0, 0, 40, 40), (70, 0, 72, 2)), marked=4, drop_specks=True)) == 2
    assert len(shared_out(boxes((0, 0, 2, 2), (70, 0, 72, 2)), marked=4000, drop_specks=True)) == 2


def test_thousands_of_objects():
    mask = np.tile(boxes((0, 0, 4, 4), size=(6, 6)), (50, 60))
    instances = shared_out(mask, marked=16)
    assert len(instances) == 3000
    assert np.array_equal(union(instances, mask.shape), mask)


@pytest.mark.parametrize(("drop_specks", "area"), [(True, 1800), (False, 1801)])
def test_the_graph_splits_a_semantic_mask_and_drops_its_specks(drop_specks, area):
    class Semantic(ScriptedSegmenter):
        def segment(self, query, prompt, settings):
            return Answer(0.9, semantic=boxes((0, 0, 30, 30), (50, 50, 80, 80), (120, 0, 121, 1), size=query.size_hw))

    graph = build_graph({"search": {"drop_specks": drop_specks}}, segmenter=Semantic({"dog": (1, 1)}))
    out = graph.invoke(toy_input() | {"concepts": ["dog"]})
    assert len(out["instances"]) == 2
    assert out["mask"].sum() == area


MARKED = discs((30, 30))


def test_unmarked_objects_cost_only_where_the_marks_are_complete():
    drawn = discs((30, 30), (80, 30), (130, 90))
    assert fidelity(drawn, MARKED) == pytest.approx(1 / 3)
    assert fidelity(drawn, MARKED, complete=False) == 1
    assert fidelity(drawn, MARKED, complete=False, excluded=discs((80, 30), radius=20)) == 0.5


def test_unmarked_objects_that_touch_the_marked_one_cost_little():
    assert fidelity(discs((30, 30), (53, 30), (30, 53), (76, 30)), MARKED, complete=False) > 0.95


@pytest.mark.parametrize(
    "drawn",
    [np.ones_like(MARKED), MARKED | discs((30, 70), radius=30), discs((30, 30), radius=18), discs((80, 30))],
    ids=["everything", "the whole of a part", "too large", "something else"],
)
def test_a_wrong_name_gains_nothing_from_incomplete_marks(drawn):
    assert fidelity(drawn, MARKED, complete=False) == iou(drawn, MARKED)


@given(masks, masks.filter(np.any))
def test_incomplete_marks_never_lower_rf(drawn, marked):
    assert iou(drawn, marked) <= fidelity(drawn, marked, complete=False) <= 1
    assert fidelity(marked, marked, complete=False) == 1


@pytest.mark.parametrize(
    ("marks", "rf"),
    [
        ({"box": (0, 0, 20, 20)}, 1),
        ({"box": (0, 0, 20, 20), "complete": True}, 0.25),
        ({"box": (0, 0, 20, 20), "exclude": [(28, 0, 52, 22)]}, 0.5),
        ({"mask": np.tril(boxes((0, 0, 20, 20)))}, 210 / 1600),
        ({"mask": np.tril(boxes((0, 0, 20, 20))), "complete": False}, 210 / 400),
    ],
)
def test_rf_in_the_graph_follows_how_the_reference_was_marked(marks, rf):
    photo = boxes((0, 0, 20, 20), (30, 0, 50, 20), (0, 30, 20, 50), (30, 30, 50, 50)).astype(np.uint8) * 255
    graph = build_graph(segmenter=ScriptedSegmenter({"tile": (1, 1)}))
    out = graph.invoke({"references": [{"image": photo, **marks}], "query": photo, "concepts": ["tile"]})
    assert out["trace"].searches[0].nodes[0].rf == pytest.approx(rf)
