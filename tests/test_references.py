"""Which classes references give, in the API and on the command line."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import TypeAdapter

from cgics_graph import Profile
from cgics_graph.cli.options import ReferenceOptions
from cgics_graph.errors import InputError
from cgics_graph.io import images
from cgics_graph.io.images import load_photo
from cgics_graph.io.rasters import turn_upright
from cgics_graph.io.references import Reference, load_classes, load_examples
from cgics_graph.io.regions import turned
from cgics_graph.masks import Region, union
from tests.helpers import dog_graph, toy_files
from tests.test_images import GREY, MASK, OTHER, PHOTO

DATE = {"image": PHOTO, "box": (10, 10, 60, 60), "label": "date"}
FIG = {"image": PHOTO, "box": (100, 70, 140, 110), "label": "fig"}
PLAIN = {"image": PHOTO, "mask": GREY}
THREE = {"image": PHOTO, "mask": MASK * 3}
SEVEN = {"image": PHOTO, "mask": OTHER * 7}
BOTH = {"image": PHOTO, "mask": MASK * 3 + OTHER * 7}


@pytest.mark.parametrize(
    ("references", "label", "counts"),
    [
        ([FIG, DATE, FIG], None, [("fig", 2), ("date", 1)]),
        ([DATE, FIG], "fig", [("fig", 1)]),
        ([DATE, FIG], "Fig", [("Fig", 1)]),
        ([DATE, FIG], ["fig", "date"], [("fig", 1), ("date", 1)]),
        ([FIG, FIG | {"label": "FIG"}], None, [("fig", 2)]),
        ([PLAIN, FIG], None, [("fig", 2)]),
        ([PLAIN, THREE], "dog", [("dog", 2)]),
        ([BOTH | {"label": 3}, PLAIN], "dog", [("dog", 2)]),
        ([BOTH, SEVEN], 7, [("7", 2)]),
        ([THREE, SEVEN], "3", [("3", 1)]),
        ([DATE | {"label": 0}, FIG | {"label": 1}], 0, [("0", 1)]),
    ],
)
def test_classes(references, label, counts):
    classes = load_classes(references, label)
    assert [(name, len(examples)) for name, examples in classes.items()] == counts
    flat = [example for examples in classes.values() for example in examples]
    assert load_classes(flat) == classes
    assert load_classes(flat, counts[-1][0]) == {counts[-1][0]: classes[counts[-1][0]]}


@pytest.mark.parametrize(
    ("references", "label", "message"),
    [
        ([DATE, FIG], "figs", "Did you mean 'fig'"),
        ([DATE], "fig", "Unknown label"),
        ([THREE], 7, "Unknown label '7'.*3"),
        ([BOTH], "dog", "Unknown label"),
        ([DATE, FIG, PLAIN], None, "Which of date, fig"),
        ([DATE], {"date"}, "A label must be"),
        ([DATE | {"label": ["a"]}], None, "A label must be"),
        ([{"image": PHOTO}], None, "either a mask or"),
        ([{"image": PHOTO, "points": []}], None, "either a mask or"),
        ([PLAIN | {"points": [(5, 5)]}], None, "either a mask or"),
        ([DATE | {"points": [(500, 5)]}], None, r"point \(500, 5\).*160 x 120"),
        ([DATE | {"points": [(0.4, 0.5)]}], None, "in pixels"),
        ([DATE | {"points": [(5, 5), (5,)]}], None, "list of such points"),
        ([DATE | {"points": np.ones((1001, 2))}], None, "the limit is 1000"),
        ([DATE | {"exclude": [(5, 5, float("nan"), 9)]}], None, "exclude box"),
        ([DATE | {"complete": "no"}], None, "True or False"),
        ([DATE | {"boxes": []}], None, "Did you mean 'box'"),
    ],
)
def test_mistakes(references, label, message):
    with pytest.raises(InputError, match=message):
        load_classes(references, label)


def test_a_label_keeps_its_own_references_in_the_graph():
    out = dog_graph().invoke({"references": [DATE, FIG], "query": PHOTO, "label": "fig"})
    assert list(out["classes"]) == ["fig"]
    assert len(out["trace"].references) == 1


def test_the_input_has_a_json_schema():
    assert "points" in TypeAdapter(Reference).json_schema()["properties"]


def test_marks_change_the_key_and_the_fingerprint():
    variants = [{}, {"complete": True}, {"exclude": (0, 0, 5, 5)}, {"points": (20, 20)}]
    examples = [load_examples([DATE | more])[0] for more in variants]
    assert len({example.key for example in examples}) == 4
    assert len({example.fingerprint for example in examples}) == 4
    assert examples[0].model_copy(update={"complete": True}).key == examples[1].key


@given(st.integers(0, 999), st.sampled_from([2000, 5000, 9000]))
def test_objects_add_up_to_the_region_in_a_reduced_photo(seed, working_pixels):
    random = np.random.default_rng(seed)
    stack = np.zeros((6, 119, 157), bool)
    for plane, (y, x, height, width) in zip(stack, random.integers(1, 70, (6, 4)), strict=True):
        plane[y : y + height, x : x + width] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images, "WORKING_PIXELS", working_pixels)
        (example,) = load_examples([{"image": PHOTO[:119, :157], "mask": stack}])
    assert np.array_equal(union(example.objects, example.region.size_hw), example.mask)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_region_turns_as_its_image_does(orientation):
    mask = MASK & (np.arange(160) < 60) & (np.arange(120) < 45)[:, None]
    assert np.array_equal(turned(Region.of(mask), orientation).mask, turn_upright(Image.fromarray(mask), orientation))


def test_bands_and_a_page_reach_the_reference():
    pages = np.stack([np.dstack([PHOTO * 0] * 2), np.dstack([PHOTO * 0, PHOTO])])
    (example,) = load_examples([{"image": pages, "mask": MASK, "page": 2}], bands=(4, 5, 6))
    assert example.photo == load_photo(PHOTO)


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("1,2,30,40", {"box": [[1, 2, 30, 40]]}),
        ("ripe fig=(1, 2, 30, 40)+5,6", {"box": [[1, 2, 30, 40]], "points": [[5, 6]], "label": "ripe fig"}),
        ("cell=a=1,2.png", {"mask": "a=1,2.png", "label": "cell"}),
        ("a=1,2.png", {"mask": "a=1,2.png"}),
        ("missing,1.png", {"mask": "missing,1.png"}),
    ],
)
def test_marks_on_the_command_line(text, marks):
    Path("a=1,2.png").touch()
    (reference,) = ReferenceOptions(ref=["a.jpg", text]).load()
    assert {key: value for key, value in reference.items() if value} == {"image": "a.jpg", **marks}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ref", "ref.png", "1,2,3"], "not a file, a box"),
        (["--ref", "ref.png", "mask.png", "--exclude", "query.png", "1,2,3,4"], "not the photo of any --ref"),
        ([], "at least one reference"),
    ],
)
def test_mistakes_on_the_command_line(cgics, arguments, message):
    toy_files()
    status, said = cgics("fit", "--out", "p.json", *arguments)
    assert status == 2
    assert message in said


def test_fit_takes_a_label_for_each_box_and_a_declared_segmenter(cgics):
    toy_files()
    Path("cgics.toml").write_text(
        '[graph]\nsegmenter = "tests.test_outlining:Bright"\nproposer = "cgics_graph.testing:ScriptedProposer"'
    )
    marks = "--ref ref.png date=0,0,90,90 --ref ./ref.png fig=100,5,120,30 --exclude ref.png 1,1,9,9 --complete"
    status, said = cgics("fit", "--out", "p.json", *marks.split())
    assert status == 0, said
    profile = Profile.load("p.json")
    (date,) = profile.examples(profile.target("date"))
    assert profile.labels == ["date", "fig"]
    assert date.mask.sum() == 1000
    assert date.exclude == ((1 / 128, 1 / 96, 9 / 128, 9 / 96),)
    assert date.complete
