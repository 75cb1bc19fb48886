"""The two fits. Each returns a weight for each named cue, and then the bias."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from calibration.recording import Samples

IOU_PENALTY = 3e-5  # without one, the best IoU is at infinitely large weights
LOGISTIC_PENALTY = 3e-3  # on the weights of standardised cues


def _inputs(sample: Samples, names: Sequence[str]) -> np.ndarray:
    return np.stack([*(sample.cues[name] for name in names), np.ones_like(sample.truth)], 1).astype(np.float32)


def fit_for_iou(samples: Sequence[Samples], names: Sequence[str]) -> np.ndarray:
    """Maximise the mean over episodes of the IoU between the probabilities and the truth."""
    samples = [sample for sample in samples if sample.truth @ sample.weights > 0]
    inputs = np.stack([_inputs(sample, names) for sample in samples])
    # Each episode is scaled so that its target has an area of 1.
    scaled = np.stack([sample.weights / (sample.truth @ sample.weights) for sample in samples])
    target = scaled * np.stack([sample.truth for sample in samples])
    background = scaled - target

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        probability = expit(inputs @ weights)
        intersection = (probability * target).sum(1, keepdims=True)
        union = 1 + (probability * background).sum(1, keepdims=True)
        slope = (target / union - background * intersection / union**2) * probability * (1 - probability)
        gradient = -np.einsum("ep,epc->c", slope, inputs) / len(inputs)
        return -(intersection / union).mean() + IOU_PENALTY * weights @ weights, gradient + 2 * IOU_PENALTY * weights

    start = np.array([*(6.0 if name == "heat" else 0.0 for name in names), -3.0])
    return minimize(loss, start, jac=True, method="L-BFGS-B").x


def fit_logistic(samples: Sequence[Samples], names: Sequence[str], false_share: float | None = None) -> np.ndarray:
    """With `false_share`, the samples whose truth is 0 weigh that share of the whole, however many they are."""
    cues = np.concatenate([_inputs(sample, names) for sample in samples])[:, :-1].astype(float)
    truth = np.concatenate([sample.truth for sample in samples])
    says = np.ones_like(truth)
    if false_share is not None:
        says = np.where(truth > 0, (1 - false_share) / np.mean(truth > 0), false_share / np.mean(truth == 0))
    centre, spread = cues.mean(0), cues.std(0) + 1e-6
    standard = (cues - centre) / spread

    def loss(weights: np.ndarray) -> float:
        log_odds = standard @ weights[:-1] + weights[-1]
        errors = np.logaddexp(0, log_odds) - truth * log_odds
        return float(np.mean(says * errors) + LOGISTIC_PENALTY / 2 * weights[:-1] @ weights[:-1])

    best = minimize(loss, np.zeros(len(names) + 1)).x
    slopes = best[:-1] / spread
    return np.append(slopes, best[-1] - slopes @ centre)
