"""Full-size SAM3 on seeded random weights, against what Meta's code gave for the same weights."""

import numpy as np
import pytest

from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter
from cgics_graph.segmenters.sam3.stock import relative_error
from cgics_graph.settings import SegmenterSettings
from cgics_graph.testing.sam3 import random_sam3
from tests.parity.cases import BOXES, CASES, EXPECTED, kept, photo

pytestmark = pytest.mark.parity
TOLERANCE = 1e-4
expected = np.load(EXPECTED)


@pytest.fixture(scope="module")
def sam3():
    tokens = {phrase: expected[f"{case}.tokens"].tolist() for case, (phrase, _) in CASES.items()}
    settings = SegmenterSettings(device="cpu", dtype="float32")
    return Sam3Segmenter(random_sam3(), lambda phrase, **_: {"input_ids": tokens[phrase]}, settings)


def errors(answer, case):
    found = {name: relative_error(value, expected[f"{case}.{name}"]) for name, value in kept(answer).items()}
    print(case, found)
    return found


@pytest.mark.parametrize("case", ["text", "boxes", "both"])
def test_agrees_with_meta(sam3, case):
    phrase, boxes = CASES[case]
    (answer,) = sam3.ground(photo(), [phrase], boxes, threshold=0)
    assert max(errors(answer, case).values()) < TOLERANCE


def test_a_batch_of_unequal_phrases_agrees(sam3, monkeypatch):
    monkeypatch.setattr(sam3, "batch_size", 8)
    cases = ["text", "other_text"]
    answers = sam3.ground(photo(), [CASES[case][0] for case in cases], threshold=0)
    for answer, case in zip(answers, cases, strict=True):
        assert max(errors(answer, case).values()) < TOLERANCE


def test_comparison_notices_a_dropped_geometry_token(sam3, monkeypatch):
    encoding = sam3._encoding(photo())
    monkeypatch.setattr(sam3, "_encoding", lambda _: encoding._replace(no_boxes=encoding.no_boxes[:, :0]))
    (answer,) = sam3.ground(photo(), [CASES["text"][0]], threshold=0)
    assert errors(answer, "text")["semantic"] > 10 * TOLERANCE


def test_comparison_notices_a_shifted_box(sam3):
    shifted = [BOXES[0], tuple(np.add(BOXES[1], 0.02).tolist())]
    (answer,) = sam3.ground(photo(), [CASES["both"][0]], shifted, threshold=0)
    assert max(errors(answer, "both").values()) > 5 * TOLERANCE
