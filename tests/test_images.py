"""Photos and mask images, as people save them."""

import io
import os
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageOps
from skimage import data

from cgics_graph.errors import InputError
from cgics_graph.io.drawing import data_url, encode
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_classes, load_examples
from cgics_graph.masks import Region, component_boxes, iou

ROWS, COLUMNS = np.ogrid[:120, :160]
MASK = (ROWS - 40) ** 2 + (COLUMNS - 50) ** 2 < 900
OTHER = (ROWS - 90) ** 2 + (COLUMNS - 120) ** 2 < 400
RING = (cv2.dilate(MASK.view(np.uint8), np.ones((5, 5))) > 0) & ~MASK
PHOTO = np.where(MASK[..., None], np.uint8([240, 200, 40]), data.coffee()[:120, :160] // 2)
GREY = MASK.astype(np.uint8) * 255


def saved(image, kind="png", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def palette(values, colours):
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette(colours)
    return saved(image)


def turned(pixels, orientation):
    """The pixels as a camera stores them under that EXIF orientation, and the tag."""
    image, exif = Image.fromarray(pixels), Image.Exif()
    image.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
    image.info["exif"] = image.getexif().tobytes()
    exif[274] = orientation
    return np.asarray(ImageOps.exif_transpose(image)), exif


def mask_of(mask, image=PHOTO, **more):
    return load_examples([{"image": image, "mask": mask, **more}])[0].mask


@pytest.mark.parametrize(
    "source",
    [
        Image.fromarray(PHOTO),
        PHOTO / 255,
        PHOTO.astype(np.int64),
        PHOTO.transpose(2, 0, 1),
        data_url(PHOTO, "png"),
        saved(PHOTO, "tiff"),
        saved(PHOTO, "webp", lossless=True),
        saved(Image.fromarray(PHOTO).convert("RGBA")),
        saved(Image.fromarray(PHOTO).convert("CMYK"), "tiff"),
    ],
    ids=lambda _: "",
)
def test_lossless_forms_are_the_same_photo(source):
    assert load_photo(source).key == load_photo(PHOTO).key


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "heif"), ("CMYK", "jpeg"), ("P", "png")])
def test_lossy_forms_are_close(mode, kind):
    image = Image.fromarray(PHOTO)
    image = image.quantize() if mode == "P" else image.convert(mode)
    assert np.abs(load_photo(saved(image, kind, quality=95)).pixels - PHOTO.astype(int)).mean() < 3


@pytest.mark.parametrize(("scale", "offset"), [(257, 0), (16, 0), (4, 30000)])
@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_sixteen_bits_of_any_range(scale, offset, kind):
    grey, colour = data.camera(), data.astronaut()
    assert load_photo(saved(grey.astype(np.uint16) * scale + offset, kind)).key == load_photo(grey).key
    deep = cv2.imencode(f".{kind}", colour[..., ::-1].astype(np.uint16) * scale + offset)[1].tobytes()
    assert load_photo(deep).key == load_photo(colour).key


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_exif_photos_with_upright_or_raw_masks(orientation, kind):
    raw, exif = turned(PHOTO, orientation)
    photo = saved(raw, kind, exif=exif)
    assert load_photo(photo).key == load_photo(PHOTO).key
    assert (mask_of(MASK, photo) == MASK).all()
    assert (mask_of(turned(GREY, orientation)[0], photo) == MASK).all()


def test_an_orientation_that_cannot_be_told_is_asked_for():
    photo = saved(np.zeros_like(PHOTO), exif=turned(PHOTO, 3)[1])
    with pytest.raises(InputError, match="EXIF orientation 3"):
        mask_of(MASK, photo)
    assert (mask_of(MASK, photo, orientation="raw") == MASK[::-1, ::-1]).all()


EXACT = {
    "0/1": saved(MASK.astype(np.uint8)),
    "one bit": saved(MASK),
    "floats": MASK.astype(float),
    "probabilities": np.where(MASK, 0.9, 0.1),
    "sixteen bits": saved(MASK.astype(np.uint16) * 65535),
    "red": saved(MASK[..., None] * np.uint8([200, 0, 0])),
    "red on white": saved(np.where(MASK[..., None], np.uint8([255, 0, 0]), np.uint8(255))),
    "cut-out": saved(np.dstack([data.coffee()[:120, :160], GREY])),
    "black on clear": saved(np.dstack([PHOTO * 0, GREY])),
    "translucent paint": saved(np.dstack([GREY, GREY * 0, GREY * 0, GREY // 3])),
    "palette": palette(MASK, [0, 0, 0, 0, 200, 0]),
    "palette, white first": palette(~MASK, [255, 255, 255, 0, 0, 0]),
    "palette with void": palette(MASK * 2 + RING * 255, [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0] + [9] * 756),
    "grey void": saved(GREY + RING.astype(np.uint8) * 128),
    "numbers with void": saved((MASK * 15 + RING * 255).astype(np.uint8)),
    "colour void": saved(MASK[..., None] * np.uint8([128, 0, 0]) + RING[..., None] * np.uint8([224, 224, 192])),
}
BLURRED = {
    "jpeg": saved(GREY, "jpeg", quality=60),
    "rgb jpeg": saved(np.dstack([GREY] * 3), "jpeg", quality=30),
    "red jpeg": saved(MASK[..., None] * np.uint8([255, 0, 0]), "jpeg"),
    "jpeg saved again as png": saved(Image.open(io.BytesIO(saved(GREY, "jpeg", quality=90)))),
    "webp": saved(GREY, "webp"),
    "soft edge": saved(cv2.GaussianBlur(GREY, (0, 0), 1.5)),
}


@pytest.mark.parametrize("name", EXACT | BLURRED)
def test_masks_as_people_save_them(name):
    assert iou(mask_of((EXACT | BLURRED)[name]), MASK) >= (1 if name in EXACT else 0.97)


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        (MASK * 3 + OTHER * 7, ["3", "7"]),
        (MASK * 128 + OTHER * 255, ["128", "255"]),
        (MASK[..., None] * np.uint8([0, 0, 255]) + OTHER[..., None] * np.uint8([255, 0, 0]), ["#0000ff", "#ff0000"]),
    ],
)
def test_several_classes_are_listed_and_a_label_picks_one(mask, labels):
    with pytest.raises(InputError, match=", ".join(labels)):
        mask_of(mask)
    assert (mask_of(mask, label=labels[1]) == OTHER).all()
    assert list(load_classes([{"image": PHOTO, "mask": mask}])) == labels


def test_a_lone_class_number_is_not_merged_with_another():
    references = [{"image": PHOTO, "mask": MASK * 3}, {"image": PHOTO, "mask": OTHER * 7}]
    assert list(load_classes(references)) == ["3", "7"]
    references = [{"image": PHOTO, "mask": MASK * 1}, {"image": PHOTO, "mask": GREY}]
    assert list(load_classes(references)) == ["target"]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (GREY * 0, "is empty"),
        (GREY[:50], "160 x 50, but its image is 160 x 120"),
        (data.astronaut()[:120, 150:310], "looks like a photo"),
        (data.camera()[100:220, 200:360], "looks like a photo"),
    ],
)
def test_unusable_masks(mask, message):
    with pytest.raises(InputError, match=message):
        mask_of(mask)


def test_a_mask_of_a_few_pixels_survives_a_large_photo():
    mask = np.zeros((3000, 4000), bool)
    mask[1001, 2001] = True
    small = mask_of(mask, np.zeros((3000, 4000), np.uint8))
    assert small.shape == (1500, 2000) and small.sum() == 1 and len(component_boxes(small)) == 1


def bomb():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    whole = encode(GREY, "png")
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "not a JPEG"), (b"<html>", "not a JPEG"), (encode(PHOTO)[:900], "truncated"), (bomb(), "limit")],
    ids=["empty", "html", "truncated", "bomb"],
)
def test_broken_files(content, message):
    Path("a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jpg.*{message}"):
        load_photo("a.jpg")


def test_a_mislabelled_file_is_read_and_a_pipe_is_not_waited_for():
    Path("a.jpg").write_bytes(saved(PHOTO))
    assert load_photo("a.jpg") == load_photo(PHOTO)
    os.mkfifo("b.jpg")
    with pytest.raises(InputError, match="not a regular file"):
        load_photo("b.jpg")


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_a_region_holds_any_mask(mask):
    assert (Region.model_validate_json(Region.of(mask).model_dump_json()).mask == mask).all()


@given(st.integers(0, 1000), st.integers(16, 200), st.integers(16, 200))
def test_resizing_part_of_the_logits_equals_resizing_all(seed, height, width):
    logits = np.random.default_rng(seed).normal(-2, 1, (16, 16)).astype(np.float32)
    whole = cv2.resize(logits, (width, height))
    assert (Region.of(logits, (height, width)).mask == (whole > 0))[np.abs(whole) > 1e-3].all()
