"""Every export, read back with an outside reader."""

import json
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

from cgics_graph.io.outlines import polygons, run_lengths
from cgics_graph.masks import Region, iou
from tests.folders import job
from tests.test_images import turned

SHAPE = np.zeros((90, 120), bool)
SHAPE[10:70, 10:70] = SHAPE[60:85, 90:115] = True
SHAPE[20:35, 20:35] = SHAPE[45:60, 40:60] = False
EXPORT = Path("out/export")


@pytest.fixture(autouse=True)
def exported(clean_surroundings, request):
    if request.node.name.startswith("test_any"):
        return
    Path("photos").mkdir()
    raw, exif = turned(SHAPE.astype(np.uint8) * 255, 6)
    Image.fromarray(raw).save("photos/ring.png", exif=exif)
    Image.new("RGB", (40, 30)).save("photos/empty.webp")
    job(formats=["coco", "yolo", "labelme"])


def test_coco():
    coco = COCO(EXPORT / "coco.json")
    (record,) = coco.anns.values()
    assert (coco.annToMask(record) == SHAPE).all() and record["bbox"] == [10, 10, 105, 75] and len(coco.imgs) == 2
    photo = Image.open(EXPORT / "images" / coco.imgs[record["image_id"]]["file_name"])
    assert (np.asarray(photo)[..., 0] == SHAPE * 255).all() and not photo.getexif()


def test_yolo():
    dataset = sv.DetectionDataset.from_yolo(
        str(EXPORT / "images"), str(EXPORT / "labels"), str(EXPORT / "data.yaml"), force_masks=True
    )
    found = {Path(path).stem: detections for path, _, detections in dataset}
    assert dataset.classes == ["target"] and len(found["empty"]) == 0
    assert iou(found["ring"].mask[0], SHAPE) > 0.99


def test_labelme():
    data, canvas = json.loads((EXPORT / "labelme/ring.json").read_text()), Image.new("1", SHAPE.shape[::-1])
    for shape in data["shapes"]:  # as LabelMe draws them
        ImageDraw.Draw(canvas).polygon([tuple(point) for point in shape["points"]], outline=1, fill=1)
    assert iou(np.asarray(canvas), SHAPE) > 0.99 and (EXPORT / "labelme" / data["imagePath"]).exists()
    assert [shape["group_id"] for shape in data["shapes"]] == [0]


def test_a_corrected_export_is_left_alone_and_the_rest_are_refreshed():
    (EXPORT / "labelme/ring.json").write_text("corrected")
    Image.new("RGB", (40, 30)).save("photos/new.png")
    for _ in range(2):
        assert ["labelme/ring.json was edited" in notice for notice in job().notices] == [True]
    assert (EXPORT / "labelme/ring.json").read_text() == "corrected" and len(COCO(EXPORT / "coco.json").imgs) == 3


def test_a_photo_that_is_gone_does_not_stop_the_export():
    Path("photos/empty.webp").unlink(), (EXPORT / "images/empty.jpg").unlink()
    job()
    assert len(COCO(EXPORT / "coco.json").imgs) == 1


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14)).filter(np.any))
def test_any_mask_survives_as_run_lengths_and_as_polygons(mask):
    region, drawn = Region.of(mask), np.zeros(mask.shape, np.uint8)
    assert run_lengths(region)["counts"].encode() == coco_mask.encode(np.asfortranarray(mask))["counts"]
    for polygon in polygons(region):
        cv2.fillPoly(drawn, [polygon.astype(np.int32)], 1)
    assert (drawn == mask).all()
