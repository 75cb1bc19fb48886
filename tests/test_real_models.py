"""lite and the embedded MLLM on real weights, and the client against a real server."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data, draw

from cgics_graph import Settings, Trace, fit, graph
from cgics_graph.cli.demo import COIN_BOX
from cgics_graph.errors import EndpointError
from cgics_graph.evaluation.episodes import read_episodes, read_truth
from cgics_graph.io.references import load_examples
from cgics_graph.masks import iou
from cgics_graph.method.records import Ask
from cgics_graph.mllm import load_proposer
from cgics_graph.models import hub
from cgics_graph.runtime.scorer import memory_of
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.lite.segmenter import LiteSegmenter
from tests.conftest import ROOT

pytestmark = pytest.mark.weights
LITE = {"segmenter": {"backend": "lite"}}
ASTRONAUT_BOX = (20, 15, 365, 512)
SCENES = Path(__file__).parent / "cases" / "scenes"
WILD = ROOT.parent / "shared" / "wild"
PERSON = [{"image": data.astronaut(), "box": ASTRONAUT_BOX}]


def test_the_demo_counts_the_coins_and_the_readme_goes_on_from_it(cgics):
    status, text = cgics("demo", "--backend", "lite")
    trace = Trace.load("cgics-demo/demo-trace.json")
    assert status == 0
    assert "found 24" in text
    assert Image.open("cgics-demo/demo.png").width > 1000
    assert trace.outcome.concept in ("coin", "coins")
    assert trace.mllm.backend == "embedded"
    assert trace.mllm_requests[0].reply.concepts
    assert all(trace.segmenter.models.values())
    names = {}
    exec((ROOT / "README.md").read_text().split("```python")[1].split("```")[0], names)
    assert len(names["out"]["instances"]) == 24


@pytest.mark.parametrize(
    ("scene", "least_iou", "count"), [("red-not-blue", 0.9, 4), ("stripes", 0.9, 7), ("grains", 0.75, 324)]
)
def test_made_up_scenes(scene, least_iou, count):
    reference = {"image": SCENES / f"{scene}-reference.jpg", "mask": SCENES / f"{scene}-reference.png"}
    out = graph.invoke({"references": [reference], "query": SCENES / f"{scene}-query.jpg"}, context=LITE)
    assert iou(out["mask"], np.array(Image.open(SCENES / f"{scene}-query.png").convert("L")) > 127) > least_iou
    assert len(out["instances"]) == pytest.approx(count, rel=0.05)


def discs(side, radius, step):
    mask = np.zeros((side, side), bool)
    for row in range(step, side - radius, step):
        for column in range(step, side - radius, step):
            mask[draw.disk((row, column), radius)] = True
    return np.where(mask[..., None], (200, 60, 40), (96, 120, 80)).astype(np.uint8), mask


def test_tiny_discs_are_drawn_without_a_rim():
    photo, mask = discs(1000, 30, 200)
    query, truth = discs(2700, 30, 410)
    given = {"references": [{"image": photo, "mask": mask}], "query": query, "concepts": ["circle"]}
    assert iou(graph.invoke(given, context=LITE)["mask"], truth) > 0.9


@pytest.mark.parametrize("mark", [{"box": (305, 15, 365, 72)}, {"box": (80, 103, 125, 145)}, {"points": [(155, 127)]}])
def test_any_one_coin_finds_them_all(mark):
    given = {"references": [{"image": data.coins(), **mark}], "query": data.coins(), "concepts": ["coin"]}
    assert len(graph.invoke(given, context=LITE)["instances"]) == 24


def test_a_right_name_beats_the_detectors_wrong_one():
    given = {"references": [{"image": data.coins(), "box": COIN_BOX}], "query": data.coins()}
    out = graph.invoke(given | {"concepts": ["clock", "butterfly", "old coin"]}, context=LITE)
    assert out["concept"] == "old coin"


def run_wild(name, concepts):
    if not WILD.is_dir():
        pytest.skip("the photos of unusual targets are not here")
    episode = next(each for each in read_episodes(sorted(WILD.glob("*.jsonl"))) if each.id == name)
    references = [{"image": image, "mask": read_truth(mask)[0]} for image, mask in episode.shots]
    given = {"references": references, "query": episode.query_image, "concepts": concepts}
    return graph.invoke(given, context=LITE), episode


def test_a_rear_window_is_no_windscreen():
    out, _ = run_wild("absent-00", ["windshield"])
    assert not out["present"]


def test_a_bumper_is_not_taken_for_its_car():
    out, episode = run_wild("carparts-17", ["car"])
    assert out["concept"] is None
    assert iou(out["mask"], read_truth(episode.query_mask)[0]) > 0.6


def test_the_embedded_model_answers_a_question():
    proposer = load_proposer(Settings(mllm={"max_tokens": 16}))
    assert "cat" in proposer.ask("Which animal is this?", [data.chelsea()]).text.lower()


def test_a_profile_gives_the_same_mask_from_empty_caches_and_knows_absence():
    profile = fit(PERSON, LITE)
    first = graph.invoke({"profile": profile, "query": data.camera()}, context=LITE)
    assert first["mask"][300, 80] and not first["mask"][50, 450]
    segmenter = load_segmenter(Settings(**LITE).segmenter)
    segmenter.cache.clear(), memory_of(segmenter).clear()
    assert (graph.invoke({"references": PERSON, "query": data.camera()}, context=LITE)["mask"] == first["mask"]).all()
    absent = graph.invoke({"profile": profile, "query": data.coffee()}, context=LITE)
    assert not absent["present"] and not absent["mask"].any()
    vetoed = {"profile": profile, "query": data.camera(), "counterexamples": [data.camera()[:, ::-1]]}
    assert not graph.invoke(vetoed, context=LITE)["present"]


def test_what_the_detector_has_no_name_for_is_found_at_any_size():
    given = {"references": [{"image": data.coins(), "box": (20, 20, 70, 80)}], "concepts": ["coin"]}
    mirrored = Image.fromarray(data.coins()[:, ::-1])
    small, large = (graph.invoke(given | {"query": q}, context=LITE) for q in (mirrored, mirrored.resize((3840, 3030))))
    assert small["present"] and small["concept"] == "coin" and large["mask"].shape == (3030, 3840)
    assert iou(large["mask"][5::10, 5::10], small["mask"]) > 0.6


@pytest.mark.parametrize("side", [2, 6, 14])
def test_a_mask_of_a_few_pixels_works(side):
    mask = np.zeros((512, 512), bool)
    mask[100 : 100 + side, 200 : 200 + side] = True
    out = graph.invoke(
        {"references": [{"image": data.astronaut(), "mask": mask}], "query": data.astronaut()}, context=LITE
    )
    assert out["present"] and out["mask"][90:112, 190:212].any()


def test_a_small_find_is_drawn_as_it_would_be_from_close_up():
    given, scene = {"references": PERSON, "concepts": ["person"]}, Image.fromarray(data.grass()).resize((2048, 2048))
    near = graph.invoke(given | {"query": data.camera()}, context=LITE)["mask"]
    scene.paste(Image.fromarray(data.camera()), (1200, 300))
    far = graph.invoke(given | {"query": scene}, context=LITE)["mask"]
    expected = np.zeros_like(far)
    expected[300:812, 1200:1712] = near
    assert iou(far, expected) > 0.9


@pytest.mark.parametrize("size_wh", [(1, 1), (3000, 2), (9, 700)])
def test_slivers_work_on_either_side(size_wh):
    sliver, mask = Image.fromarray(data.astronaut()).resize(size_wh), np.zeros(size_wh[::-1], bool)
    mask[:1, :1] = True
    given = {"references": [{"image": sliver, "mask": mask}], "query": sliver, "concepts": ["person"]}
    out = graph.invoke(given, context=LITE | {"search": {"absence": False}})
    assert out["mask"].shape == mask.shape and 0 <= out["score"] <= 1


def test_cached_models_load_without_the_network(monkeypatch):
    load_segmenter(Settings(**LITE).segmenter)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was used"))
    assert LiteSegmenter(Settings(**LITE).segmenter).info.backend == "lite"


def test_the_command_line_from_a_box_to_a_data_set(cgics):
    Path("photos").mkdir()
    for name, pixels in (
        ("ref.png", data.astronaut()),
        ("photos/a.png", data.camera()),
        ("photos/b.png", data.coffee()),
    ):
        Image.fromarray(pixels).save(name)
    Path("photos/c.jpg").write_text("broken")
    box = ",".join(map(str, ASTRONAUT_BOX))
    assert cgics("fit", "--ref", "ref.png", box, "--label", "person", "--out", "p.json", "--backend", "lite")[0] == 0
    status, text = cgics(
        "segment", "photos", "--profile", "p.json", "--out", "out", "--export", "coco", "--backend", "lite"
    )
    assert status == 1 and "Target found: 1. Failed: 1" in text
    assert json.loads(Path("out/export/coco.json").read_text())["categories"][0]["name"] == "person"


def test_the_client_against_transformers_serve():
    model = str(hub.fetch("HuggingFaceTB/SmolVLM-256M-Instruct"))
    # A copy of the model's folder that does not split images: one pass a picture in place of seventeen.
    Path("model").mkdir()
    for file in Path(model).iterdir():
        if file.name == "preprocessor_config.json":
            Path("model", file.name).write_text(
                json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False})
            )
        else:
            Path("model", file.name).symlink_to(file)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    serve = [str(Path(sys.executable).with_name("transformers")), "serve", "model", "--dtype", "float32"]
    mllm = {"base_url": f"http://127.0.0.1:{port}/v1", "model": "model", "max_tokens": 32, "retries": 0}
    (example,), settings = load_examples([{"image": data.chelsea(), "box": (0, 0, 400, 300)}]), Settings(mllm=mllm)
    with subprocess.Popen([*serve, "--host", "127.0.0.1", "--port", str(port)]) as process:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                        break
                time.sleep(0.5)
            reply = load_proposer(settings).propose(example, Ask(kind="initial"), settings.search)
            with pytest.raises(EndpointError, match="no model"):
                load_proposer(settings.merged({"mllm": {"model": "other"}})).propose(
                    example, Ask(kind="initial"), settings.search
                )
        finally:
            process.kill()
    print(reply)
    assert reply.text and reply.input_tokens > 128 and reply.output_tokens > 0
