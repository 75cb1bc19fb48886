"""Masks of ids, stacks, masks on white, soft masks and cut-outs."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from cgics_graph.errors import InputError
from cgics_graph.io.images import load_photo
from cgics_graph.io.objects import read_objects
from cgics_graph.io.references import load_classes, load_examples
from cgics_graph.masks import iou
from tests.test_images import GREY, MASK, OTHER, PHOTO, mask_of, palette, saved
from tests.test_photos import Tensor, npy, tiff

CASES = Path(__file__).with_name("cases")
CLEAN = np.asarray(Image.open(CASES / "masks/clean.png")) > 0
VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0, *(n for i in range(4, 256) for n in (i, 255 - i, 7))]


def case(name, **more):
    (example,) = load_examples([{"image": CASES / "photos/clean.png", "mask": CASES / "masks" / name, **more}])
    return example


def classes_of(mask, label=None):
    return load_classes([{"image": PHOTO, "mask": mask}], label)


def discs(count, radius=3):
    ids = np.zeros(MASK.shape, np.int32)
    for i in range(count):
        row, column = divmod(i, 160 // (2 * radius + 2))
        cv2.circle(ids, (column * (2 * radius + 2) + radius, row * (2 * radius + 2) + radius), radius, i + 1, -1)
    return ids


def sheet(count):
    """Cells that touch on every side, with no background."""
    seeds = np.random.default_rng(0).uniform(0, MASK.shape, (count, 2))
    pixels = np.stack(np.indices(MASK.shape), -1)[..., None, :]
    return (((pixels - seeds) ** 2).sum(-1).argmin(-1) + 1).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ids-60.png", 60),
        ("ids-100.png", 100),
        ("ids-150.png", 150),
        ("ids-300-16-bit.png", 300),
        ("3-pages.tif", 3),
        ("labelme-closed-linestrip.json", 2),
        ("coco-box-beside-polygon.json", 2),
    ],
)
def test_cases_of_many_objects(name, count):
    assert len(case(name).objects) == count


@pytest.mark.parametrize("name", ["grey-on-white.png", "1-on-255.png", "soft-16-bit.png", "cut-out-on-black.png"])
def test_cases_of_the_clean_mask(name):
    assert iou(case(name).mask, CLEAN) > 0.99


def test_black_on_white_is_asked_about():
    with pytest.raises(InputError, match=r"which side is the target.*--mask-background"):
        case("black-on-white.png")
    assert np.array_equal(case("black-on-white.png", background="white").mask, CLEAN)
    assert np.array_equal(case("black-on-white.png", background="black").mask, ~CLEAN)


RANDOM_COLOURS = np.random.default_rng(0).integers(40, 250, (301, 3), np.uint8) * (np.arange(301) > 0)[:, None]
IDS = {
    **{f"{count} in 8 bits": (saved(discs(count).astype(np.uint8)), count) for count in (5, 12, 40, 49, 255)},
    **{f"{count} in 16 bits": (tiff(discs(count).astype(np.uint16)), count) for count in (3, 256)},
    "int32": (discs(70), 70),
    "int64 in npy": (npy(discs(9).astype(np.int64)), 9),
    "floats": (tiff(discs(300).astype(np.float32)), 300),
    "after ToTensor": (Tensor(discs(90)[None] / np.float32(255)), 90),
    "large and scattered": (discs(30).astype(np.uint32) * 1_000_003, 30),
    "spread over 8 bits": ((discs(17) * 15).astype(np.uint8), 17),
    "on -1": (np.where(discs(30), discs(30), -1), 30),
    "grey as rgb": (saved(np.dstack([discs(80).astype(np.uint8)] * 3)), 80),
    "palette": (palette(discs(25), VOC_PALETTE), 25),
    "colours": (saved(RANDOM_COLOURS[discs(120)].astype(np.uint8)), 120),
    "tiny": (discs(200, radius=1).astype(np.uint8), 200),
    "a sheet": (sheet(90), 90),
    "a small sheet": (sheet(12), 12),
}


@pytest.mark.parametrize("name", IDS)
def test_ids_are_one_class_of_objects(name):
    mask, count = IDS[name]
    assert list(classes_of(mask)) == ["target"]
    (example,) = classes_of(mask, "nucleus")["nucleus"]
    assert len(example.objects) == count
    assert sum(one.crop.sum() for one in example.objects) == example.mask.sum()


def test_a_few_values_are_classes_unless_a_label_names_them_all():
    mask = (MASK + OTHER * 2).astype(np.uint8)
    assert list(classes_of(mask)) == ["1", "2"]
    assert len(classes_of(mask, "cell")["cell"][0].objects) == 2
    with pytest.raises(InputError, match="Unknown label 'dog'"):
        classes_of(palette(mask, VOC_PALETTE), "dog")


def test_a_number_still_picks_one_value_of_ids():
    assert np.array_equal(mask_of(discs(40), label=7), discs(40) == 7)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64])
@pytest.mark.parametrize("count", [6, 60])
def test_classes_in_several_places_are_no_ids(dtype, count):
    shuffled = np.r_[0, np.random.default_rng(0).permutation(180) % count + 1]
    assert len(classes_of(shuffled[discs(180)].astype(dtype))) == count


def test_a_few_class_numbers_in_a_wide_type_are_no_ids():
    assert list(classes_of(np.int32([0, 3, 7, 15])[discs(3)])) == ["3", "7", "15"]


def test_a_colour_picks_a_jpeg_mask_and_no_other():
    red = saved(on(0, [255, 0, 0]), "jpeg")
    assert list(classes_of(red, "#ff0000")) == ["#ff0000"]
    with pytest.raises(InputError, match="Unknown label"):
        classes_of(red, "#00ff00")


def test_class_names_name_a_grey_mask():
    Path("class_names.txt").write_text("_background_\n" + "\n".join("abcdef"))
    Path("a.png").write_bytes(saved(discs(6).astype(np.uint8)))
    assert list(classes_of("a.png")) == list("abcdef")


STACK = np.stack([MASK, OTHER, np.roll(MASK, 20, 1)])
STACKS = {
    "bool": STACK,
    "planes last": STACK.transpose(1, 2, 0),
    "0 and 1": STACK.astype(np.uint8),
    "0 and 1, planes last": STACK.transpose(1, 2, 0).astype(np.uint8),
    "0 and 255": STACK * np.uint8(255),
    "Mask R-CNN": Tensor(np.where(STACK, 0.93, 0.02)[:, None]),
    "with blanks": np.concatenate([STACK, STACK * 0]).astype(bool),
    "list": list(STACK),
    "list of files": [saved(plane) for plane in STACK],
    "npy": npy(STACK),
    "taken for rgb by tifffile": tiff(STACK * np.uint8(255), photometric="rgb", planarconfig="separate"),
    "bool tiff": tiff(STACK, photometric="miniswhite"),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_keeps_overlapping_objects_apart(name):
    (example,) = classes_of(STACKS[name])["target"]
    assert np.array_equal([one.mask for one in example.objects], STACK)


def test_one_hot_planes_are_classes():
    assert list(classes_of(np.stack([~(MASK | OTHER), MASK, OTHER]))) == ["1", "2"]


def test_a_pickle_is_not_loaded():
    with pytest.raises(InputError, match=r"pickled.*Cellpose"):
        mask_of(npy(np.array({"masks": MASK})))


def on(ground, colour):
    return np.where(MASK[..., None], np.uint8(colour), np.uint8(ground))


SOFT = cv2.GaussianBlur(MASK.astype(np.float32), (0, 0), 2)
REAL = np.ascontiguousarray(data.astronaut()[100:340:2, 100:420:2])
READABLE = {
    "grey on white, jpeg": saved(on(255, [90]).squeeze(), "jpeg"),
    "red on white, jpeg": saved(on(255, [255, 0, 0]), "jpeg"),
    "red on white, palette": palette(~MASK, [255, 0, 0, 255, 255, 255]),
    "red on white, tensor": on(255, [255, 0, 0]).transpose(2, 0, 1) / 255,
    "orange, tensor": on(0, [250, 90, 20]).transpose(2, 0, 1) / 255,
    "white on grey": on(128, [255]),
    "viridis": on([0x44, 1, 0x54], [253, 231, 37]),
    "probabilities": SOFT,
    "noisy probabilities": (SOFT + np.random.default_rng(0).normal(0, 0.03, SOFT.shape)).clip(0, 1),
    "logits": (SOFT - 0.5) * 20,
    "-1 and 1": MASK * 2.0 - 1,
    "bicubic": cv2.resize(cv2.resize(SOFT, (80, 60)).round(), (160, 120), interpolation=cv2.INTER_CUBIC),
    "soft in 16 bits": tiff((SOFT * 65535).astype(np.uint16)),
    "very soft": (cv2.GaussianBlur(MASK.astype(np.float32), (0, 0), 5) * 255).astype(np.uint8),
    "three equal planes": np.stack([GREY] * 3),
    "bool tiff": tiff(MASK),
    "lists": MASK.tolist(),
    "cut-out on black": saved(REAL * MASK[..., None]),
    "cut-out on white": saved(np.where(MASK[..., None], REAL, 255)),
}


@pytest.mark.parametrize("name", READABLE)
def test_masks_of_other_kinds(name):
    assert iou(mask_of(READABLE[name], REAL), MASK) > 0.94


@pytest.mark.parametrize("quality", [60, 95])
def test_a_cut_out_saved_as_jpeg(quality):
    photo = REAL // 2 + 60
    assert iou(mask_of(saved(photo * MASK[..., None], "jpeg", quality=quality), photo), MASK) > 0.97


TOUCHING = np.roll(MASK, -25, 0) & (np.arange(120) < 60)[:, None]
IN_DOUBT = {
    "one bit": saved(~MASK),
    "array": 255 - GREY,
    "tensor": (255 - GREY)[None] / 255,
    "rgb": saved(on(255, [0, 0, 0])),
    "jpeg": saved(255 - GREY, "jpeg"),
    "16 bits": saved(~MASK * np.uint16(65535)),
    "palette": palette(MASK, [255, 255, 255, 0, 0, 0]),
    "soft": saved(255 - (SOFT * 255).astype(np.uint8)),
    "soft in 16 bits": saved(((1 - SOFT) * 65535).clip(0).astype(np.uint16)),
    "touching the edge": saved(~TOUCHING * np.uint8(255)),
}


@pytest.mark.parametrize("name", IN_DOUBT)
def test_a_mask_on_white_is_never_read_inverted(name):
    with pytest.raises(InputError, match="which side"):
        mask_of(IN_DOUBT[name])
    assert mask_of(IN_DOUBT[name], background="white").mean() < 0.2


@pytest.mark.parametrize("mask", [~MASK, Image.fromarray(~MASK), (~MASK).astype(np.uint8), npy(~MASK)], ids=range(4))
def test_true_and_1_are_never_in_doubt(mask):
    assert np.array_equal(mask_of(mask), ~MASK)


@pytest.mark.parametrize("photo", [REAL, REAL[..., 0], REAL[..., 0] / 255, REAL[..., 0] * np.uint16(200)], ids=range(4))
def test_a_photo_is_no_mask(photo):
    with pytest.raises(InputError, match="looks like a photo"):
        mask_of(photo, GREY)


def test_corrections_are_read_as_a_job_writes_them():
    photo = load_photo(PHOTO)
    assert read_objects(GREY * 0, photo, ["cat"]) == {}
    assert len(read_objects(MASK | OTHER, photo, ["cat"])["cat"]) == 2
    assert len(read_objects(discs(9), photo)["target"]) == 9
    assert read_objects(255 - GREY, photo, ["cat"])["cat"][0].box == (0, 0, 160, 120)
    assert list(read_objects(palette(MASK * 2, VOC_PALETTE), photo, ["cat", "dog"])) == ["dog"]
    with pytest.raises(InputError, match="Unknown class '3'"):
        read_objects(MASK * 3, photo, ["cat", "dog"])
