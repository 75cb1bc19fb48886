"""The standard benchmarks, on small trees in their layouts."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cgics_graph import Settings
from cgics_graph.errors import InputError
from cgics_graph.evaluation.datasets import benchmark_episodes
from cgics_graph.evaluation.episodes import read_truth
from cgics_graph.evaluation.runner import evaluate
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter
from tests.test_evaluation import save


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


@pytest.mark.parametrize(
    ("name", "make", "fold", "count", "classes"),
    [
        ("pascal-5i", pascal_tree, 1, 1000, {"bus", "car", "cat", "chair", "cow"}),
        ("coco-20i", lambda: coco_tree("annotations/instances_val2014.json", "val2014", 8), 1, 1000, {"c3", "c7"}),
        ("lvis-92i", lambda: coco_tree("lvis_v1_val.json", "val2017", 23), 1, 2300, {"c3", "c13"}),
        ("fss-1000", fss_tree, 0, 20, {"bat", "bus"}),
    ],
)
def test_benchmark_loaders(name, make, fold, count, classes):
    shots = 5
    make()
    found, again = (benchmark_episodes(name, Path("data"), Path("masks"), [fold], shots) for _ in range(2))
    target, counts = read_truth(found[0].query_mask)
    assert found == again
    assert len(found) == count
    assert {e.category for e in found} == classes
    assert all(len({e.query_image, *e.reference_image}) == shots + 1 for e in found)
    assert target.sum() == 4
    assert (~counts).sum() == 4 * (name == "pascal-5i")
    assert found[0].standard == (name in ("lvis-92i", "fss-1000"))
    with pytest.raises(InputError, match="lacks"):
        benchmark_episodes(name, Path("masks"), Path("masks"))


def put(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def drawn(name, fold=1):
    return benchmark_episodes(name, Path("data"), Path("masks"), [fold])


PASCAL_LIST = b"2007_000001__06\r\n2007_000002__06\r\n"


@pytest.mark.parametrize("place", ["splits/pascal/val", "data/splits/pascal/val", "VOC2012/splits/val"])
def test_pascal_takes_only_the_pairs_of_the_standard_list(place):
    pascal_tree()
    put(f"data/{place}/fold1.txt", PASCAL_LIST)
    found = drawn("pascal-5i")
    assert {(e.category, Path(e.query_image).stem) for e in found} == {("bus", "2007_000001"), ("bus", "2007_000002")}
    assert all(e.standard for e in found)
    put(f"data/{place}/fold1.txt", b"2007_000001__01")
    with pytest.raises(InputError, match="a class of this fold"):
        drawn("pascal-5i")


@pytest.mark.parametrize("annotations", [True, False])
def test_coco_takes_the_standard_lists_and_one_label_a_pixel(annotations):
    coco_tree("annotations/instances_val2014.json", "val2014", 8)
    drawn("coco-20i")  # the masks that were drawn from polygons must not be taken for the standard ones
    for i in range(6):
        save(f"data/annotations/val2014/{i}.png", np.tile([2, 2, 2, 5, *[0] * 17], (4, 1)))
    put("data/splits/val/fold1.pkl", pickle.dumps({0: [], 1: ["val2014/1.jpg", "val2014/4.jpg"]}))
    if not annotations:
        Path("data/annotations/instances_val2014.json").unlink()
    found = drawn("coco-20i")
    assert {Path(e.query_image).name for e in found} == {"1.jpg", "4.jpg"}
    assert {e.category for e in found} == {"c3" if annotations else "class 2"}
    assert read_truth(found[0].query_mask)[0].sum() == 12
    assert found[0].standard


def test_a_list_cannot_run_code():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    save("data/val2014/0.jpg", np.zeros((4, 4, 3)))
    save("data/annotations/val2014/0.png", np.zeros((4, 4)))
    put("data/splits/val/fold1.pkl", pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not a plain list"):
        drawn("coco-20i")
    assert not Path("ran").exists()


def run_on(backend, episodes, **options):
    segmenter = ScriptedSegmenter({"dog": (1, 1)})
    segmenter.info = segmenter.info.model_copy(update={"backend": backend})
    return evaluate(
        episodes, Path("out"), Settings(), proposer=ScriptedProposer(["dog"]), segmenter=segmenter, **options
    )


def test_fss_runs_to_the_end_with_a_mask_of_another_size_and_a_turned_photo():
    mask = np.pad(np.full((8, 8), 255), ((0, 8), (0, 24)))
    for i in range(1, 4):
        save(f"data/FSS-1000/data/bat/{i}.jpg", mask)
        save(f"data/FSS-1000/data/bat/{i}.png", mask)
    save("data/FSS-1000/data/bat/2.png", mask.repeat(3, 0).repeat(2, 1))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(mask.astype(np.uint8)).save("data/FSS-1000/data/bat/3.jpg", exif=exif)
    put("data/FSS-1000/splits/test.txt", b"bat\n")
    report = run_on("lite", drawn("fss-1000", 0))
    assert report["errors"] == {}
    assert report["protocols"]["standard"][0]["mean_iou"] == 100


@pytest.mark.parametrize(
    ("backend", "lists", "note"),
    [("sam3", True, "only 2 of"), ("lite", True, "lite, not SAM3"), ("sam3", False, "without HSNet's lists")],
)
def test_the_papers_figure_is_shown_only_where_it_is_comparable(backend, lists, note):
    pascal_tree()
    if lists:
        put("data/splits/pascal/val/fold1.txt", PASCAL_LIST)
    report = run_on(backend, drawn("pascal-5i"), sample=2, protocols=["standard", "corruption"])
    comparable = backend == "sam3" and lists
    assert bool(report["protocols"]["standard"][0]["published"]) == comparable
    assert ("89.3" in Path("out/report.html").read_text()) == comparable
    assert report["corruption_loss"]["published_percent"] is None  # the paper corrupted COCO-20i
    assert note in " ".join(report["notes"])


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
    search = json.loads(Path("out/report.json").read_text())["search"]
    assert status == 0
    assert "the paper's: mIoU 90.2" in text
    assert search["absence"] is False
    assert search["tiles"] is False
