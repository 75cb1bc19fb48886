"""Every fitted number of lite is in `fitted.json`, which `python -m calibration.fit` writes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import expit

FILE = Path(__file__).with_name("fitted.json")
BIAS = "bias"
# Weights for pixels are fitted for the best IoU, which makes their log odds about twice too sure of themselves.
SOFTENING = 0.5


@dataclass
class Weights:
    """For each decision, the weight of each of its cues. A cue is a number or a map."""

    table: Mapping[str, Mapping[str, float]]

    @classmethod
    def load(cls, path: Path = FILE) -> Self:
        return cls(json.loads(path.read_text("utf-8")))

    def log_odds(self, decision: str, **cues: Any) -> Any:
        weights = self.table[decision]
        return weights[BIAS] + sum(weights[name] * cue for name, cue in cues.items())

    def probability(self, decision: str, **cues: Any) -> Any:
        return expit(self.log_odds(decision, **cues))

    def chances(self, decision: str, caution: float, /, **cues: Any) -> np.ndarray:
        """Each pixel's probability, from weights that were fitted for the best IoU."""
        return expit(SOFTENING * self.log_odds(decision, **cues) - caution).astype(np.float32)
