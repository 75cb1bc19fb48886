"""Write SigLIP 2's vector for each of lite's listed names: `python -m calibration.names`."""

import numpy as np
import torch

from cgics_graph.cache import ByteCache
from cgics_graph.models import int8
from cgics_graph.segmenters.lite.concepts import NAMES, VECTORS
from cgics_graph.segmenters.lite.perception import Perception

BATCH = 16


@torch.no_grad()
def main() -> None:
    cpu = torch.device("cpu")
    see = Perception(cpu, torch.float32, int8.suits(cpu, "auto"), ByteCache(1))
    lines = [line for line in NAMES.read_text("utf-8").splitlines() if line and not line.startswith("#")]
    names = [name.strip() for line in lines for name in line.split(",")] + see.detector.classes
    vectors = [see.matcher.phrases(names[start : start + BATCH]) for start in range(0, len(names), BATCH)]
    np.savez_compressed(VECTORS, names=names, vectors=np.concatenate(vectors).astype(np.float16))


if __name__ == "__main__":
    main()
