"""The prompts on which SAM3 is compared with Meta's code, and the part of each answer that is kept."""

from pathlib import Path

import numpy as np
from skimage import data

from cgics_graph.io.images import load_photo

EXPECTED = Path(__file__).with_name("expected.npz")
BOXES = [(0.05, 0.1, 0.7, 0.95), (0.55, 0.3, 0.9, 0.6)]
CASES = {
    "text": ("tabby cat", []),
    "other_text": ("the left whisker of a kitten", []),
    "boxes": ("visual", BOXES),
    "both": ("tabby cat", BOXES),
}


def photo():
    return load_photo(data.chelsea())


def kept(grounding):
    """Call `ground` with a threshold of zero, so that every instance has a mask."""
    return {
        "semantic": grounding.semantic[::6, ::6],
        "presence": np.float32([grounding.presence_logit]),
        "scores": grounding.scores,
        "boxes": grounding.boxes,
        "masks": np.stack([mask[::12, ::12] for _, mask in grounding.instances[:3]]),
    }
