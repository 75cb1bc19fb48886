"""Photos as labs, drones and training code produce them."""

import gc
import io
import weakref
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from cgics_graph.errors import InputError
from cgics_graph.io import images
from cgics_graph.io.images import Photo, load_photo, page_count

CASES = Path(__file__).with_name("cases") / "photos"
COLOUR = np.ascontiguousarray(data.astronaut()[::4, ::3])
COLOUR[:3, :3] = 255
GREY = np.ascontiguousarray(COLOUR[..., 1])
DEEP = COLOUR.astype(np.uint16) * 16


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def error_of(source, expected, where=..., **options):
    """The mean difference in levels between the loaded photo and the expected one."""
    pixels = load_photo(source, **options).pixels
    return np.abs(pixels - np.atleast_3d(expected).astype(int))[where].mean()


@pytest.mark.parametrize(
    ("name", "clean", "tolerance"),
    [
        ("float-just-over-1.tif", "clean-grey.png", 0),
        ("float-0-to-0.01.tif", "clean-grey.png", 0),
        ("16-bit-0-to-15.tif", "clean-grey.png", 9),
        ("float-nodata.tif", "clean-grey.png", 6.4),  # the missing 2.5% are black
        ("10-bit-hot-pixel.tif", "clean-grey.png", 0.1),
        ("12-bit-rgba.tif", "clean.png", 0),
        ("16-bit-planar-rgb.tif", "clean.png", 0),
        ("rgb-and-infrared.tif", "clean.png", 0),
    ],
)
def test_lab_and_drone_files(name, clean, tolerance):
    assert error_of(CASES / name, load_photo(CASES / clean).pixels) <= tolerance


def test_many_bands_need_the_setting():
    with pytest.raises(InputError, match=r"8 bands.*photos\.bands"):
        load_photo(CASES / "8-bands.tif")
    with pytest.raises(InputError, match="asks for band 9"):
        load_photo(CASES / "8-bands.tif", bands=(1, 2, 9))
    assert load_photo(CASES / "8-bands.tif", bands=(1, 2, 3)).pixels.std() > 50


EIGHT = np.dstack([DEEP[..., ::-1], *[np.full(GREY.shape, 60000, np.uint16)] * 5])
EIGHT_FIRST = EIGHT.transpose(2, 0, 1)
BANDED = {
    "array": EIGHT,
    "bands first": EIGHT_FIRST,
    "interleaved": tiff(EIGHT, photometric="minisblack", planarconfig="contig"),
    "planar": tiff(EIGHT_FIRST, photometric="minisblack", planarconfig="separate", compression="lzw"),
    "written with defaults": tiff(EIGHT),
    "plain stack": tiff(EIGHT_FIRST),
    "imagej": tiff(EIGHT_FIRST, imagej=True, metadata={"axes": "CYX"}),
    "ome": tiff(EIGHT_FIRST, ome=True, metadata={"axes": "CYX"}),
}


@pytest.mark.parametrize("name", BANDED)
def test_bands_are_picked_however_they_are_stored(name):
    assert error_of(BANDED[name], COLOUR, bands=(3, 2, 1)) == 0
    assert page_count(BANDED[name], (3, 2, 1)) == 1
    with pytest.raises(InputError, match=r" 8 (bands|pages).*photos\.bands"):
        load_photo(BANDED[name])


def test_bands_leave_a_photo_that_lacks_them_alone():
    assert error_of(COLOUR, COLOUR, bands=(5, 3, 2)) == 0
    assert error_of(Image.fromarray(COLOUR[..., ::-1]), COLOUR, bands=(3, 2, 1)) == 0
    assert error_of(np.dstack([COLOUR, GREY // 2]), np.dstack([GREY // 2, COLOUR[..., :2]]), bands=(4, 1, 2)) == 0


def pyramid(**options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as file:
        file.write(COLOUR, tile=(32, 32), metadata=None, **options)
        for step in (2, 4):
            file.write(COLOUR[::step, ::step], tile=(32, 32), metadata=None, subfiletype=1)
    return buffer.getvalue()


class Tensor:
    """As torch's, which refuses to become an array while it has a gradient."""

    def __init__(self, array, detached=False):
        self.array, self.detached = array, detached

    def detach(self):
        return Tensor(self.array, True)

    def cpu(self):
        return self

    float = cpu

    def is_floating_point(self):
        return True

    def __array__(self, dtype=None, copy=None):
        assert self.detached
        return self.array


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


OPAQUE = np.full(GREY.shape, 65535, np.uint16)
SAME = {
    **{name: tiff(DEEP, compression=name, tile=(32, 32)) for name in ("lzw", "zlib", "zstd", "packbits")},
    "big-endian bigtiff": tiff(DEEP, byteorder=">", bigtiff=True),
    "overviews": pyramid(),
    "sub-images": pyramid(subifds=2),
    "float64": tiff(COLOUR * 1e-7, photometric="rgb"),
    "half floats": tiff((COLOUR / 255).astype(np.float16), photometric="rgb"),
    "signed": tiff(DEEP.astype(np.int16) - 2000, photometric="rgb"),
    "32 bits": tiff(DEEP.astype(np.uint32) * 100_000, photometric="rgb"),
    "three channels": tiff(DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
    "16-bit png with alpha": imagecodecs.png_encode(np.dstack([DEEP, OPAQUE])),
    "deep infrared": tiff(np.dstack([DEEP, DEEP[..., 0] * 9])),
    "infrared array": np.dstack([COLOUR, GREY // 2]),
    "unused fourth band": np.dstack([COLOUR, GREY * 0]),
    "tensor": Tensor(COLOUR.transpose(2, 0, 1) / np.float32(254.99997)),
    "batch of one": COLOUR.transpose(2, 0, 1)[None] / 255,
    "just over 255": COLOUR * 1.0000001,
    "from -1 to 1": COLOUR / 127.5 - 1,
    "npy": npy(DEEP),
}


@pytest.mark.parametrize("name", SAME)
def test_forms_of_the_same_photo(name):
    assert error_of(SAME[name], COLOUR) == 0


def test_other_tiff_colours():
    assert error_of(tiff(COLOUR, compression="jpeg"), COLOUR) < 5
    assert error_of(tiff(255 - GREY, photometric="miniswhite"), GREY) == 0
    assert error_of(tiff(GREY > 99), (GREY > 99) * 255) == 0
    assert (
        error_of(tiff(255 - GREY, colormap=np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))), GREY) == 0
    )


def test_a_tiff_that_pillow_has_opened():
    assert load_photo(Image.open(CASES / "16-bit-planar-rgb.tif")) == load_photo(CASES / "clean.png")


def test_true_transparency_is_white():
    alpha = np.zeros_like(GREY)
    alpha[20:100, 20:100] = 255
    expected = np.where(alpha[..., None], COLOUR, 255)
    assert error_of(tiff(np.dstack([COLOUR, alpha])), expected) == 0
    assert error_of(np.dstack([COLOUR, alpha]) / 255, expected) == 0


def test_a_bicubic_resize_keeps_its_levels():
    resized = cv2.resize(COLOUR / np.float32(255), (300, 200), interpolation=cv2.INTER_CUBIC)
    assert resized.max() > 1.01
    assert error_of(resized, np.rint(resized.clip(0, 1) * 255)) < 0.01


def test_a_dim_photo_stays_dim():
    assert error_of(COLOUR // 4 / 255, COLOUR // 4) == 0
    assert error_of(COLOUR / 255 * 0.3, COLOUR * 0.3) < 0.5
    assert error_of(COLOUR // 40, COLOUR // 40) == 0
    assert error_of(COLOUR // 40 / 255, COLOUR // 40) == 0
    assert error_of(COLOUR.astype(np.int64) // 4, COLOUR // 4) == 0


@given(st.floats(-6, 9))
def test_floats_of_any_range_are_never_black(exponent):
    pixels = load_photo(GREY / 255 * 10**exponent * 1.001).pixels[..., 0]
    assert pixels.max() >= 31
    assert np.corrcoef(pixels.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("marker", [np.nan, -9999, -32768, -3.4e38, 65535, 3.4e38, np.inf])
@pytest.mark.parametrize("scale", [1 / 255, 16])
def test_no_data_may_fill_most_of_a_scene(marker, scale):
    scene = np.pad(COLOUR * np.float32(scale), [(0, 300), (0, 0), (0, 0)], constant_values=marker)
    assert np.array_equal(load_photo(scene).pixels[: len(COLOUR)], COLOUR)


def test_no_data_that_the_file_states():
    scene = np.pad(GREY.astype(np.uint16) + 30000, 40)
    source = tiff(scene, extratags=[(42113, "s", 0, "0", True)])
    assert error_of(source, np.pad(GREY, 40)) == 0


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([(1, 1), (2, 2), (1, 128)]))
def test_hot_pixels_do_not_set_the_range(seed, count, shape):
    random = np.random.default_rng(seed)
    values = GREY.astype(np.uint16) * 4
    for y, x in random.integers(4, 120, (count if shape == (1, 1) else 1, 2)):
        values[y : y + shape[0], x : x + shape[1]] = random.integers(3000, 65535)
    assert error_of(values, GREY, where=values < 3000) == 0


def test_a_glint_does_not_turn_the_photo_black():
    values = GREY * 4.0
    values[50:58, 50:58] = np.linspace(20_000, 60_000, 64).reshape(8, 8)
    assert error_of(values, GREY, where=values < 3000) == 0


@pytest.mark.parametrize("spots", [1, 4, 30])
@pytest.mark.parametrize("hot", [False, True])
def test_sparse_fluorescence_keeps_a_dark_ground(spots, hot):
    random = np.random.default_rng(0)
    light = np.zeros((512, 512), np.float32)
    light[tuple(random.integers(10, 500, (2, spots)))] = 40_000
    light = cv2.GaussianBlur(light, (0, 0), 1.5)
    values = random.poisson(light + 100).astype(np.uint16)
    values[3, 3] += 60_000 * hot
    pixels = load_photo(values).pixels[..., 0]
    assert np.median(pixels) < 10
    assert pixels[light > 2500].min() > 150


def test_pages_are_counted_and_read_one_by_one():
    assert page_count(CASES / "5-pages.tif") == 5
    assert load_photo(CASES / "5-pages.tif", page=1).pixels.std() == 0
    assert load_photo(CASES / "5-pages.tif", page=2).pixels.std() > 20
    with pytest.raises(InputError, match="no page 6"):
        load_photo(CASES / "5-pages.tif", page=6)


def frames(kind, **options):
    buffer = io.BytesIO()
    first, *rest = (Image.fromarray(GREY // step) for step in (3, 2, 1))
    first.save(buffer, kind, save_all=True, append_images=rest, **options)
    return buffer.getvalue()


PAGED = {
    **{kind: frames(kind) for kind in ("gif", "png", "tiff")},
    "webp": frames("webp", lossless=True),
    "opened gif": Image.open(io.BytesIO(frames("gif"))),
    "batch": np.stack([GREY // 3, GREY // 2, GREY])[:, None],
    "time and channels": tiff(np.stack([[GREY // step] * 3 for step in (3, 2, 1)]), imagej=True),
    "one header": tiff(np.stack([GREY // 3, GREY // 2, GREY]), photometric="minisblack", truncate=True),
}


@pytest.mark.parametrize("name", PAGED)
def test_no_file_is_cut_to_its_first_page(name):
    with pytest.raises(InputError, match="3 pages"):
        load_photo(PAGED[name])
    assert error_of(PAGED[name], GREY, page=3) == 0


def test_a_phones_second_frame_is_no_page():
    assert page_count(frames("mpo")) == 1


@pytest.mark.parametrize("cut", [6, 20, 200, 9000])
def test_a_damaged_tiff_is_an_input_error(cut):
    with pytest.raises(InputError, match="Cannot read the photo"):
        load_photo(tiff(DEEP, compression="zlib")[:cut])


def test_a_url_is_refused_without_its_password():
    with pytest.raises(InputError, match="not fetched") as raised:
        load_photo("S3://user:hunter2@host/a.jpg")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("form", ["path", "bytes", "array", "image", "restored"])
def test_full_pixels(form, monkeypatch):
    monkeypatch.setattr(images, "WORKING_PIXELS", 6000)
    Path("a.tif").write_bytes(tiff(np.stack([EIGHT * 0, EIGHT]), photometric="minisblack", planarconfig="contig"))
    sources = {"bytes": tiff(COLOUR), "array": COLOUR, "image": Image.fromarray(COLOUR)}
    photo = load_photo(sources[form]) if form in sources else load_photo("a.tif", bands=(3, 2, 1), page=2)
    if form == "restored":
        photo = Photo(**photo.model_dump())
    assert photo.pixels.shape == (64, 86, 3)
    assert np.array_equal(photo.full_pixels(), COLOUR)

    full = weakref.ref(photo.full_pixels())
    del photo
    gc.collect()
    assert full() is None


def test_full_pixels_of_a_file_that_has_changed(monkeypatch):
    monkeypatch.setattr(images, "WORKING_PIXELS", 6000)
    Path("a.tif").write_bytes(tiff(COLOUR))
    photo = load_photo("a.tif")
    Path("a.tif").write_bytes(tiff(COLOUR // 2))
    with pytest.raises(InputError, match="has changed"):
        photo.full_pixels()
