"""How a reference is shown to an MLLM."""

from cgics_graph.io.drawing import RED, overlay, resize
from cgics_graph.io.references import Example
from cgics_graph.masks import Box, Pixels, component_boxes, window_of
from cgics_graph.settings import SearchSettings

MIN_SIDE = 56  # servers refuse slivers and specks
MIN_CROP = 32  # a speck alone shows nothing, so its crop takes in this many pixels
CLOSE_UP_SIDE = 512  # a smaller crop is enlarged to this, as the authors' is


def two_views(example: Example, settings: SearchSettings, side: int = 768) -> list[Pixels]:
    """The whole reference, then an enlarged close crop with the target tinted and outlined."""
    pixels, window = example.photo.pixels, close_up_window(example, settings)
    close_up = sized(pixels[window], side, at_least=CLOSE_UP_SIDE)
    return [sized(pixels, side), overlay(close_up, example.mask[window], RED, settings.tint_alpha)]


def close_up_window(example: Example, settings: SearchSettings) -> tuple[slice, slice]:
    """The rows and columns around the piece of the mask that has the largest box, with a margin."""
    mask = example.mask
    boxes = component_boxes(mask, settings.component_size, settings.merge_distance, settings.min_component_area)
    return window_of(max(boxes, key=_area), mask.shape, settings.crop_scale, min_side=MIN_CROP)


def _area(box: Box) -> float:
    x0, y0, x1, y1 = box
    return (x1 - x0) * (y1 - y0)


def sized(pixels: Pixels, at_most: int, at_least: int = 0) -> Pixels:
    """The picture as a server takes it, with its longer side between the two limits."""
    height, width = pixels.shape[:2]
    longer = max(height, width)
    scale = min(max(longer, at_least), at_most) / longer
    return resize(pixels, (max(round(height * scale), MIN_SIDE), max(round(width * scale), MIN_SIDE)))
