"""Pictures of masks on photos."""

import base64
import io

import cv2
import numpy as np
from PIL import Image

from cgics_graph.masks import Mask, Pixels, fit_within, resize_mask

RED = (255, 0, 0)
COLOURS = [(0, 200, 255), (255, 140, 0), (80, 220, 60), (255, 60, 200), (255, 230, 0), (150, 100, 255)]


def resize(pixels: Pixels, size_hw: tuple[int, int]) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize(size_hw[::-1], Image.Resampling.BILINEAR))


def shrink(pixels: Pixels, side: int) -> Pixels:
    return resize(pixels, fit_within(pixels.shape, side))


def faded(pixels: Pixels, mask: Mask) -> Pixels:
    """Everything outside the mask, nearly white."""
    return np.where(mask[..., None], pixels, pixels // 4 + 191)


def overlay(pixels: Pixels, mask: Mask, colour: tuple[int, int, int] = COLOURS[0], alpha: float = 0.4) -> Pixels:
    """The photo with the mask, of any resolution, tinted and outlined."""
    inside = resize_mask(mask, pixels.shape[:2]).astype(np.uint8)
    tinted = cv2.transform(pixels, np.c_[np.eye(3) * (1 - alpha), np.array(colour) * alpha])
    picture = cv2.copyTo(tinted, inside, pixels.copy())
    outlines = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(picture, outlines, -1, colour, max(1, round(max(inside.shape) / 400)))
    return picture


def encode(pixels: Pixels, kind: str = "jpeg", quality: int = 85) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=quality, compress_level=3)
    return buffer.getvalue()


def data_url(pixels: Pixels, kind: str = "jpeg", quality: int = 85) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(encode(pixels, kind, quality)).decode()}"
