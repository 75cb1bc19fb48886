"""Boxes and points become one outlined object each."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from cgics_graph import Profile, Settings, fit
from cgics_graph.errors import InputError
from cgics_graph.io.references import load_examples
from cgics_graph.masks import iou, resize_mask
from cgics_graph.runtime.outlining import outlined
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter

GRID = 128


class Bright(ScriptedSegmenter):
    """Outlines what is bright, on a coarse grid as real segmenters do."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def outline(self, photo, box):
        self.seen.append(photo)
        return self._bright(photo)

    def outline_at(self, photo, point):
        self.seen.append(photo)
        patches = cv2.connectedComponents(self._bright(photo).astype(np.uint8))[1]
        clicked = patches[int(point[1] * patches.shape[0]), int(point[0] * patches.shape[1])]
        return (patches == clicked) & (patches > 0)

    def _bright(self, photo):
        size = (GRID, GRID) if max(photo.size_hw) > GRID else photo.size_hw[::-1]
        return cv2.resize(photo.pixels[..., 0], size, interpolation=cv2.INTER_AREA) > 127


def scene(size_hw, centres, radius):
    image = np.zeros(size_hw, np.uint8)
    for centre in centres:
        cv2.circle(image, centre, radius, 255, -1)
    return image


def outline(reference, segmenter=None, **search):
    run = SimpleNamespace(segmenter=segmenter or Bright(), settings=Settings(search=search))
    example = outlined(load_examples([reference])[0], run)
    calls = len(getattr(run.segmenter, "seen", ()))
    assert outlined(example, run) == example
    assert len(getattr(run.segmenter, "seen", ())) == calls
    return example


def fit_to(example, image):
    return iou(example.mask, resize_mask(image > 0, example.region.size_hw))


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_box_at_odd_coordinates_of_a_large_photo(as_mask):
    image = scene((3024, 4032), [(1500, 1300)], 490)
    filled = np.zeros(image.shape, bool)
    filled[801:1800, 1001:2000] = True
    marks = {"mask": filled} if as_mask else {"box": (1001, 801, 2000, 1800)}
    example = outline({"image": image, **marks})
    assert example.boxes == ((1001 / 4032, 801 / 3024, 2000 / 4032, 1800 / 3024),)
    assert fit_to(example, image) > 0.95


def test_overlapping_boxes_are_an_object_each():
    image = scene((200, 200), [(60, 60), (120, 120)], 40)
    example = outline({"image": image, "box": [(18, 18, 102, 102), (78, 78, 162, 162)]})
    assert len(example.objects) == 2
    assert fit_to(example, image) > 0.95


CENTRES = [(12, 12), (60, 20), (30, 70), (900, 700), (1185, 885)]


@pytest.mark.parametrize("kind", ["box", "points"])
def test_small_objects_are_outlined_in_shared_crops(kind):
    image = scene((900, 1200), CENTRES, 10)
    marks = CENTRES if kind == "points" else [(x - 12, y - 12, x + 12, y + 12) for x, y in CENTRES]
    segmenter = Bright()
    example = outline({"image": image, kind: marks}, segmenter)
    assert fit_to(example, image) > 0.93
    assert [one.mask[y, x] for one, (x, y) in zip(example.objects, CENTRES, strict=True)] == [True] * 5
    assert len(set(segmenter.seen) - {example.photo}) == 3


def test_a_point_on_something_too_small_for_the_whole_photo():
    image = scene((1500, 2000), [(700, 300)], 4)
    assert fit_to(outline({"image": image, "points": [(700, 300)]}), image) > 0.8


def test_points_that_cannot_be_outlined():
    reference = {"image": scene((200, 200), [(60, 60)], 40), "points": [(150, 150)]}
    with pytest.raises(InputError, match=r"No object was found at the point \(150, 150\)"):
        outline(reference)

    class Blind(Bright):
        def outline_at(self, photo, point):
            return None

    with pytest.raises(InputError, match=r"Blind.*cannot outline.*box or a mask"):
        outline(reference, Blind())


def test_boxes_stay_filled_when_outlining_is_off_and_points_do_not():
    image = scene((200, 200), [(60, 60), (150, 150)], 30)
    box, point = outline({"image": image, "box": (20, 20, 99, 99), "points": (150, 150)}, outline_boxes=False).objects
    assert box.crop.all()
    assert point.crop.sum() > 2500


def test_a_profile_keeps_every_mark():
    image = scene((200, 200), [(60, 60), (150, 150)], 30)
    marks = {"box": (20, 20, 99, 99), "points": (150, 150), "exclude": (0, 150, 30, 199), "complete": False}
    fit([{"image": image, **marks}], proposer=ScriptedProposer(["disc"]), segmenter=Bright()).save("p.json")
    profile = Profile.load("p.json")
    assert [e.key for e in profile.examples(profile.target())] == [outline({"image": image, **marks}).key]
