"""Move coarse outlines onto the photo's own edges, with a guided filter (He, Sun and Tang, 2010)."""

from collections.abc import Sequence

import cv2
import numpy as np

from cgics_graph.io.regions import placed
from cgics_graph.masks import Mask, Pixels, Region
from cgics_graph.segmenters.lite.maps import Map, grid_of, resized

SAM_FIT_SIDE = 256  # the grid on which the filter is fitted to SAM's masks
SAM_OWNER_SIZE = (512, 512)
WINDOW = (5, 5)  # in cells of the grid
FLAT = 1e-3  # a variance of colour under this is no edge
SURVIVES = 0.8  # if the filter leaves less of a mask than this, the mask is too thin or small for it


def on_edges(pixels: Pixels, logits: Map, fit_side: int) -> Mask:
    """The mask at the photo's own resolution."""
    rough = np.tanh(logits / 2)
    fine = _guided(pixels, resized(rough, grid_of(pixels.shape, fit_side))) > 0
    if fine.mean() < SURVIVES * (rough > 0).mean():
        return resized(rough, pixels.shape) > 0
    return fine


def shared_out(pixels: Pixels, each: Sequence[Map]) -> list[Region]:
    """SAM's masks at the photo's resolution, with each pixel given to one of them."""
    if not each:
        return []
    logits = np.array([resized(one, SAM_OWNER_SIZE) for one in each])
    mask = on_edges(pixels, logits.max(0), SAM_FIT_SIDE)
    owners = cv2.resize(logits.argmax(0).astype(np.uint16), mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return [Region.of(mask & (owners == number)) for number in range(len(each))]


def enlarged(region: Region, size_hw: tuple[int, int]) -> Region:
    """A region of a reduced photo, at the photo's full size."""
    if region.size_hw == size_hw:
        return region
    down, across = np.divide(size_hw, region.size_hw)
    padded = np.add(region.box, (-1, -1, 1, 1)) * (across, down, across, down)
    left, top, right, bottom = np.rint(padded).astype(int).tolist()
    # At the photo's own border the object does not end, so there the margin repeats it.
    crop = np.pad(region.crop, 1, mode="edge")
    height, width = region.size_hw
    crop[:, 0] &= region.box[0] == 0
    crop[0] &= region.box[1] == 0
    crop[:, -1] &= region.box[2] == width
    crop[-1] &= region.box[3] == height
    return placed(resized(crop, (bottom - top, right - left)) > 0.5, left, top, size_hw)


def _guided(pixels: Pixels, values: Map) -> Map:
    """Fit the values as a linear function of colour in each window, and apply the fits to the photo's pixels."""

    def mean(array: np.ndarray) -> np.ndarray:
        return cv2.blur(array.reshape(*values.shape, -1), WINDOW).reshape(array.shape)

    photo = pixels.astype(np.float32) / 255
    colour = resized(photo, values.shape)
    centre, level = mean(colour), mean(values)
    spread = mean(colour[..., None] * colour[..., None, :]) - centre[..., None] * centre[..., None, :]
    together = mean(colour * values[..., None]) - centre * level[..., None]
    slope = np.linalg.solve(spread + FLAT * np.eye(3, dtype=np.float32), together[..., None])[..., 0]
    offset = level - (slope * centre).sum(2)
    return np.einsum("yxc,yxc->yx", resized(mean(slope), photo.shape), photo) + resized(mean(offset), photo.shape)
