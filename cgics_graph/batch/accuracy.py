"""How good the predictions are, as far as the reviews tell."""

from dataclasses import dataclass

import numpy as np

from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.spilling import batches

_Z_95 = 1.96


@dataclass(frozen=True)
class Accuracy:
    reviewed: int
    """How many predictions a person has looked at."""
    iou: float
    """The estimated mean IoU of all predictions, from 0 to 1."""
    low: float
    high: float
    """The ends of a 95% interval."""


def accuracy(folder: ResultFolder) -> Accuracy | None:
    """None until a prediction has been reviewed.

    People review the least certain photos first, so the reviews' plain mean is too low. Each prediction is
    therefore taken to be as good as the reviewed one that is nearest to it in score.
    """
    with folder.locked():
        reviews = folder.reviewed_ious()
        if not reviews:
            return None
        scores = folder.prediction_scores()

    # Reviews of the same score share the predictions that are nearest to it.
    reviewed_scores, ious = np.array(reviews).T
    levels, level_of_review, reviews_at = np.unique(reviewed_scores, return_inverse=True, return_counts=True)
    borders = (levels[1:] + levels[:-1]) / 2
    predictions_at = np.zeros(len(levels))
    for batch in batches(scores):
        predictions_at += np.bincount(np.searchsorted(borders, batch), minlength=len(levels))
    weights = (predictions_at / reviews_at)[level_of_review] / len(scores)
    mean = float(np.clip(weights @ ious, 0, 1))

    # Wilson's interval. No values between 0 and 1 vary more than a share does, so it errs on the wide side.
    count = 1 / float(weights @ weights)
    pull = _Z_95**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    reach = float(np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)) / (1 + pull)
    return Accuracy(len(reviews), mean, max(0, centre - reach), min(1, centre + reach))
