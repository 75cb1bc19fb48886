"""The one rule by which values that are not 8-bit become 0 to 255."""

import cv2
import numpy as np

from cgics_graph.masks import Mask, Pixels

Range = tuple[float, float]

MIN_USE = 1 / 8  # a photo that fills less of a range looks black in it
FAIR_USE = 1 / 2  # and one that fills less than this looks dim
MAX_SPECK_SHARE = 0.03
OVERSHOOT = 0.25  # how far past its range a bicubic resize can throw a float
MAX_OVERSHOT = 0.05  # the share of the values that it throws there
MAX_LOW_MARKER = -99  # low no-data markers are numbers such as -9999 and -32768
MIN_HIGH_MARKER = 9999  # high ones are numbers such as 9999 and 65535
MAX_GLINT_SHARE = 0.01
MAX_GLINTS = 5  # more bright spots than this are what the photo shows, as in fluorescence
MARGIN = 0.25  # once outliers are found, values within this share of the rest's span still belong to the rest
MIN_CORRELATION = 0.8  # between neighbouring pixels: a picture has more, and a sensor's noise has less
_SAMPLE = 250_000
_STRIP_ROWS = 512  # a whole scene as floats would take gigabytes


def eight_bit(values: np.ndarray, shown: Mask | None = None) -> Pixels:
    """H x W x 1 or 3 of any number type, as 8 bits. Only the values where `shown` is true set the range."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values.astype(np.uint8) * np.uint8(255)
    valid = np.isfinite(values)
    if shown is not None:
        valid &= shown
    pixels = np.zeros(values.shape, np.uint8)
    if not valid.any():
        return pixels
    low, high = _display_range(values, valid)
    for top in range(0, len(values), _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        strip = np.where(valid[rows], values[rows], np.float32(low)).clip(low, high).astype(np.float32)
        pixels[rows] = np.rint((strip - low) * (255 / ((high - low) or 1))).clip(0, 255)
    return pixels


def _display_range(values: np.ndarray, valid: Mask) -> Range:
    """0 to 1, 255 or 65535 where the photo fits and uses such a range; otherwise the range that it uses."""
    used = _extremes(values, valid)
    is_float = values.dtype.kind == "f"
    if is_float and used[0] >= 0 and used[1] <= 1 and _is_bytes_over_255(values, valid):
        return 0, 1  # an 8-bit photo that was divided by 255

    usual = valid
    for limits_of in (_without_low_marker, _without_high_marker, _without_specks, _without_glints):
        limits = limits_of(values, usual, used)
        if limits is not None:
            usual = usual & _within(values, limits)
            used = _extremes(values, usual)

    low, high = used
    sample = _sample(values, usual)
    # Whole numbers in a wide type were cast from 8 bits, so a dim photo is truly dim. Sensors write 16 bits.
    was_cast = values.dtype.itemsize > 2 and is_whole(sample)
    least_use = MIN_USE if was_cast else FAIR_USE
    if is_float:
        # A dim tensor that was resized is no longer whole, but 0 to 1 is its range all the same.
        for top, use in ((1, MIN_USE), (255, least_use)):
            if high >= top * use and _nearly_fits(sample, used, top):
                return 0, top
    elif low >= 0 and 255 * least_use <= high <= 255:
        return 0, 255
    elif low >= 0 and high <= 65535 and high - low > 65535 * FAIR_USE:
        return 0, 65535
    return used


def _is_bytes_over_255(values: np.ndarray, valid: Mask) -> bool:
    levels = _sample(values, valid) * 255
    return levels.max() > 0.5 and is_whole(levels)


def is_whole(values: np.ndarray) -> bool:
    return bool(np.abs(values - np.rint(values)).max() < 1e-3)


def _nearly_fits(sample: np.ndarray, used: Range, top: int) -> bool:
    low, high = used
    if low < -OVERSHOOT * top or high > (1 + OVERSHOOT) * top:
        return False
    outside = ~_within(sample, _widened((0, top), 0.02))
    return bool(outside.mean() <= MAX_OVERSHOT)


def _without_low_marker(values: np.ndarray, usual: Mask, used: Range) -> Range | None:
    """A no-data marker may fill most of a scene. It is one very negative value, with a gap above it."""
    marker = used[0]
    if marker > MAX_LOW_MARKER or marker == used[1]:
        return None
    low, high = _extremes(values, usual & (values != marker))
    return (low, high) if low - marker > (high - low) / 2 > 0 else None


def _without_high_marker(values: np.ndarray, usual: Mask, used: Range) -> Range | None:
    """Likewise one very high value, unless the rest is only noise: then that value draws the picture."""
    marker = used[1]
    if marker < MIN_HIGH_MARKER or marker == used[0]:
        return None
    others = usual & (values != marker)
    rest = _extremes(values, others)
    return rest if _is_dwarfed(rest, used) and _is_picture(values, others) else None


def _without_specks(values: np.ndarray, usual: Mask, used: Range) -> Range | None:
    """Hot and dead pixels. A median filter removes them, and keeps a real spot, which a lens spreads out."""
    typical = np.float32(np.median(_sample(values, usual)))
    ends: list[float] = []
    for top in range(0, len(values), _STRIP_ROWS):
        rows = slice(max(0, top - 2), top + _STRIP_ROWS)  # strips overlap, so that no spot is lost at a seam
        strip = np.where(usual[rows], values[rows], typical).astype(np.float32, copy=False)
        mirrored = np.pad(strip, [(1, 1), (1, 1), (0, 0)], mode="reflect")
        smooth = cv2.medianBlur(mirrored, 3)[1:-1, 1:-1]
        ends += [float(smooth.min()), float(smooth.max())]
    rest = min(ends), max(ends)
    low, high = _widened(rest, 1)
    if low == high or (low <= used[0] and used[1] <= high):
        return None
    limits = _widened(rest, MARGIN)
    are_few = np.mean(~_within(_sample(values, usual), limits)) <= MAX_SPECK_SHARE  # many are a drawing's thin lines
    return limits if are_few else None


def _without_glints(values: np.ndarray, usual: Mask, used: Range) -> Range | None:
    """A few small patches, such as the sun on a roof, that would turn a whole picture black."""
    low, high = np.quantile(_sample(values, usual), [MAX_GLINT_SHARE, 1 - MAX_GLINT_SHARE]).tolist()
    if not _is_dwarfed((low, high), used):
        return None
    limits = _widened((low, high), MARGIN)
    inside = _within(values, limits)
    far = usual & ~_within(values, _widened((low, high), 1))
    patches = cv2.connectedComponents(far.any(2).astype(np.uint8))[0] - 1
    return limits if patches <= MAX_GLINTS and _is_picture(values, usual & inside) else None


def _is_dwarfed(part: Range, whole: Range) -> bool:
    return 0 < part[1] - part[0] < MIN_USE * (whole[1] - whole[0])


def _is_picture(values: np.ndarray, among: Mask) -> bool:
    """Whether the values `among` show something, and are not the noise of an empty background."""
    rows = slice(None, None, values.size // _SAMPLE + 1)
    pairs = among[rows, 1:] & among[rows, :-1]
    left = values[rows, :-1][pairs].astype(float)
    right = values[rows, 1:][pairs].astype(float)
    return bool(left.size) and bool(np.var(left - right) < 2 * (1 - MIN_CORRELATION) * np.var(left))


def _sample(values: np.ndarray, among: Mask) -> np.ndarray:
    rows = slice(None, None, values.size // _SAMPLE + 1)
    sample = values[rows][among[rows]]
    return (sample if sample.size else values[among]).astype(float)


def _extremes(values: np.ndarray, among: Mask) -> Range:
    first = values[np.unravel_index(among.argmax(), among.shape)]
    return float(values.min(where=among, initial=first)), float(values.max(where=among, initial=first))


def _widened(span: Range, share: float) -> Range:
    low, high = span
    return low - share * (high - low), high + share * (high - low)


def _within(values: np.ndarray, limits: Range) -> Mask:
    return (values >= np.float64(limits[0])) & (values <= np.float64(limits[1]))
