"""A classifier of pixels by colour and local contrast. It knows no things, but it sees finer than any patch."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from cgics_graph.masks import Pixels
from cgics_graph.segmenters.lite.maps import Map, blurred, grid_of, resized

LAB_UNITS = np.array([25, 10, 10], np.float32)  # lightness changes with the light, so it counts for less
COLOUR_BLURS = (0.7, 2, 5)
SURROUND_REDUCTION = 4
SURROUND_BLUR = 4
DETAIL_BLUR = 1.5
CONTRAST_BLURS = (2, 6)
FLAT = 0.02  # contrast under this is noise
SAMPLES = 2500  # pixels of the target, and as many of the background
NEAR_CELLS = 72
NEAR_BLUR = 2
NEAR_SHARE = 0.6  # of the background's samples lie near the target, which is where colour has to decide
PENALTY = 2e-3
NEWTON_STEPS = 7
SURE = 4.0  # log odds at which a vote is about three quarters of its utmost


def lab(pixels: Pixels, size_hw: tuple[int, ...]) -> np.ndarray:
    small = cv2.resize(pixels, (size_hw[1], size_hw[0]), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab) / LAB_UNITS


def features(pixels: Pixels, side: int) -> Tensor:
    """Rows x columns x features: Lab colour at four blurs, and the contrast at two."""
    colours = lab(pixels, grid_of(pixels.shape, side))
    reduced = resized(colours, grid_of(pixels.shape, side / SURROUND_REDUCTION))
    surround = resized(blurred(reduced, SURROUND_BLUR), colours.shape)
    lightness = colours[..., 0]
    detail = np.abs(lightness - blurred(lightness, DETAIL_BLUR))
    contrasts = [np.log(blurred(detail, sigma) + FLAT) for sigma in CONTRAST_BLURS]
    return torch.from_numpy(np.dstack([*(blurred(colours, sigma) for sigma in COLOUR_BLURS), surround, *contrasts]))


def sharpest(pixel_features: Tensor) -> np.ndarray:
    """The least blurred of the features' Lab colours."""
    return pixel_features[..., :3].contiguous().numpy()


def with_squares(plain: Tensor) -> Tensor:
    """With products of the colour's parts, so that the target may lie between two colours of the background."""
    colour = plain[..., :3] - plain[..., :3].mean((0, 1))
    return torch.cat([plain, colour * colour / 2, colour * colour.roll(1, -1) / 2], -1)


class Classifier(NamedTuple):
    weights: Tensor
    bias: float

    def log_odds(self, pixel_features: Tensor) -> Map:
        return (pixel_features @ self.weights + self.bias).numpy()


def vote(log_odds: Map) -> Map:
    """From -1 to 1, so that no colour, however odd, outweighs the other cues."""
    return np.tanh(log_odds / SURE)


def learn(pixel_features: Tensor, target: Map, background: Map, penalty: float = PENALTY) -> Classifier:
    """A logistic regression, given how far each pixel counts as the target and as the background."""
    target, background = (resized(share, pixel_features.shape) + 1e-9 for share in (target, background))
    around = blurred(resized(target, grid_of(target.shape, NEAR_CELLS)), NEAR_BLUR)
    near = resized(around, target.shape) * background
    contrast = NEAR_SHARE * near / near.sum() + (1 - NEAR_SHARE) * background / background.sum()
    chosen = np.concatenate([spread(target), spread(contrast)])
    samples = pixel_features.flatten(0, 1)[chosen].double()
    labels = (torch.arange(len(samples)) < SAMPLES).double()
    weights = _logistic(samples, labels, penalty)
    return Classifier(weights[:-1].float(), float(weights[-1]))


def spread(shares: Map) -> np.ndarray:
    """Positions drawn in proportion to `shares`, evenly and so without chance."""
    running = np.cumsum(shares, dtype=np.float64)
    return np.searchsorted(running, (np.arange(SAMPLES) + 0.5) / SAMPLES * running[-1])


def _logistic(samples: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """The weights and then the bias, by Newton's method."""
    inputs = torch.cat([samples, torch.ones_like(samples[:, :1])], 1)
    penalties = torch.full_like(inputs[0], penalty)
    penalties[-1] = 1e-6  # the bias is free, but the system must stay solvable
    weights = torch.zeros_like(inputs[0])
    for _ in range(NEWTON_STEPS):
        predicted = torch.sigmoid(inputs @ weights)
        slope = inputs.T @ (labels - predicted) / len(inputs) - penalties * weights
        curvature = (inputs.T * predicted * (1 - predicted)) @ inputs / len(inputs) + penalties.diag()
        weights += torch.linalg.solve(curvature, slope)
    return weights
