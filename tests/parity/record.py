"""Rewrite expected.npz from Meta's code, which must be installed: `python -m tests.parity.record`."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from cgics_graph.segmenters import load_segmenter
from cgics_graph.settings import SegmenterSettings
from cgics_graph.testing.sam3 import meta_checkpoint, random_sam3
from tests.parity.cases import CASES, EXPECTED, kept, photo


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sam3.pt")
        torch.save(meta_checkpoint(random_sam3()), path)
        meta = load_segmenter(SegmenterSettings(backend="sam3-meta", weights=path, device="cpu", dtype="float32"))
    expected = {}
    for case, (phrase, boxes) in CASES.items():
        (answer,) = meta.ground(photo(), [phrase], boxes, threshold=0)
        expected |= {f"{case}.{name}": value for name, value in kept(answer).items()}
        # The vocabulary cannot be shipped, so Meta's tokens are stored too.
        tokens = meta._model.backbone.language_backbone.tokenizer([phrase], context_length=32)[0]
        expected[f"{case}.tokens"] = tokens[tokens > 0].numpy()
    np.savez_compressed(EXPECTED, **expected)
    return meta


if __name__ == "__main__":
    main()
