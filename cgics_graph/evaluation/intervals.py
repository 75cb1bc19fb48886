"""Means with 95% intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

UPPER_QUANTILE = 0.975


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Stratum(NamedTuple):
    """Episodes that are averaged together, such as a class's. Their figure is sum(tops) / sum(bottoms)."""

    weight: float
    tops: np.ndarray
    bottoms: np.ndarray


def estimate(strata: Sequence[Stratum], limits: tuple[float, float] = (0, 100)) -> Estimate:
    """The weighted sum of the strata's figures, with Student's interval, cut to `limits`.

    The variance is that of a stratified ratio estimator, and the degrees of freedom are Satterthwaite's. A stratum of
    one episode shows no spread of its own, which does not make it certain: it borrows the spread of all episodes.
    """
    value = sum(stratum.weight * _ratio(stratum) for stratum in strata)
    episodes = np.concatenate([stratum.tops / stratum.bottoms for stratum in strata])
    if len(episodes) < 2:
        return Estimate(value, *limits)

    # Each part of the variance, with the degrees of freedom that it was measured with.
    parts = [(s.weight**2 * _variance_of_ratio(s), len(s.tops) - 1) for s in strata if len(s.tops) > 1]
    lone_weights = sum(s.weight**2 for s in strata if len(s.tops) == 1)
    parts.append((lone_weights * float(episodes.var(ddof=1)), len(episodes) - 1))

    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Estimate(value, value, value)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    margin = float(stdtrit(freedom, UPPER_QUANTILE)) * variance**0.5
    return Estimate(value, max(limits[0], value - margin), min(limits[1], value + margin))


def _ratio(stratum: Stratum) -> float:
    return float(stratum.tops.sum() / stratum.bottoms.sum())


def _variance_of_ratio(stratum: Stratum) -> float:
    residuals = (stratum.tops - _ratio(stratum) * stratum.bottoms) / stratum.bottoms.mean()
    return float(residuals.var(ddof=1)) / len(residuals)
