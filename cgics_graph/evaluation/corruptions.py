"""Six groups of damage to a reference. An episode gets one seeded variant of each."""

import io
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from cgics_graph.io.drawing import encode
from cgics_graph.masks import Mask, Pixels, box_of, window_of

Random = np.random.Generator
Corruption = Callable[[Pixels, Mask, Random], tuple[Pixels, Mask]]


def _photo(change: Callable[[Pixels, Random], Pixels]) -> Corruption:
    return lambda pixels, mask, rng: (change(pixels, rng), mask)


def _pil(change: Callable[[Image.Image], Image.Image]) -> Corruption:
    return _photo(lambda pixels, rng: np.asarray(change(Image.fromarray(pixels))))


def _mask(change: Callable[[Mask], Mask]) -> Corruption:
    return lambda pixels, mask, rng: (pixels, change(mask))


def _brightness(pixels: Pixels, rng: Random) -> Pixels:
    return np.asarray(ImageEnhance.Brightness(Image.fromarray(pixels)).enhance(rng.uniform(0.3, 1.7)))


def _jitter(pixels: Pixels, rng: Random) -> Pixels:
    hsv = np.array(Image.fromarray(pixels).convert("HSV"))
    hsv[..., 0] += np.uint8(rng.integers(-25, 26) % 256)
    image = Image.fromarray(hsv, "HSV").convert("RGB")
    for kind in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = kind(image).enhance(rng.uniform(0.5, 1.5))
    return np.asarray(image)


def _gaussian(size: int, pixels: Pixels, rng: Random) -> Pixels:
    return cv2.GaussianBlur(pixels, (size, size), 0)


def _motion(size: int, pixels: Pixels, rng: Random) -> Pixels:
    return cv2.blur(pixels, (size, 1))


def _jpeg(quality: int, pixels: Pixels, rng: Random) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(encode(pixels, quality=quality))))


def _noise(pixels: Pixels, rng: Random) -> Pixels:
    return (pixels + rng.normal(0, 25, pixels.shape)).clip(0, 255).astype(np.uint8)


def _sobel(pixels: Pixels, rng: Random) -> Pixels:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.hypot(*(cv2.Sobel(grey, cv2.CV_32F, *d) for d in ((1, 0), (0, 1)))).clip(0, 255).astype(np.uint8)


def _cartoon(pixels: Pixels, rng: Random) -> Pixels:
    grey = cv2.medianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 5)
    lines = cv2.adaptiveThreshold(grey, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 9, 9)
    return cv2.bilateralFilter(pixels, 9, 250, 250) * lines[..., None]


def _filled_box(mask: Mask) -> Mask:
    box = np.zeros_like(mask)
    box[window_of(box_of(mask), mask.shape)] = True
    return box


def _morph(operation: int, mask: Mask) -> Mask:
    """By 10 pixels; by less where that would erase the mask."""
    kernels = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * r + 1,) * 2) for r in range(10, -1, -1))
    return next(m for kernel in kernels if (m := cv2.morphologyEx(mask.astype(np.uint8), operation, kernel) > 0).any())


GROUPS: dict[str, dict[str, Corruption]] = {
    "colour": {
        "greyscale": _pil(ImageOps.grayscale),
        "equalise": _pil(ImageOps.equalize),
        "brightness": _photo(_brightness),
        "jitter": _photo(_jitter),
        "solarise": _pil(ImageOps.solarize),
    },
    "blur": {f"gaussian {size}": _photo(partial(_gaussian, size)) for size in (7, 11, 15)}
    | {f"motion {size}": _photo(partial(_motion, size)) for size in (5, 9, 15)},
    "compression": {f"jpeg {quality}": _photo(partial(_jpeg, quality)) for quality in (5, 10, 20)}
    | {f"posterise {bits}": _pil(partial(ImageOps.posterize, bits=bits)) for bits in (1, 2, 3)}
    | {"noise": _photo(_noise)},
    "space": {
        "mirror": lambda pixels, mask, rng: (pixels[:, ::-1], mask[:, ::-1]),
        "upside down": lambda pixels, mask, rng: (pixels[::-1], mask[::-1]),
    },
    "domain": {
        "sobel": _photo(_sobel),
        "canny": _photo(lambda pixels, rng: cv2.Canny(pixels, 100, 200)),
        "cartoon": _photo(_cartoon),
    },
    "deformation": {
        "box": _mask(_filled_box),
        "dilate": _mask(partial(_morph, cv2.MORPH_DILATE)),
        "erode": _mask(partial(_morph, cv2.MORPH_ERODE)),
    },
}
