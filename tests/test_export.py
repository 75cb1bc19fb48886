"""Every export, read back with an outside reader."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import supervision as sv
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from cgics_graph.batch import reviewing
from cgics_graph.batch.export import FORMATS, Selection, export
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.io.outlines import border, outline, run_lengths
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Region, iou
from tests.folders import CORNER, EXPORT, OUT, box, exported, job
from tests.helpers import toy_photos

SHAPE = np.zeros((90, 120), bool)  # one object of two pieces, with two holes
SHAPE[10:70, 10:70] = SHAPE[60:85, 90:115] = True
SHAPE[20:35, 20:35] = SHAPE[45:60, 40:60] = False


@pytest.fixture
def ring():
    Path("photos").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6  # shown after a quarter turn clockwise
    Image.fromarray(np.rot90(SHAPE).astype(np.uint8) * 255).save("photos/ring.png", exif=exif)
    Image.new("RGB", (40, 30)).save("photos/=empty.webp")
    job(formats=list(FORMATS))


@pytest.mark.parametrize("name", ["coco.json", "coco-polygons.json"])
def test_coco(ring, name):
    coco = COCO(EXPORT / name)
    (record,) = coco.anns.values()
    assert np.array_equal(coco.annToMask(record), SHAPE)
    assert record["bbox"] == [10, 10, 105, 75]
    photo = Image.open(EXPORT / "images" / coco.imgs[record["image_id"]]["file_name"])
    assert np.array_equal(np.asarray(photo)[..., 0], SHAPE * 255)
    assert not photo.getexif()


@pytest.mark.parametrize(("name", "least_iou"), [("coco.json", 1), ("coco-polygons.json", 0.93), ("labels", 0.99)])
def test_supervision_finds_one_object(ring, name, least_iou):
    paths = [str(EXPORT / "images"), str(EXPORT / name)]
    if name == "labels":
        dataset = sv.DetectionDataset.from_yolo(*paths, str(EXPORT / "data.yaml"), force_masks=True)
    else:
        dataset = sv.DetectionDataset.from_coco(*paths, force_masks=True)
    found = {Path(path).stem: detections for path, _, detections in dataset}
    assert dataset.classes == ["target"]
    assert len(found["=empty"]) == 0
    assert len(found["ring"]) == 1
    assert iou(found["ring"].mask[0], SHAPE) >= least_iou


def test_labelme(ring):
    data = json.loads((EXPORT / "labelme/ring.json").read_text())
    (shape,) = data["shapes"]
    canvas = Image.new("1", SHAPE.shape[::-1])
    ImageDraw.Draw(canvas).polygon([tuple(point) for point in shape["points"]], outline=1, fill=1)  # as LabelMe does
    assert iou(np.asarray(canvas), SHAPE) > 0.99
    assert (EXPORT / "labelme" / data["imagePath"]).exists()


def test_counts_and_areas(ring):
    rows = csv.DictReader((EXPORT / "counts.csv").read_text("utf-8-sig").splitlines())
    table = [(row["photo"], row["count"], row["area"]) for row in rows]
    assert table == [("'=empty.webp", "0", "0"), ("ring.png", "1", str(SHAPE.sum()))]


def test_exporting_loads_no_model_and_no_graph(ring):
    program = (
        "import sys; sys.modules.update(torch=None, langgraph=None, openai=None); "
        "from cgics_graph.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "export", "out", "--format", "coco", "--val", "0.5"]
    assert "Exported 1 object in 2 of 2 photos" in subprocess.check_output(command, text=True)


def test_filters(cgics):
    toy_photos(*(f"photos/{name}.png" for name in ("accepted", "corrected", "doubtful", "rejected", "sure")))
    job()
    folder = ResultFolder(OUT)
    with folder.editing() as edit:
        for name in ("accepted.png", "doubtful.png"):
            edit.save(folder.get(name).changed(score=0.3))
    reviewing.correct(folder, "corrected.png", [box(*CORNER)])
    cgics("review", OUT, "--accept", "accepted.png", "--reject", "rejected.png")
    for options, names in {
        "": "accepted corrected doubtful sure",
        "--only corrected": "corrected",
        "--only predicted --min-score 0.5": "sure",
        "--min-score 0.5": "accepted corrected sure",
        "--only accepted": "accepted corrected",
    }.items():
        assert cgics("export", OUT, "--format", "coco,yolo", *options.split())[0] == 0
        for found in (map(Path, exported()), EXPORT.glob("images/*"), EXPORT.glob("labels/*")):
            assert sorted(path.stem for path in found) == names.split()
    job()
    assert len(exported()) == 2


def test_the_split_stays_put():
    def sides():
        return {path.name: path.parent.name for path in EXPORT.glob("images/*/*")}

    names = [f"photos/{number}.png" for number in range(20)]
    toy_photos(*names)
    Path("later").mkdir()
    for name in names[10:]:
        shutil.move(name, "later")
    job()
    folder = ResultFolder(OUT)
    export(folder, ["coco", "yolo", "labelme"], Selection(val=0.2))
    before = sides()
    assert list(before.values()).count("val") == 2
    shutil.copy("photos/0.png", "later/twin.png")
    job("photos,later")
    after = sides()
    assert before.items() <= after.items()
    assert after["twin.png"] == after["0.png"]
    assert len(exported("coco-val.json")) - (after["twin.png"] == "val") == 4
    places = [str(EXPORT / name) for name in ("images/val", "labels/val", "data.yaml")]
    assert len(sv.DetectionDataset.from_yolo(*places)) == len(exported("coco-val.json"))
    labelme = next(EXPORT.glob("labelme/val/*"))
    assert (labelme.parent / json.loads(labelme.read_text())["imagePath"]).exists()
    shutil.rmtree(EXPORT)
    export(folder, ["coco"], Selection(val=0.2))
    assert sides() == after
    export(folder, ["coco"], Selection(val=0.2, seed=1))
    assert sides() != after


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14)).filter(np.any))
def test_any_mask_survives_as_run_lengths_and_as_polygons(mask):
    def painted(region):
        return cv2.fillPoly(np.zeros(mask.shape, np.uint8), [outline(region).astype(np.int32)], 1) > 0

    region = Region.of(mask)
    exact = coco_mask.encode(np.asfortranarray(mask))["counts"]
    assert run_lengths(region)["counts"].encode() == exact
    assert coco_mask.frPyObjects([border(region).ravel().tolist()], *mask.shape)[0]["counts"] == exact
    assert np.array_equal(np.any([painted(piece) for piece in pieces(region)], 0), mask)
    assert painted(region)[mask].all()
