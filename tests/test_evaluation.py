import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cgics_graph import Settings
from cgics_graph.errors import InputError, OutputError
from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.datasets import benchmark_episodes
from cgics_graph.evaluation.episodes import EvalEpisode, read_episodes, read_truth
from cgics_graph.evaluation.metrics import Score, Scored, accuracy, stability
from cgics_graph.evaluation.protocols import ABLATIONS, PROTOCOLS, Trial
from cgics_graph.evaluation.runner import evaluate
from cgics_graph.testing import ScriptedProposer, toy_input
from tests.helpers import dog_segmenter


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def row(category, intersection, union, name="e"):
    episode = EvalEpisode(
        id=name, category=category, reference_image="", reference_mask="", query_image="", query_mask="m"
    )
    return Scored("", Trial(episode, [], condition=""), Score(key="", intersection=intersection, union=union))


def test_the_three_means_and_the_cv():
    figures = accuracy([row("a", 90, 100), row("a", 1, 10), row("b", 8, 10)])
    assert figures["mean_iou"] == pytest.approx(60) and figures["miou_per_episode"] == pytest.approx(65)
    assert figures["miou_pooled"] == pytest.approx(50 * (91 / 110 + 0.8))
    assert figures["intervals"]["mean_iou"][0] < 60 < figures["intervals"]["mean_iou"][1]
    rows = [row("a", 4, 10, "q1"), row("a", 8, 10, "q1"), row("a", 10, 10, "q2"), row("a", 10, 10, "q2")]
    assert stability(rows) == pytest.approx({"std": 10, "cv": 12.5})


@pytest.fixture
def episodes():
    for i in range(4):
        pixels = toy_input(i)["query"]
        truth = (pixels[..., 0] > 127) * 255
        truth[truth.any(1).argmax()] = 128  # a row of the answer is ignored
        save(f"{i}.png", pixels), save(f"m{i}.png", truth)
    save("dark.png", pixels * 0)
    shot = {"category": "<b>", "reference_image": "0.png", "reference_mask": "m0.png"}
    records = [shot | {"id": f"<i>{i}", "query_image": f"{i}.png", "query_mask": f"m{i}.png"} for i in (1, 2, 3)]
    records.append(shot | {"id": "absent", "query_image": "dark.png", "query_mask": None})
    Path("e.jsonl").write_text("\r\n\r\n".join(map(json.dumps, records)), encoding="utf-8-sig")
    return read_episodes([Path("e.jsonl")])


def test_every_protocol_runs_and_resumes(episodes):
    def run(proposer, **search):
        return evaluate(
            episodes,
            Path("out"),
            Settings(search=search),
            protocols=list(PROTOCOLS),
            proposer=proposer,
            segmenter=dog_segmenter(),
        )

    report = run(ScriptedProposer(["cat", "dog"]))
    first = report["protocols"]["standard"][0]
    assert (first["mean_iou"], first["empty_on_absent"], first["wrongly_empty"]) == (100, 100, 0)
    assert [r["condition"] for r in report["protocols"]["ablation"]] == [*ABLATIONS, "full"]
    assert report["protocols"]["selection"][0]["present_targets"] == 9 and report["errors"] == {}
    assert run(ScriptedProposer(AssertionError("asked again"))) == report
    assert "<i>1" not in Path("out/report.html").read_text() and "&lt;i&gt;1" in Path("out/report.html").read_text()
    with pytest.raises(OutputError, match=r"search\.rounds"):
        run(None, rounds=1)


def test_a_new_recipe_is_scored_again_and_the_old_trials_are_kept(episodes):
    def trials_after(recipe):
        segmenter, proposer = dog_segmenter(), ScriptedProposer(["dog"])
        segmenter.info = segmenter.info.model_copy(update={"recipe": recipe})
        evaluate(episodes, Path("out"), Settings(), proposer=proposer, segmenter=segmenter)
        return len(Path("out/trials.jsonl").read_text().splitlines())

    assert [trials_after(recipe) / len(episodes) for recipe in (1, 2, 2, 1)] == [1, 2, 2, 2]


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in GROUPS for name in GROUPS[group]])
def test_each_corruption_changes_the_reference_repeatably(group, name):
    image, mask = toy_input()["references"][0].values()
    first, again = (GROUPS[group][name](image, mask, np.random.default_rng(1)) for _ in range(2))
    assert all(map(np.array_equal, first, again)) and first[1].any() and first[0].shape[:2] == mask.shape
    assert not (np.array_equal(first[0], image) and np.array_equal(first[1], mask))


def pascal_tree():
    names = [f"2007_{i:06}" for i in range(6)]
    for name in names:
        save(f"data/VOC2012/JPEGImages/{name}.jpg", np.zeros((4, 21, 3)))
        save(f"data/VOC2012/SegmentationClassAug/{name}.png", np.tile([255, *range(1, 21)], (4, 1)))
    Path("data/VOC2012/ImageSets/Segmentation").mkdir(parents=True)
    Path("data/VOC2012/ImageSets/Segmentation/val.txt").write_text("\n".join(names))


def coco_tree(file, folder, classes):
    images = [{"id": i, "height": 4, "width": 21, "coco_url": f"http://x.invalid/{folder}/{i}.jpg"} for i in range(6)]
    for image in images:
        save(f"data/{folder}/{image['id']}.jpg", np.zeros((4, 21, 3)))
        image |= {"file_name": f"{image['id']}.jpg"} if folder == "val2014" else {}
    square = [[0, 0, 2, 0, 2, 2, 0, 2]]
    records = [
        {"image_id": i, "category_id": c, "segmentation": square} for i in range(6) for c in range(2, classes + 2)
    ]
    categories = [{"id": c, "name": f"c{c}"} for c in range(1 if folder == "val2017" else 2, classes + 2)]
    Path("data", file).parent.mkdir(exist_ok=True)
    Path("data", file).write_text(json.dumps({"images": images, "annotations": records, "categories": categories}))


def fss_tree():
    for name in ("bat", "bus", "not_in_the_test_set"):
        for i in range(1, 11):
            save(f"data/{name}/{i}.jpg", np.zeros((4, 21, 3)))
            save(f"data/{name}/{i}.png", np.pad(np.ones((2, 2, 3)), ((0, 2), (0, 19), (0, 0))))
    Path("data/fss_test_set.txt").write_text("bat\r\nbus\r\n")


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize(
    ("name", "make", "fold", "count", "classes"),
    [
        ("pascal-5i", pascal_tree, 1, 1000, {"bus", "car", "cat", "chair", "cow"}),
        ("coco-20i", lambda: coco_tree("annotations/instances_val2014.json", "val2014", 8), 1, 1000, {"c3", "c7"}),
        ("lvis-92i", lambda: coco_tree("lvis_v1_val.json", "val2017", 23), 1, 2300, {"c3", "c13"}),
        ("fss-1000", fss_tree, 0, 20, {"bat", "bus"}),
    ],
)
def test_benchmark_loaders(name, make, fold, count, classes, shots):
    make()
    found, again = (benchmark_episodes(name, Path("data"), Path("masks"), [fold], shots) for _ in range(2))
    assert found == again and len(found) == count and {e.category for e in found} == classes
    assert all(len({e.query_image, *e.reference_image}) == shots + 1 for e in found)
    target, counts = read_truth(found[0].query_mask)
    assert target.sum() == 4 and (~counts).sum() == 4 * (name == "pascal-5i") and Path(found[0].query_image).exists()
    with pytest.raises(InputError, match="lacks"):
        benchmark_episodes(name, Path("masks"), Path("masks"))


def test_the_command_shows_the_papers_figure_beside_a_benchmark(cgics, tiny_sam3, server):
    fss_tree()
    models = [
        "--backend",
        "sam3",
        "--set",
        f"segmenter.weights={tiny_sam3}",
        "--base-url",
        server.mllm["base_url"],
        "--model",
        "m",
    ]
    status, text = cgics(
        "eval", "--benchmark", "fss-1000", "--data", "data", "--published", "--sample", 2, "--out", "out", *models
    )
    assert status == 0 and "the paper's" in text and "90.2" in text
    assert json.loads(Path("out/report.json").read_text())["search"]["absence"] is False
