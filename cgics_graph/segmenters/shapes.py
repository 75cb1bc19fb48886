"""Measures of an object's shape, and of the objects that references mark."""

import math

import cv2
import numpy as np

from cgics_graph.io.references import Example
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Mask, Region

# A disc's pixels lie a sixth of its diameter from its edge on average.
DEPTHS_PER_DIAMETER = 6


def side_of(size_hw: tuple[int, ...]) -> float:
    """The side of the square with the same area, which measures a photo of any shape by one number."""
    return math.sqrt(size_hw[0] * size_hw[1])


def depth_of(mask: Mask) -> np.ndarray:
    """Each pixel's distance from the background. The frame counts as background."""
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def thickness_of(mask: Mask) -> float:
    """In pixels: a disc's diameter, and about the width of a line."""
    return DEPTHS_PER_DIAMETER * float(depth_of(mask)[mask].mean())


def solidity_of(mask: Mask) -> float:
    """The share of its convex hull that the mask fills, holes included."""
    outlines = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = cv2.contourArea(cv2.convexHull(np.concatenate(outlines)))
    return sum(map(cv2.contourArea, outlines)) / hull if hull else 1.0


def area_of(region: Region) -> int:
    return int(np.count_nonzero(region.crop))


def marked_objects(example: Example) -> list[Region]:
    """A reference's objects: as it tells them apart, or else its mask's pieces."""
    return list(example.objects) or pieces(example.region)


def marked_thickness(example: Example) -> float:
    """The thickness of the reference's objects, as a share of its side. Larger objects count for more."""
    if not example.objects:
        return thickness_of(example.region.crop) / side_of(example.region.size_hw)
    each = [thickness_of(region.crop) for region in example.objects]
    areas = [area_of(region) for region in example.objects]
    return float(np.average(each, weights=areas)) / side_of(example.region.size_hw)
