"""A mask as objects, at the scale of the ones that the user marked."""

from collections.abc import Sequence

import cv2
import numpy as np

from cgics_graph.io.references import Example
from cgics_graph.masks import Instance, Mask
from cgics_graph.method.partition import partition
from cgics_graph.state import Episode


def objects_of(
    mask: Mask, instances: Sequence[Instance], score: float, episode: Episode, drop_specks: bool = False
) -> list[Instance]:
    """Labelled instances that partition `mask`."""

    def smallest_marked() -> float:
        return mask.size * min(_smallest_share(example) for example in episode["examples"])

    label = episode["label"]
    objects = partition(mask, instances, score, smallest_marked, drop_specks)
    return [one if one.label == label else one.model_copy(update={"label": label}) for one in objects]


def _smallest_share(example: Example) -> float:
    """The area of the reference's smallest object, as a share of its photo's."""
    if example.objects:
        area = min(np.count_nonzero(region.crop) for region in example.objects)
    else:
        stats = cv2.connectedComponentsWithStats(example.region.crop.view(np.uint8), connectivity=8)[2]
        area = stats[1:, cv2.CC_STAT_AREA].min()
    height, width = example.region.size_hw
    return float(area / (height * width))
