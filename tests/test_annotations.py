import itertools
import json
import unicodedata
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from cgics_graph.errors import InputError
from cgics_graph.io.annotations.yolo import read_yolo
from cgics_graph.io.images import load_photo
from cgics_graph.io.objects import read_objects
from cgics_graph.io.references import load_classes, load_examples
from cgics_graph.masks import iou
from tests.test_mask_images import case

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
        ("a.json", coco([SQUARE], "third.jpg"), "Unknown image.*original_name"),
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
    return {label: e[0].mask for label, e in load_classes([{"image": image, "mask": annotation}]).items()}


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


def objects_of(name, text, photo=NAME, **more):
    for file in (photo, name):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (50, 40)).save(photo, "jpeg")
    Path(name).write_text(text, encoding="utf-8")
    return load_classes([{"image": photo, "mask": name, **more}])


def voc(shape, name=NAME):
    size = "<size><width>50</width><height>40</height></size>"
    return f"<annotation><filename>{name}</filename>{size}<object><name> cup </name>{shape}</object></annotation>"


def studio(*values, image="/data/upload/3/8f3a2b1c-Caf%C3%A9_1.JPG"):
    results = [{"id": "a", "original_width": 50, "original_height": 40, "value": value} for value in values]
    annotations = [{"result": results}, {"was_cancelled": True, "result": []}]
    tasks = [{"data": {"image": "/data/upload/3/00000000-b.jpg"}, "annotations": []}]
    return json.dumps([*tasks, {"data": {"image": image}, "annotations": annotations}])


def brush(mask):
    """Label Studio's packing, with one repeated run for each run of the RGBA picture."""
    bits = f"{mask.size * 4:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for value, run in itertools.groupby(mask.repeat(4)):
        bits += f"111{len(list(run)) - 1:016b}{255 * int(value):08b}"
    return np.packbits([bit == "1" for bit in bits]).tolist()


PER_CENT = {"x": 20, "y": 12.5, "width": 40, "height": 50}
CORNERS = [[20, 12.5], [60, 12.5], [60, 62.5], [20, 62.5]]
MINIMAL = {"image": NAME, "label": [PER_CENT | {"rectanglelabels": ["cup"], "original_width": 50}]}
MORE_FORMATS = {
    "voc.xml": voc("<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>30.0</xmax><ymax>25</ymax></bndbox>"),
    "voc-polygon.xml": voc(
        "<polygon>"
        + "".join(f"<{'xy'[i % 2]}{i // 2}>{v}</{'xy'[i % 2]}{i // 2}>" for i, v in enumerate(SQUARE))
        + "</polygon>"
    ),
    "polyline.xml": cvat('<polyline label="cup" points="10,5;30,5;30,25;10,25;10,5"/>'),
    "rectangle.json": studio(PER_CENT | {"rectanglelabels": ["cup"]}),
    "rotated.json": studio(PER_CENT | {"x": 60, "rotation": 90, "rectanglelabels": ["cup"]}),
    "label-apart.json": studio(PER_CENT, PER_CENT | {"labels": ["cup"]}),
    "polygon.json": studio({"points": CORNERS, "polygonlabels": ["cup"]}, image=f"/data/local-files/?d=images/{NAME}"),
    "brush.json": studio({"format": "rle", "rle": brush(EXPECTED), "brushlabels": ["cup"]}),
    "minimal.json": json.dumps([MINIMAL]),
    "stunted.json": coco([[1, 1]]),
    "tracked.txt": "0 0.4 0.375 0.4 0.5 0.93 17",
    "tracked-polygon.txt": "0 0.2 0.125 0.6 0.125 0.6 0.625 0.2 0.625 0.9 3",
    "pose.txt": "0 0.4 0.375 0.4 0.5 0.3 0.2 2 0 0 0 0.5 0.5 1",
    "pose-floats.txt": "0 0.4 0.375 0.4 0.5 0.3 0.2 2.000000 0.5 0.5 1.000000",
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MORE_FORMATS)
def test_more_formats(name):
    Path("classes.txt").write_text("cup\n")
    (example,) = objects_of(name, MORE_FORMATS[name])["cup"]
    assert np.array_equal(example.mask, EXPECTED)
    assert len(example.objects) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["yolo-tracked.txt", "yolo-pose.txt"])
def test_tracks_and_poses_give_their_box(name):
    assert case(name).region.box == (25, 25, 115, 95)
    assert len(case(name).boxes) == 1


@given(st.integers(0, 10**6), st.integers(4, 30))
def test_an_outline_is_never_taken_for_a_pose(seed, corners):
    random = np.random.default_rng(seed)
    angles = (np.arange(corners) + random.uniform(0, 0.5, corners)) * 2 * np.pi / corners + random.uniform(0, 7)
    radii = random.uniform(0.02, 0.2) * random.uniform(0.6, 1, (corners, 1))
    points = random.uniform(0.2, 0.8, 2) + radii * np.c_[np.cos(angles), np.sin(angles)]
    Path("a.txt").write_text(" ".join(["0", *(f"{value:.6f}" for value in points.ravel())]))
    assert read_yolo(Path("a.txt"), (40, 50)).shapes[0].kind == "object"


def test_names_in_yaml_stay_as_typed():
    Path("data.yaml").write_text("names: [no, 010, 1.50, null]")
    lines = "\n".join(f"{index} 0.4 0.375 0.4 0.5" for index in range(4))
    assert list(objects_of("a.txt", lines)) == ["no", "010", "1.50", "null"]


def test_a_background_shape_cuts_a_hole():
    ring = case("labelme-hole.json")
    assert ring.mask.sum() == 80**2 - 40**2
    assert ring.boxes == ()


@pytest.mark.parametrize("z_order", [-1, 0, 1])
def test_cvat_holes_and_backdrops(z_order):
    hole = f'<box label="background" xtl="15" ytl="10" xbr="20" ybr="15" z_order="{z_order}"/>'
    backdrop = f'<box label="background" xtl="0" ytl="0" xbr="50" ybr="40" z_order="{z_order}"/>'
    classes = objects_of("a.xml", cvat(hole + '<polygon label="cup" points="10,5;30,5;30,25;10,25"/>' + backdrop))
    assert list(classes) == ["cup"]
    assert classes["cup"][0].mask.sum() == 375


def test_pieces_in_a_group_are_one_object_and_other_shapes_are_reported():
    triangles = [[[x, 0], [x + 9, 0], [x, 9]] for x in (0, 15, 30)]
    shapes = [{"label": "cup", "points": p, "group_id": g} for p, g in zip(triangles, (0, 0, None), strict=True)]
    shapes.append({"label": "cup", "shape_type": "linestrip", "points": [[0, 0], [9, 0], [9, 9], [0, 9]]})
    with pytest.warns(UserWarning, match="a.json.*passed over: a linestrip shape of 'cup'"):
        (example,) = objects_of("a.json", json.dumps({"shapes": shapes}))["cup"]
    assert len(example.objects) == 2


def test_a_file_of_another_photo_is_refused_with_the_way_on():
    with pytest.raises(InputError, match=r"other\.png.*clean\.png.*only renamed.*original_name"):
        case("labelme-other-photo.json")
    assert case("labelme-other-photo.json", original_name="other.png").label == "a"


@pytest.mark.parametrize(
    ("named", "photo", "same"),
    [
        ("cam1/0001.jpg", "cam2/0001.jpg", False),
        ("..\\cam1\\0001.jpg", "cam2/0001.jpg", False),
        ("/mnt/cam1/images/0001.jpg", "cam2/images/0001.jpg", False),
        ("left/0001.jpg", "right/0001.jpg", False),
        ("train/0001.jpg", "val/0001.jpg", False),
        ("cam1/0001.jpg", "trip/cam1/0001.jpg", True),
        ("../0001.png", "cam2/0001.jpg", True),
        ("JPEGImages/0001.jpg", "dogs/0001.jpg", True),
        ("batch 1/0001.jpg", "0001.jpg", True),
        ("D:\\work\\dogs\\0001.jpg", "pets/0001.jpg", True),
    ],
)
def test_folders_tell_photos_of_one_name_apart(named, photo, same):
    with nullcontext() if same else pytest.raises(InputError, match="original_name"):
        assert list(objects_of("a.json", coco([SQUARE], named), photo)) == ["cup"]
    assert list(objects_of("a.json", coco([SQUARE], named), photo, original_name=named)) == ["cup"]


def test_objects_of_a_file_at_full_size(monkeypatch):
    monkeypatch.setattr("cgics_graph.io.images.WORKING_PIXELS", 600)
    objects_of("a.json", coco([SQUARE]))
    assert np.array_equal(read_objects("a.json", load_photo(NAME), ["Cup"])["Cup"][0].mask, EXPECTED)
    Path("a.json").write_text('{"shapes": []}')
    assert read_objects("a.json", load_photo(NAME)) == {}
