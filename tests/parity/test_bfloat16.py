"""The default precision on a GPU, at full size, against Meta's float32 outputs."""

import numpy as np
import pytest
import torch

from cgics_graph.masks import iou
from cgics_graph.segmenters.sam3.method import ALL_HEADS
from cgics_graph.segmenters.sam3.network import Network
from cgics_graph.segmenters.sam3.stock import relative_error
from cgics_graph.testing.sam3 import random_sam3
from tests.hardware import Bfloat16Products
from tests.parity.cases import CASES, EXPECTED, kept, photo

pytestmark = pytest.mark.parity


def test_bfloat16_stays_near_metas_float32():
    network, expected = Network(random_sam3(), torch.device("cpu"), torch.bfloat16), np.load(EXPECTED)
    with Bfloat16Products():
        (image,) = network.encode([photo().pixels])
        for case in ("text", "both"):
            (text,) = network.texts([expected[f"{case}.tokens"].tolist()])
            prompt = torch.cat([text, network.geometry(image, CASES[case][1])])
            found = kept(network.ground(image, [prompt], ALL_HEADS, 0)[0])
            errors = {name: relative_error(value, expected[f"{case}.{name}"]) for name, value in found.items()}
            overlap = iou(found["semantic"] > 0, expected[f"{case}.semantic"] > 0)
            print(case, errors, overlap)
            assert 1e-4 < max(errors.values()) < 0.05
            assert overlap > 0.95
