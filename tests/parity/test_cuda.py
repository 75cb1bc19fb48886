"""Full-size SAM3 on a real GPU, with seeded random weights: `pytest -m cuda`."""

import copy
import gc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transforms

from cgics_graph.errors import SetupError
from cgics_graph.io.images import Photo
from cgics_graph.masks import iou
from cgics_graph.models import registry
from cgics_graph.segmenters.sam3 import network
from cgics_graph.segmenters.sam3.gpu import Launcher
from cgics_graph.segmenters.sam3.method import ALL_HEADS, SIDE
from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter
from cgics_graph.segmenters.sam3.stock import agreement, relative_error
from cgics_graph.settings import SegmenterSettings
from cgics_graph.testing.sam3 import random_sam3
from tests.parity.cases import BOXES, CASES, EXPECTED, kept, photo

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.05}
expected = np.load(EXPECTED)
TOKENS = {phrase: expected[f"{case}.tokens"].tolist() for case, (phrase, _) in CASES.items()}
PHRASES = list(TOKENS)


def tokenizer(phrase, **_):
    """Meta's tokens for the stored phrases. Any other reads as the first of them."""
    return {"input_ids": TOKENS.get(phrase, TOKENS[PHRASES[0]])}


@pytest.fixture(scope="module")
def weights():
    return random_sam3().cuda()


@pytest.fixture
def make(weights, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Meta's outputs were computed without it

    def segmenter(dtype="bfloat16", record=False, **settings):
        made = Sam3Segmenter(
            copy.deepcopy(weights), tokenizer, SegmenterSettings(device="cuda", dtype=dtype, **settings)
        )
        if record:  # as segmenter.compile does, without the wait for the compiler
            made.network.launch = Launcher(made.network.device, record=True)
        return made

    yield segmenter
    registry.reset()
    torch.cuda.set_per_process_memory_fraction(1.0)
    gc.collect()
    torch.cuda.empty_cache()


def resized_photo():
    """A GPU rounds some pixels the other way when it resizes, in Meta's code as in ours, so the CPU does it."""
    image = torch.tensor(photo().pixels).permute(2, 0, 1)
    return Photo.of(transforms.resize(image, [SIDE, SIDE]).permute(1, 2, 0).contiguous().numpy())


def photos(count):
    return [Photo.of(np.roll(photo().pixels, 40 * shift, 1)) for shift in range(count)]


def assert_alike(actual, wanted, tolerance):
    errors = agreement(actual, wanted)
    assert errors.pop("mask_iou") > 0.95
    assert max(errors.values()) <= tolerance


def leave_free(megabytes):
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + megabytes * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_agrees_with_meta_alone_and_in_a_batch(make, dtype):
    sam3, given = make(dtype), resized_photo()
    answers = [(case, sam3.ground(given, [phrase], boxes, threshold=0)[0]) for case, (phrase, boxes) in CASES.items()]
    batch = ["text", "other_text"]
    answers += zip(batch, sam3.ground(given, [CASES[case][0] for case in batch], threshold=0), strict=True)
    for case, answer in answers:
        found = kept(answer)
        errors = {name: relative_error(value, expected[f"{case}.{name}"]) for name, value in found.items()}
        overlap = iou(found["semantic"] > 0, expected[f"{case}.semantic"] > 0)
        print(dtype, case, {name: f"{error:.1e}" for name, error in errors.items()}, f"IoU {overlap:.4f}")
        assert max(errors.values()) < TOLERANCES[dtype]
        assert overlap > 0.95


def test_recordings_replayed_in_any_order_give_the_unrecorded_answers(make):
    recorded, plain = make(record=True), make()
    random, given = np.random.default_rng(0), photos(3)
    for _ in range(20):
        phrases = random.choice(PHRASES, random.integers(1, 5)).tolist()
        prompt = given[random.integers(3)], phrases, BOXES[: random.integers(3)]
        for answers in zip(recorded.ground(*prompt), plain.ground(*prompt), strict=True):
            assert_alike(*answers, 1e-5)
    assert recorded.network.launch.records


def test_the_compiled_encoder_agrees(make):
    compiled, plain = make(compile=True), make()
    for each in photos(2):
        assert_alike(compiled.ground(each, PHRASES[:1])[0], plain.ground(each, PHRASES[:1])[0], TOLERANCES["bfloat16"])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_photos_encoded_together_give_their_own_answers(make, dtype):
    together, alone, given = make(dtype), make(dtype), photos(4)
    together.encode_many(given)
    together.network.encode = None
    for each in given:
        assert_alike(together.ground(each, PHRASES[:1])[0], alone.ground(each, PHRASES[:1])[0], TOLERANCES[dtype])


@pytest.mark.parametrize("recorded", [True, False])
def test_passes_wait_for_the_gpu_only_to_read_their_results(make, recorded, monkeypatch):
    sam3, (first, second) = make(record=recorded), photos(2)
    sam3.ground(first, PHRASES[:1], BOXES)  # making a recording does wait

    def allowed(tensor, download=network.download):
        torch.cuda.set_sync_debug_mode("default")
        values = download(tensor)
        torch.cuda.set_sync_debug_mode("error")
        return values

    monkeypatch.setattr(network, "download", allowed)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (answer,) = sam3.ground(second, ["visual"], BOXES, ALL_HEADS, 0)
        with pytest.raises(RuntimeError, match="synchronizing"):
            torch.ones(1, device="cuda").item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(answer.instances) == 200


@pytest.mark.parametrize("recorded", [False, True])
def test_little_memory_shrinks_the_batches_and_none_is_an_error(make, recorded):
    roomy, cramped, given = make(), make(record=recorded), photos(4)
    phrases = (PHRASES * 3)[:8]
    wanted = roomy.ground(given[0], phrases)
    leave_free(600)
    cramped.encode_many(given)
    for answers in zip(cramped.ground(given[0], phrases), wanted, strict=True):
        assert_alike(*answers, TOLERANCES["bfloat16"])
    assert cramped.batch_size < roomy.batch_size

    torch.cuda.set_per_process_memory_fraction(0.0)
    torch.cuda.empty_cache()
    with pytest.raises(SetupError, match="does not fit"):
        cramped.ground(photos(5)[4], phrases, threshold=0)
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert_alike(cramped.ground(given[0], phrases[:1])[0], wanted[0], TOLERANCES["bfloat16"])


def test_a_folder_job_encodes_photos_together_and_gives_the_same_masks(make, cgics, server, tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    for number, each in enumerate(photos(9)):
        Image.fromarray(each.pixels).save(f"photos/{number}.png")
    sam3, sizes = make(), []
    monkeypatch.setattr(Sam3Segmenter, "load", lambda settings: sam3)
    real = network.Network.encode
    monkeypatch.setattr(network.Network, "encode", lambda self, batch: sizes.append(len(batch)) or real(self, batch))

    options = ["--ref", "photos/0.png", "50,20,400,280", "--backend", "sam3"]
    options += ["--base-url", server.mllm["base_url"], "--model", "m", "--set", "search.absence=false"]
    for out, cache_mb in (("together", 2048), ("alone", 256)):  # a small cache has no room for a batch
        sam3.cache.clear()
        sizes.clear()
        status, text = cgics("segment", "photos", *options, "--out", out, "--set", f"segmenter.cache_mb={cache_mb}")
        assert status == 0, text
        assert (max(sizes) > 1) is (out == "together")
    for number in range(9):
        masks = [np.array(Image.open(f"{out}/masks/{number}.png.png")) > 0 for out in ("together", "alone")]
        assert iou(*masks) > 0.95
