import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from cgics_graph.errors import InputError
from cgics_graph.io.references import load_examples, load_targets
from cgics_graph.masks import iou

NAME = "Café 1.JPG"
SQUARE = [10, 5, 30, 5, 30, 25, 10, 25]
EXPECTED = np.zeros((40, 50), bool)
EXPECTED[5:25, 10:30] = True


def coco(segmentation, name=NAME):
    record = {"image_id": 1, "category_id": 4, "segmentation": segmentation, "bbox": [10, 5, 20, 20]}
    images = [{"id": i, "file_name": n, "height": 40, "width": 50} for i, n in enumerate(["other.jpg", name])]
    return json.dumps({"images": images, "annotations": [record], "categories": [{"id": 4, "name": "cup"}]})


def labelme(kind, points):
    return json.dumps({"shapes": [{"label": "cup", "shape_type": kind, "points": points}]})


def cvat(shape):
    return f'<annotations><image name="{NAME}" width="50" height="40">{shape}</image></annotations>'


def read(name, text, **more):
    Image.new("RGB", (50, 40)).save(NAME, "jpeg")
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return load_examples([{"image": NAME, "mask": name, **more}])[0].mask


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", coco([SQUARE])),
        ("a.JSON", coco([SQUARE], "C:\\photos\\" + unicodedata.normalize("NFD", NAME).lower())),
        ("a.json", coco([])),
        ("a.json", coco({"size": [40, 50], "counts": [405, *[20] * 39, 815]})),
        ("a.json", labelme("polygon", np.reshape(SQUARE, (4, 2)).tolist())),
        ("a.json", labelme("rectangle", [[30, 25], [10, 5]])),
        ("a.txt", "\n0 0.2 0.125 0.6 0.125 0.6 0.625 0.2 0.625  \n\n"),
        ("a.txt", "0\t0.4\t0.375\t0.4\t0.5\t0.93"),
        ("a.xml", cvat('<polygon label="cup" points="10,5;30,5;30,25;10,25"/>')),
        ("a.xml", cvat('<box label="cup" xtl="10" ytl="5" xbr="30" ybr="25"/>')),
        ("a.xml", cvat('<mask label="cup" rle="0, 400" left="10" top="5" width="20" height="20"/>')),
    ],
)
def test_every_format_gives_the_same_mask(name, text):
    Path("classes.txt").write_text("cup\n")
    assert (read(name, text, label="Cup") == EXPECTED).all()


def test_a_box_gives_the_same_mask_and_a_bad_one_is_refused():
    image = np.zeros((40, 50), np.uint8)
    assert (load_examples([{"image": image, "box": [10, 5, 30, 25]}])[0].mask == EXPECTED).all()
    for box in ([30, 5, 10, 25], [0.1, 0.1, 0.5, 0.5], [0, 0, 500, 20], [1, 2, 3]):
        with pytest.raises(InputError, match="the box"):
            load_examples([{"image": image, "box": box}])


ENTITIES = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10}">' for i in range(1, 10))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", coco([SQUARE])[:-9], "not valid JSON"),
        ("a.json", "[]", "neither COCO nor LabelMe"),
        ("a.json", coco([SQUARE], "third.jpg"), "Unknown image"),
        ("a.json", coco([[0, 0, 1e12, 0, 5, 5]]), "far outside"),
        ("a.json", coco({"size": [40, 50], "counts": [5, 10**9]}), "do not add up"),
        ("a.json", coco({"size": [40, 50], "counts": "52"}), "do not add up"),
        ("a.json", labelme("point", [[1, 1]]), "is empty"),
        ("a.json", labelme("polygon", [[1, 1]] * 3).replace('"cup"', "null"), "no label"),
        ("a.txt", "0 0,2 0,1 0,6 0,1", "line 1"),
        ("a.txt", "0 10 5 30 5 30 25", "from 0 to 1"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e9;</a>', "Entities"),
    ],
    ids=range(12),
)
def test_a_bad_file_names_its_cause(name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, text)


def masks(image, annotation):
    return {label: e[0].mask for label, e in load_targets([{"image": image, "mask": annotation}]).items()}


def test_one_real_photo_in_three_formats(formats):
    folder = formats / "xanylabeling"
    names = ("sources/cat_dog.json", "labels/cat_dog.txt", "masks_rgb/cat_dog.png", "masks_grey/cat_dog.png")
    first, *others, grey = (masks(folder / "sources/cat_dog.webp", folder / name) for name in names)
    assert all(iou(first[label], other[label]) > 0.98 for other in others for label in ("cat", "dog"))
    assert iou(grey["pet"], first["cat"] | first["dog"]) > 0.98


@pytest.mark.parametrize("name", ["polygons_and_crowd.json", "compressed_rle.json"])
def test_real_coco_agrees_with_pycocotools(formats, name):
    outside = COCO(formats / "coco_rle" / name)
    people = np.any([outside.annToMask(a) for a in outside.anns.values() if a["category_id"] == 1], 0)
    assert (masks(formats / "coco_rle/000000204805.jpg", formats / "coco_rle" / name)["person"] == people).all()


def test_real_labelme_voc_and_cvat_files(formats):
    assert list(masks(*(formats / f"labelme/2011_000003.{end}" for end in ("jpg", "json")))) == ["person", "bottle"]
    shapes = masks(*(formats / f"labelme/primitives.{end}" for end in ("jpg", "json")))
    assert set(shapes) == {"rectangle", "circle", "polygon", "octagon"}
    voc = formats / "labelme_voc_export"
    by_palette = masks(voc / "JPEGImages/2011_000006.jpg", voc / "SegmentationClass/2011_000006.png")
    assert set(by_palette) == {"chair", "person", "sofa"}
    coins = masks(formats / "cvat/images/1-rubl-1998-goda-6.jpg", formats / "cvat/annotations.xml")
    assert {"tail", "eagle"} <= set(coins)
    embedded = formats / "labelme/apc2016_obj3.json"
    assert masks(embedded, embedded)["shelf"].shape == (907, 1210)
