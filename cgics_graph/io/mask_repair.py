"""Masks that compression or a soft brush has blurred, and cut-outs of the photo that stand for a mask."""

import cv2
import numpy as np

from cgics_graph.io.images import Photo
from cgics_graph.io.mask_ids import NEIGHBOURS
from cgics_graph.masks import Mask, Pixels

NOISE = 48  # how far compression moves a colour, per channel
MANY_VALUES = 48  # more than a person paints with
MAX_CALM_STEP = 3  # a pixel is calm if no neighbour differs from it by more
MIN_CALM_SHARE = 0.1
MIN_AREA = 9  # calm pixels that make a colour one of the mask's
MAX_COLOURS = 32
MAX_GREYS = 3  # grey has room for few levels that are all `NOISE` apart, so more of them are a photo's shading
MAX_STRAY_SHARE = 0.2  # of the pixels, that may lie far from every colour of the mask
MAX_COPY_ERROR = 16  # how far a JPEG copy of a photo typically is from it
MIN_CUT_SHARE = 0.02  # of the frame, that a cut-out leaves blank
_SAMPLE = 10_000
_SAMPLE_SIDE = 512
_LOOKS_LIKE_A_PHOTO = "it looks like a photo, not a mask. Are the two swapped?"


def pack(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return (red << 16) | (green << 8) | blue


def snap(pixels: Pixels) -> np.ndarray:
    """Move each pixel to the nearest of the colours that the mask was painted in."""
    is_grey = pixels.ndim == 2
    channels = np.atleast_3d(pixels)
    calm = _calm(pixels)
    colours = _area_colours(channels[calm])
    if len(colours) == 1:
        colours += _thin_colour(channels, background=colours[0])
    if not colours or calm.mean() < MIN_CALM_SHARE or (is_grey and len(colours) > MAX_GREYS):
        raise ValueError(_LOOKS_LIKE_A_PHOTO)

    snapped = np.zeros(calm.shape, np.int32)
    best_distance = np.full(calm.shape, 255, np.int16)
    for colour in colours:
        distance = _distance(channels, colour)
        snapped[distance < best_distance] = colour[0] if is_grey else pack(colour)
        np.minimum(best_distance, distance, out=best_distance)
    if np.mean(best_distance > NOISE // 3) > MAX_STRAY_SHARE:
        raise ValueError(_LOOKS_LIKE_A_PHOTO)
    return snapped


def _calm(pixels: Pixels) -> Mask:
    steps = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, NEIGHBOURS)
    return np.atleast_3d(steps).max(2) <= MAX_CALM_STEP


def _distance(channels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """The largest difference in any channel."""
    return np.abs(channels - colour.astype(np.int16)).max(-1)


def _area_colours(calm_pixels: np.ndarray) -> list[np.ndarray]:
    """The colours that fill an area, commonest first. Each takes the pixels near it out of the count."""
    colours: list[np.ndarray] = []
    remaining = calm_pixels
    while len(remaining) >= MIN_AREA and len(colours) < MAX_COLOURS:
        sample = remaining[:: len(remaining) // _SAMPLE + 1]
        candidates, counts = np.unique(sample, axis=0, return_counts=True)
        commonest = candidates[counts.argmax()]
        remaining = remaining[_distance(remaining, commonest) > NOISE]
        is_black = commonest.max() <= NOISE // 2
        colours.append(np.zeros_like(commonest) if is_black else commonest)
    return colours


def _thin_colour(channels: np.ndarray, background: np.ndarray) -> list[np.ndarray]:
    """A target that is too thin to fill an area has the colour that is furthest from the background, if any is far."""
    distance = _distance(channels, background)
    if distance.max() <= NOISE:
        return []
    return [channels[np.unravel_index(distance.argmax(), distance.shape)]]


def cut_out(pixels: Pixels, photo: Photo, lossy: bool) -> Mask | None:
    """What was kept, if the mask is a picture with everything but the target blanked out."""
    channels = np.atleast_3d(pixels)
    if channels.shape[:2] == photo.size_hw:
        original = photo.full_pixels()
        step = max(photo.size_hw) // _SAMPLE_SIDE + 1
        for blank in (np.array([0]), np.array([255])):
            if _is_copy(channels[::step, ::step], original[::step, ::step], blank):
                return _copied(channels, original, blank)
    return None if lossy else _textured_on_black(pixels)


def _telling(original: Pixels, blank: np.ndarray) -> Mask:
    """Where the photo itself is nearly the blank colour, a cut-out says nothing either way."""
    return _distance(original, blank) > NOISE // 2


def _is_copy(channels: np.ndarray, original: Pixels, blank: np.ndarray) -> bool:
    """Whether the picture copies a part of the photo, and is blank everywhere else."""
    telling = _telling(original, blank)
    from_blank = _distance(channels, blank)[telling]
    from_photo = _distance(channels, original)[telling]
    kept = from_photo < from_blank
    if not kept.any() or np.count_nonzero(~kept) < MIN_CUT_SHARE * telling.size:
        return False
    return bool(np.median(from_photo[kept]) <= MAX_COPY_ERROR and np.quantile(from_blank[~kept], 0.75) <= MAX_CALM_STEP)


def _copied(channels: np.ndarray, original: Pixels, blank: np.ndarray) -> Mask:
    from scipy.ndimage import binary_fill_holes

    telling = _telling(original, blank)
    from_photo = _distance(channels, original)
    kept = from_photo < _distance(channels, blank)
    is_exact = not from_photo[kept & telling].any()
    if not is_exact:
        kept &= telling
    return kept | (binary_fill_holes(kept) & ~telling)


def _textured_on_black(pixels: Pixels) -> Mask | None:
    """A cut-out of some other picture. Its edge is hard and its inside busy; a blurred mask is the opposite."""
    brightness = np.atleast_3d(pixels).max(2)
    kept = brightness > 0
    inside = cv2.erode(kept.view(np.uint8), NEIGHBOURS, iterations=2).view(bool)
    edge = kept & ~cv2.erode(kept.view(np.uint8), NEIGHBOURS).view(bool)
    if np.mean(~kept) < MIN_CUT_SHARE or np.count_nonzero(inside) < np.count_nonzero(edge):
        return None
    is_hard = np.median(brightness[edge]) > NOISE // 2
    is_busy = _calm(pixels)[inside].mean() < 0.5
    return kept if is_hard and is_busy else None
