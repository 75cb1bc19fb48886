"""SAM3's real architecture, shrunken, with random weights. Nothing here says anything about accuracy."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from cgics_graph import Settings, build_graph
from cgics_graph.errors import SetupError
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_examples
from cgics_graph.masks import Region, iou
from cgics_graph.method.records import Candidate, Exemplar
from cgics_graph.models import attention
from cgics_graph.segmenters import Prompt, Target, load_segmenter
from cgics_graph.segmenters.sam3 import gpu, layers, stock
from cgics_graph.segmenters.sam3 import network as network_module
from cgics_graph.segmenters.sam3 import segmenter as module
from cgics_graph.segmenters.sam3.method import ALL_HEADS, Grounding, Sam3Method, stitched
from cgics_graph.segmenters.sam3.network import Network, match_meta
from cgics_graph.settings import SearchSettings, SegmenterSettings
from cgics_graph.testing import ScriptedProposer, toy_input
from cgics_graph.testing.sam3 import byte_tokenizer, random_sam3, tiny_config
from tests.hardware import OneDevice, emulate_cuda_graphs
from tests.helpers import BOX

PHOTO = load_photo(toy_input()["query"])


def tiny(dtype="float32"):
    return module.Sam3Segmenter(
        random_sam3(tiny_config()), byte_tokenizer(), SegmenterSettings(device="cpu", dtype=dtype)
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize("boxes", [[], [BOX, (0.4, 0.2, 0.9, 0.7)]])
def test_a_batch_agrees_with_the_stock_forward_pass(dtype, tolerance, boxes):
    ours, model, phrases = tiny(dtype), match_meta(random_sam3(tiny_config())), ["cat", "word " * 40]
    ours.batch_size = 8
    for phrase, actual in zip(phrases, ours.ground(PHOTO, phrases, boxes), strict=True):
        expected = stock.stock_ground(model, stock.stock_encode(model, PHOTO.pixels), ours.token_ids(phrase), boxes)
        errors = stock.agreement(actual, expected)
        assert errors.pop("mask_iou") > 0.95
        assert max(errors.values()) < tolerance
        assert actual.boxes.dtype == actual.scores.dtype == np.float32


def test_blocked_attention_serves_the_image_encoder_and_the_fusion(monkeypatch):
    shapes = set()
    real = attention._in_blocks
    monkeypatch.setattr(attention, "MIN_TOKENS", 16)
    monkeypatch.setattr(attention, "_in_blocks", lambda query, *rest: shapes.add(query.shape) or real(query, *rest))
    blocked = tiny("bfloat16")
    blocked.batch_size = 2
    errors = stock.agreement(blocked.ground(PHOTO, ["cat", "dog"])[0], tiny().ground(PHOTO, ["cat"])[0])
    windows, whole_image, two_prompts = (3, 2, 16, 16), (1, 2, 64, 16), (2, 2, 64, 16)
    assert shapes >= {windows, whole_image, two_prompts}
    assert errors.pop("mask_iou") > 0.95
    assert max(errors.values()) < 0.05


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_the_compiled_encoder_agrees():
    settings = SegmenterSettings(device="cpu", dtype="float32", compile=True)
    compiled = module.Sam3Segmenter(random_sam3(tiny_config()), byte_tokenizer(), settings)
    errors = stock.agreement(*(ours.ground(PHOTO, ["cat"], [BOX])[0] for ours in (compiled, tiny())))
    assert errors.pop("mask_iou") > 0.99
    assert max(errors.values()) < 1e-4


@pytest.mark.parametrize(("heads", "reads"), [(["semantic"], 2), (["presence"], 1), (ALL_HEADS, 5)])
def test_passes_stay_on_the_device_and_read_only_their_results(heads, reads, monkeypatch):
    """The `meta` device holds no values, so any other read raises."""
    read = []
    monkeypatch.setattr(network_module, "autocast", lambda *_: nullcontext())
    monkeypatch.setattr(network_module, "download", lambda tensor: read.append(tensor) or np.ones(tensor.shape))
    network = Network(random_sam3(tiny_config()), torch.device("meta"), torch.float32)
    network.fixed_shapes = True
    with OneDevice():
        image, _ = network.encode([PHOTO.pixels] * 2)
        geometry = network.geometry(image, [BOX])
        prompts = [torch.cat([text, geometry]) for text in network.texts([[1, 2], [1, 2, 3]])]
        network.ground(image, prompts, heads, 0.5)
    assert [tensor.is_meta for tensor in read] == [True] * reads


def test_a_gpus_batches_and_padding_change_no_answer():
    plain, padded = tiny(), tiny()
    padded.network.fixed_shapes = True
    padded.batch_size = 16
    padded.photo_batch = 2
    photos = [load_photo(toy_input(seed)["query"]) for seed in range(3)]
    phrases = ["a" * length for length in range(0, 40, 4)]
    padded.encode_many([*photos, photos[0]])
    padded.network.encode = None
    for photo in photos:
        for answers in zip(padded.ground(photo, phrases, [BOX]), plain.ground(photo, phrases, [BOX]), strict=True):
            errors = stock.agreement(*answers)
            assert errors.pop("mask_iou") > 0.99
            assert max(errors.values()) < 1e-4


@pytest.mark.parametrize("most", [64, 3])
def test_recordings_replayed_in_any_order_give_the_unrecorded_answers(most, monkeypatch):
    emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(gpu, "MAX_RECORDINGS", most)
    recorded, plain = tiny(), tiny()
    recorded.network.launch = gpu.Launcher(torch.device("cuda"), record=True)
    for ours in (recorded, plain):
        ours.network.fixed_shapes = True
        ours.batch_size = 2
    random = np.random.default_rng(0)
    photos = [load_photo(toy_input(seed)["query"]) for seed in range(3)]
    for _ in range(12):
        phrases = ["ab" * length for length in random.integers(1, 12, random.integers(1, 4))]
        prompt = photos[random.integers(3)], phrases, [BOX] * random.integers(2)
        for actual, expected in zip(recorded.ground(*prompt), plain.ground(*prompt), strict=True):
            assert np.array_equal(actual.semantic, expected.semantic)
            assert np.array_equal(actual.scores, expected.scores)
    assert 3 <= len(recorded.network.launch._recordings) <= most


def test_the_gpus_group_norm_is_pytorchs():
    norm = random_sam3(tiny_config()).mask_decoder.pixel_decoder.norms[0]
    features = torch.randn(2, 32, 5, 7, generator=torch.Generator().manual_seed(0)) * 3 + 2
    torch.testing.assert_close(layers._group_norm(norm, features), norm(features))


def test_an_encodings_size_is_known_beforehand():
    network = tiny("bfloat16").network
    (encoding,) = network.encode([PHOTO.pixels])
    assert network.encoding_bytes == pytest.approx(sum(part.nbytes for part in encoding), rel=0.01)


def test_a_batch_of_photos_that_does_not_fit_is_halved(monkeypatch):
    ours = tiny()
    photos = [load_photo(toy_input(seed)["query"]) for seed in range(4)]
    real = ours.network.encode

    def cramped(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return real(batch)

    ours.photo_batch = 4
    monkeypatch.setattr(ours.network, "encode", cramped)
    ours.encode_many(photos)
    assert ours.photo_batch == 2
    assert all(ours.cache.get(photo.key) for photo in photos)


def test_through_the_whole_graph_each_image_is_encoded_once(tiny_sam3, monkeypatch):
    settings = Settings(segmenter={"backend": "sam3", "weights": tiny_sam3}, search={"absence": False})
    network, encoded = load_segmenter(settings.segmenter).network, []
    monkeypatch.setattr(network, "encode", lambda pixels, real=network.encode: encoded.append(1) or real(pixels))
    graph, given = build_graph(settings, proposer=ScriptedProposer(["cat", "dog"])), toy_input(3)
    out = graph.invoke(given)
    assert out["mask"].shape == (96, 128)
    assert out["trace"].segmenter.backend == "sam3"
    assert len(encoded) == 3
    graph.invoke(given | {"query": toy_input(4)["query"]})
    assert len(encoded) == 5


def test_sixteen_threads_get_the_answers_that_they_would_get_alone():
    alone, shared = (
        build_graph({"search": {"absence": False}}, proposer=ScriptedProposer(["cat", "dog"]), segmenter=tiny())
        for _ in range(2)
    )
    inputs = [toy_input(seed) for seed in range(16)]
    with ThreadPoolExecutor(16) as pool:
        together = [out["trace"].outcome for out in pool.map(shared.invoke, inputs)]
    assert together == [alone.invoke(given)["trace"].outcome for given in inputs]
    assert len({outcome.presence for outcome in together}) > 1


def test_each_score_runs_only_its_own_heads(monkeypatch):
    for method, needless in (("semantic", "_decode"), ("presence", "_pixels")):
        ours = tiny()
        monkeypatch.setattr(ours.network, needless, None)
        assert len(getattr(ours, method)(PHOTO, ["cat"])) == 1


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    ours, phrases, room = tiny(), list("abcde"), 2
    expected, real = ours.presence(PHOTO, phrases), ours.network.ground

    def cramped(image, prompts, *rest):
        if len(prompts) > room:
            raise torch.OutOfMemoryError
        return real(image, prompts, *rest)

    ours.batch_size = 8
    monkeypatch.setattr(ours.network, "ground", cramped)
    assert ours.presence(PHOTO, phrases) == pytest.approx(expected, abs=1e-5)
    assert ours.batch_size == 2
    room = 0
    with pytest.raises(SetupError, match="does not fit"):
        ours.presence(PHOTO, phrases)


class Sees(Sam3Method):
    """Finds one instance in each quarter of any canvas."""

    def ground(self, photo, phrases, boxes=(), heads=(), threshold=0.5):
        masks = np.zeros((2, 8, 8), bool)
        masks[0, 5:7, 1:3] = masks[1, 0:2, 2:6] = True
        return [Grounding(masks[1], 0, np.array([0.9]), instances=[(0.9, masks[0]), (0.7, masks[1])])]


@pytest.mark.parametrize(("canvas", "box"), [("horizontal", (0, 0, 0.5, 0.25)), ("vertical", (0.25, 0, 0.75, 0.625))])
def test_the_stitch_keeps_only_what_lies_on_the_query(canvas, box):
    (example,), settings = load_examples(toy_input()["references"]), SearchSettings(canvas=canvas)
    picture, ((x0, y0, x1, y1),) = stitched(example, PHOTO, settings)
    assert picture.pixels[round(y0 * 1008) : round(y1 * 1008), round(x0 * 1008) : round(x1 * 1008)].mean() > 140
    (exemplar,) = Sees().exemplars(PHOTO, Target([example]), settings)
    assert exemplar.box == pytest.approx(box, abs=0.01)
    assert exemplar.score == 0.7
    assert Sees().exemplars(PHOTO, Target([example], [example.photo]), settings) == []


@pytest.mark.parametrize(("qm", "present"), [(0.9, True), (0.02, False)])
def test_a_faithful_concept_outweighs_a_look_alike(qm, present):
    prompt = Prompt(Candidate(phrase="bus", rf=0.9, qm=qm), [Exemplar(box=BOX, score=0.8)], Target([]))
    assert (Sees().segment(PHOTO, prompt, SearchSettings()).presence >= 0.5) is present


def test_one_querys_canvas_leaves_nothing_on_the_next(monkeypatch):
    (example,) = load_examples(toy_input()["references"])
    queries = [load_photo(toy_input(seed)["query"]) for seed in (1, 2)]
    sees, canvases = Sees(), []
    monkeypatch.setattr(sees, "ground", lambda canvas, *_: canvases.append(canvas) or [Grounding()])
    for query in queries:
        sees.exemplars(query, Target([example]), SearchSettings())
    for canvas, query in zip(canvases, queries, strict=True):
        assert np.array_equal(canvas.pixels, stitched(example, query, SearchSettings())[0].pixels)
    assert not np.array_equal(canvases[0].pixels, canvases[1].pixels)


@pytest.mark.weights
def test_a_click_outlines_the_object_under_it():
    pixels = np.full((240, 360, 3), 220, np.uint8)
    rows, columns = np.ogrid[:240, :360]
    left, right = ((rows - 90) ** 2 + (columns - middle) ** 2 < 45**2 for middle in (80, 270))
    pixels[left | right] = (200, 40, 40)
    logits = tiny().outline_at(load_photo(pixels), (270 / 360, 90 / 240))
    assert iou(Region.of(logits, (240, 360)).mask, right) > 0.9
