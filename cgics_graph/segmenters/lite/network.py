"""A small network that several fully marked references teach, on patches and colours together.

From one reference it learns that photo by heart, and does worse than the regressions. From several it learns what
they have in common, such as how far around a spot its outline is drawn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cgics_graph.segmenters.lite import colour
from cgics_graph.segmenters.lite.maps import Map, blurred

# The shares of a reference's samples that lie on the target, just outside it, and anywhere.
ON_TARGET = 0.35
NEAR_TARGET = 0.4
ANYWHERE = 0.25
NEAR_BLUR = 12  # in pixels of the colours' map
PATCH_GAIN = 3  # makes unit patches vary about as much as colours do
MEDIAN_STEP = 37  # every so many pixels are enough for a photo's median colour
LINE_BLURS = (1.5, 3, 6)
LINE_GAIN = 5  # makes curvatures vary about as much as colours do
HIDDEN = 64
STEPS = 250
BATCH = 384
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.5


class Samples(NamedTuple):
    """Pixels of one reference."""

    patches: Tensor
    colours: Tensor
    labels: Tensor


class Network(NamedTuple):
    from_patches: Tensor
    from_colours: Tensor
    bias: Tensor
    output: Tensor
    output_bias: Tensor

    def log_odds(self, patches: Tensor, colours: Tensor) -> Map:
        # The first layer is linear, so it can run on the few patches, and its result be enlarged.
        coarse = (patches @ self.from_patches).permute(2, 0, 1)[None]
        enlarged = functional.interpolate(coarse, colours.shape[:2], mode="bilinear")[0].permute(1, 2, 0)
        return self.finish(enlarged, _inputs(colours)).numpy()

    def finish(self, from_patches: Tensor, colours: Tensor) -> Tensor:
        hidden = (from_patches + colours @ self.from_colours + self.bias).relu()
        return hidden @ self.output + self.output_bias


def samples(patches: Tensor, colours: Tensor, marked: Map) -> Samples:
    """`marked` has the size of `colours`."""
    near = blurred(marked, NEAR_BLUR) * (1 - marked) + 1e-9
    chosen = colour.spread(ON_TARGET * marked / marked.sum() + NEAR_TARGET * near / near.sum() + ANYWHERE / marked.size)
    rows, columns = np.unravel_index(chosen, marked.shape)
    centres = np.stack([(columns + 0.5) / marked.shape[1], (rows + 0.5) / marked.shape[0]], 1)
    places = torch.from_numpy(2 * centres - 1).float()[None, None]
    at_places = functional.grid_sample(patches.permute(2, 0, 1)[None], places, "bilinear", "border", False)[0, :, 0].T
    return Samples(at_places.half(), _inputs(colours)[rows, columns], torch.from_numpy(marked[rows, columns]))


def learn(each: Sequence[Samples]) -> Network:
    patches, colours, labels = (torch.cat(part).float() for part in zip(*each, strict=True))
    centre = patches.mean(0)
    patches = (patches - centre) * PATCH_GAIN
    random = torch.Generator().manual_seed(0)

    def weights(*shape: int) -> Tensor:
        return ((2 * torch.rand(shape, generator=random) - 1) / shape[0] ** 0.5).requires_grad_()

    network = Network(
        from_patches=weights(patches.shape[1], HIDDEN),
        from_colours=weights(colours.shape[1], HIDDEN),
        bias=weights(HIDDEN),
        output=weights(HIDDEN),
        output_bias=torch.zeros((), requires_grad=True),
    )
    optimiser = torch.optim.AdamW(network, weight_decay=WEIGHT_DECAY)
    with torch.enable_grad():
        for step in range(STEPS):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            batch = torch.randint(len(labels), (BATCH,), generator=random)
            log_odds = network.finish(patches[batch] @ network.from_patches, colours[batch])
            optimiser.zero_grad()
            functional.binary_cross_entropy_with_logits(log_odds, labels[batch]).backward()
            optimiser.step()

    # The patches' centring and gain go into the first layer, so that it takes them as they come.
    learnt = Network(*(part.detach() for part in network))
    from_patches = PATCH_GAIN * learnt.from_patches
    return learnt._replace(from_patches=from_patches, bias=learnt.bias - centre @ from_patches)


def _inputs(colours: Tensor) -> Tensor:
    """The colours less the photo's median, which takes out some of its light or stain, and its lines and spots."""
    centred = colours - colours.flatten(0, 1)[::MEDIAN_STEP].median(0).values
    lightness = colours[..., 0].contiguous().numpy()
    curvatures = np.dstack([_curvatures(lightness, sigma) for sigma in LINE_BLURS])
    return torch.cat([centred, LINE_GAIN * torch.from_numpy(curvatures)], -1)


def _curvatures(lightness: Map, sigma: float) -> np.ndarray:
    """The greatest and the least at each pixel. A line curves one way only, and a spot both ways."""
    smooth = blurred(lightness, sigma) * (sigma / 2) ** 2  # so that every blur responds alike
    across, down, mixed = (cv2.Sobel(smooth, cv2.CV_32F, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    mean = (across + down) / 2
    spread = np.hypot((across - down) / 2, mixed)
    return np.dstack([mean + spread, mean - spread])
