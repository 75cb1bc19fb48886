"""How a reference is shown to an MLLM."""

from cgics_graph.io.drawing import RED, faded, overlay, resize, shrink
from cgics_graph.io.references import Example
from cgics_graph.masks import Mask, Pixels, component_boxes, fit_within, window_of
from cgics_graph.settings import SearchSettings

MIN_SIDE = 56  # servers refuse slivers and specks


def two_views(example: Example, settings: SearchSettings, side: int = 768) -> list[Pixels]:
    """The whole reference, then the target tinted: in the whole photo, or for a part in a close crop."""
    pixels, mask = _close_up(example, settings) if settings.mode == "part" else (example.photo.pixels, example.mask)
    return [_sized(example.photo.pixels, side), overlay(_sized(pixels, side), mask, RED, settings.tint_alpha)]


def faded_crop(example: Example, settings: SearchSettings) -> Pixels:
    """One picture for a small model, which would describe a red tint or the scene, given the chance."""
    return shrink(faded(*_close_up(example, settings)), 512)


def _close_up(example: Example, settings: SearchSettings) -> tuple[Pixels, Mask]:
    mask = example.mask
    boxes = component_boxes(mask, settings.component_size, settings.merge_distance, settings.min_component_area)
    window = window_of(boxes[0], mask.shape, settings.crop_scale, min_side=32)
    return example.photo.pixels[window], mask[window]


def _sized(pixels: Pixels, side: int) -> Pixels:
    height, width = fit_within(pixels.shape, side)
    return resize(pixels, (max(height, MIN_SIDE), max(width, MIN_SIDE)))
