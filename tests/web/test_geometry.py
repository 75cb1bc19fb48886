"""Masks on both sides of the wire, and the choice of a window to outline in."""

import threading

import numpy as np
from hypothesis import assume, given
from hypothesis.extra.numpy import arrays

from cgics_graph.masks import Region, iou
from cgics_graph.web.outlining import Marks, Outlining, Picture
from cgics_graph.web.spans import Spans
from tests.web.scene import DiscOutliner, disc

SIZE_HW = (1024, 1024)
WHOLE = (0, 0, 1024, 1024)


@given(arrays(bool, (7, 9)))
def test_spans_hold_a_mask_exactly(mask):
    assume(mask.any())
    assert (Spans.of(Region.of(mask)).region(mask.shape).mask == mask).all()


def test_the_pages_mask_algebra_agrees_with_numpy(photos, serve, visit):
    random = np.random.default_rng(0)
    pairs = random.random((40, 2, 9, 12)) < random.uniform(0.2, 0.9, (40, 2, 1, 1))
    outcomes = visit(serve()).page.evaluate(
        """async (pairs) => {
            const m = await import("/static/js/masks.js");
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            const centre = (_, i) => [(i % 12) + 0.5, Math.floor(i / 12) + 0.5];
            const grid = (holds) => Array.from({ length: 108 }, centre).map(holds);
            const pixels = (mask) => grid((point) => m.contains(mask, point));
            return pairs.map(([a, b]) => [
                ...[m.union, m.intersection, m.subtract].map((combine) => pixels(combine(a, b))),
                grid((point) => pen.isPointInPath(m.pathOf(a), ...point)),
                ...(m.cut(a, [3, -1], [8, 10], [12, 9]) ?? [a, null]).map(pixels),
            ]);
        }""",
        [[Spans.of(Region.of(mask)).model_dump() for mask in pair] for pair in pairs],
    )
    union, common, rest, drawn, first, second = np.array(outcomes).reshape(40, 6, 9, 12).swapaxes(0, 1)
    a, b = pairs.swapaxes(0, 1)
    assert (union == a | b).all()
    assert (common == a & b).all()
    assert (rest == a & ~b).all()
    assert (drawn == a).all()
    assert (first.astype(int) + second == a).all()
    assert second.any()


def picture_of(*masks):
    return Picture("photo", np.where(np.any(masks, 0), 230, 30).astype(np.uint8)[..., None])


def test_a_small_object_is_drawn_from_close_up_and_its_neighbour_shares_the_window():
    small, neighbour = disc((500, 500), 9, SIZE_HW), disc((530, 520), 9, SIZE_HW)
    picture, outlining = picture_of(small, neighbour), Outlining(DiscOutliner)
    rough = outlining.outline(picture, Marks(inside=[(500, 500)]), WHOLE)
    assert iou(rough.regions[0].mask, small) < 0.85
    outlining.look(picture, rough.closer)
    for centre, truth in (((500, 500), small), ((530, 520), neighbour)):
        fine = outlining.outline(picture, Marks(inside=[centre]), WHOLE)
        assert iou(fine.regions[0].mask, truth) > 0.9
        assert fine.closer is None


def test_a_doubtful_click_gets_a_closer_look():
    class Shortsighted(DiscOutliner):
        """From afar it takes the whole field for the object, and is not sure of it."""

        def draw_marks(self, encoded, *marks):
            if (encoded > 0).sum() < 20:
                return np.ones((1, 128, 128), np.float32), np.array([0.4])
            return super().draw_marks(encoded, *marks)

    small = disc((500, 500), 9, SIZE_HW)
    picture, outlining, click = picture_of(small), Outlining(Shortsighted), Marks(inside=[(500, 500)])
    outlining.look(picture, outlining.outline(picture, click, WHOLE).closer)
    regions = outlining.outline(picture, click, WHOLE).regions
    assert iou(regions[0].mask, small) > 0.9
    assert regions[-1].mask.all()


def test_an_object_larger_than_the_view_is_not_cut_by_it():
    large = disc((500, 500), 200, SIZE_HW)
    picture, outlining, view = picture_of(large), Outlining(DiscOutliner), (400, 400, 600, 600)
    outlining.look(picture, view)
    assert iou(outlining.outline(picture, Marks(inside=[(500, 500)]), view).regions[0].mask, large) > 0.97


def test_a_click_does_not_wait_for_a_look_at_another_window():
    looking, released = threading.Event(), threading.Event()

    class Slow(DiscOutliner):
        def encode(self, pixels, side):
            if pixels.shape[:2] != SIZE_HW:
                looking.set()
                released.wait(60)
            return super().encode(pixels, side)

    picture, outlining = picture_of(disc((500, 500), 200, SIZE_HW)), Outlining(Slow)
    outlining.look(picture, WHOLE)
    look = threading.Thread(target=outlining.look, args=(picture, (0, 0, 200, 200)))
    look.start()
    assert looking.wait(60)
    assert outlining.outline(picture, Marks(inside=[(500, 500)]), WHOLE).regions
    assert look.is_alive()
    released.set()
