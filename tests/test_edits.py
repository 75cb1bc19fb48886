"""Edits made in other programs become corrections, and nothing that a person made is overwritten."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers
from PIL import Image

from cgics_graph.batch import reviewing
from cgics_graph.batch.edits import ConflictError, take_in_edits
from cgics_graph.batch.export import FORMATS, Selection, export
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.mask_edits import repainted
from cgics_graph.batch.pictures import class_map, colour_of
from cgics_graph.io.outlines import run_lengths
from tests.conftest import ROOT
from tests.folders import (
    CORNER,
    EXPORT,
    OUT,
    SIZE,
    archived,
    box,
    edit_json,
    exported,
    job,
    mask_of,
    objects,
    paint,
    verdicts,
)
from tests.helpers import toy_photos

X0, Y0, X1, Y1 = CORNER
CORNERS = [[X0, Y0], [X1, Y0], [X1, Y1], [X0, Y1]]


@pytest.fixture
def folder():
    toy_photos("photos/a.png", "photos/b.png")
    job(formats=list(FORMATS))
    return ResultFolder(OUT)


def in_mask():
    paint("a.png", CORNER)
    return OUT / "masks/a.png.png"


def in_labelme(label="target", points=CORNERS):
    edit_json(EXPORT / "labelme/a.json", lambda data: data["shapes"].append({"label": label, "points": points}))
    return EXPORT / "labelme/a.json"


def in_yolo():
    with (EXPORT / "labels/a.txt").open("a") as file:
        file.write("0 " + " ".join(map(str, (np.array(CORNERS) / SIZE[::-1]).flat)) + "\r\n")
    return EXPORT / "labels/a.txt"


def in_coco(name="coco.json", shape=None):
    entry = {"id": 9, "image_id": 1, "category_id": 1, "area": 400, "segmentation": shape or run_lengths(box(*CORNER))}
    edit_json(EXPORT / name, lambda data: data["annotations"].append(entry))
    return EXPORT / name


def in_coco_polygons():
    return in_coco("coco-polygons.json", [np.ravel(CORNERS).tolist()])


EDITS = [in_mask, in_labelme, in_yolo, in_coco, in_coco_polygons]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reaches_every_format_and_outlives_a_redo(folder, edit):
    untouched = objects("a.png")[0]
    path = edit()
    theirs = path.read_bytes()
    export(folder, [])
    assert path.read_bytes() == theirs
    job(seed=1, redo=True)
    assert verdicts() == {"a.png": "corrected", "b.png": "predicted"}
    assert objects("a.png")[0] == untouched
    assert np.count_nonzero(mask_of("a.png")) == 1400
    for name in ("coco.json", "coco-polygons.json"):
        assert exported(name) == {"a.png": [1000, 400], "b.png": [1000]}
    assert len((EXPORT / "labels/a.txt").read_text().splitlines()) == 2
    assert (EXPORT / "labelme/a.json").read_text().count('"label"') == 2
    assert "a.png,target,2,1400,corrected" in (EXPORT / "counts.csv").read_text()
    assert theirs in [path.read_bytes(), *archived(path.relative_to(OUT))]


def test_a_later_edit_wins_and_the_earlier_file_is_kept(folder):
    theirs = in_labelme().read_bytes()
    export(folder, [])
    (EXPORT / "labels/a.txt").write_text("")
    export(folder, [])
    assert exported()["a.png"] == []
    assert archived("export/labelme/a.json") == [theirs]


def test_saving_again_is_no_correction(folder):
    edit_json(EXPORT / "labelme/a.json", lambda data: data.update(version="5.5.0"))
    edit_json(EXPORT / "coco.json", lambda data: data["annotations"].reverse())
    label, *values = (EXPORT / "labels/a.txt").read_text().split()
    rounded = " ".join(f"{float(value):.4f}" for value in values)
    (EXPORT / "labels/a.txt").write_text(f"{label}\t{rounded}\r\n\r\n", "utf-8-sig")
    Image.open(OUT / "masks/a.png.png").convert("RGBA").save(OUT / "masks/a.png.png")
    assert export(folder, []).notices == []
    assert verdicts()["a.png"] == "predicted"


def test_a_file_that_a_power_cut_emptied_is_no_correction(folder):
    path = EXPORT / "labels/a.txt"
    written = path.stat().st_mtime_ns
    path.write_text("")
    os.utime(path, ns=(written, written))
    (OUT / "masks/a.png.png").write_text("")
    export(folder, [])
    assert verdicts()["a.png"] == "predicted"
    assert path.read_text()


def test_edits_that_agree_are_one_correction(folder):
    for edit in EDITS:
        edit()
    export(folder, [])
    assert exported()["a.png"] == [1000, 400]


@pytest.mark.parametrize(("keep", "areas"), [("masks/a.png.png", [1000, 400]), ("export/labels/a.txt", [])])
def test_edits_that_disagree_are_named_and_left_until_one_is_chosen(folder, cgics, keep, areas):
    paths = [in_mask(), EXPORT / "labels/a.txt"]
    paths[1].write_text("# nothing here\n")
    theirs = [path.read_bytes() for path in paths]
    paint("b.png", CORNER)
    status, text = cgics("export", OUT, "--format", "coco")
    assert status == 2
    assert all(str(path) in text for path in paths)
    with pytest.raises(ConflictError):
        job(redo=True)
    assert [path.read_bytes() for path in paths] == theirs
    assert verdicts() == {"a.png": "predicted", "b.png": "corrected"}
    assert cgics("review", OUT, "--keep", OUT / keep)[0] == 0
    assert exported()["a.png"] == areas
    assert np.count_nonzero(mask_of("a.png")) == sum(areas)
    for path, data in zip(paths, theirs, strict=True):
        assert data in [path.read_bytes(), *archived(path.relative_to(OUT))]


def test_an_edit_of_an_outdated_export_does_not_undo_a_correction(folder):
    reviewing.correct(folder, "a.png", [box(0, 0, 3, 3)])
    path = in_labelme()
    with pytest.raises(ConflictError, match=r"(?=.*instances/a.png.json)(?=.*labelme/a.json)"):
        export(folder, [])
    path.unlink()
    export(folder, [])
    assert exported()["a.png"] == [9]


def test_an_editor_that_saves_an_earlier_coco_file_does_not_undo_a_correction(folder):
    earlier = (EXPORT / "coco.json").read_bytes()
    reviewing.correct(folder, "b.png", [])
    export(folder, [])
    (EXPORT / "coco.json").write_bytes(earlier)
    in_coco()
    with pytest.raises(ConflictError, match=r"about b\.png"):
        export(folder, [])
    take_in_edits(folder, [OUT / "instances/b.png.json"])
    export(folder, [])
    assert exported() == {"a.png": [1000, 400], "b.png": []}


def test_an_edit_follows_a_renamed_photo_and_a_split(folder):
    in_labelme()
    paint("b.png", CORNER)
    Path("photos/a.png").rename("photos/z.png")
    Path("photos/b.png").rename("photos/y.png")
    export(folder, [], Selection(val=0.5))
    assert sorted(exported().values()) == [[1000, 400], [1000, 400]]
    (path,) = EXPORT.glob("labels/val/*")
    path.write_text("")
    export(folder, [])
    assert list(exported("coco-val.json").values()) == [[]]


def test_a_new_class_a_new_label_and_a_hole_in_labelme(folder):
    in_labelme("Fig")
    in_labelme("_background_", [[105, 75], [110, 75], [110, 80], [105, 80]])
    edit_json(EXPORT / "labelme/a.json", lambda data: data["shapes"][0].update(label="fig"))
    export(folder, [])
    assert folder.labels == ["target", "fig"]
    assert [(each.label, each.crop.sum()) for each in objects("a.png")] == [("fig", 1000), ("fig", 375)]


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA", "numbers"])
def test_a_mask_of_several_classes_as_editors_save_it(folder, mode):
    reviewing.correct(folder, "a.png", [box(0, 0, 10, 10), box(20, 0, 30, 10, "fig")])
    image = (
        Image.fromarray(mask_of("a.png")) if mode == "numbers" else Image.open(OUT / "masks/a.png.png").convert(mode)
    )
    image = image.copy()
    image.paste(colour_of(2) if mode.startswith("RGB") else 2, CORNER)
    image.save(OUT / "masks/a.png.png")
    take_in_edits(folder)
    assert [(each.label, each.crop.sum()) for each in objects("a.png")] == [("target", 100), ("fig", 100), ("fig", 400)]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("export/labelme/a.json", lambda path: path.write_text("corrected")),
        ("export/labels/a.txt", lambda path: path.write_text("7 0.1 0.1 0.2 0.2")),
        ("export/coco.json", lambda path: path.write_text("{}")),
        ("masks/a.png.png", lambda path: Image.new("L", (5, 5)).save(path)),
    ],
)
def test_an_edit_that_cannot_be_read_is_reported_and_left(folder, cgics, name, spoil):
    spoil(OUT / name)
    theirs = (OUT / name).read_bytes()
    toy_photos("photos/new.png")
    job()
    status, text = cgics("export", OUT)
    assert status == 1
    assert f"{name} was edited, but cannot be read" in text
    assert (OUT / name).read_bytes() == theirs
    assert len(exported("coco-polygons.json")) == 3


def test_files_that_a_person_added_or_changed_stay(folder):
    theirs = [EXPORT / name for name in ("images/a.png", "images/new.png", "labels/new.txt", "data.yaml", "notes.txt")]
    for path in theirs:
        path.write_text("mine")
    toy_photos("photos/new.png")
    job(redo=True)
    assert [path.read_text() for path in theirs] == ["mine"] * 5
    assert len(exported()) == 3
    reviewing.set_verdict(folder, "a.png", "rejected")
    export(folder, [])
    assert archived("export/images/a.png") == [b"mine"]


def test_a_mask_put_there_before_its_photo_was_run_is_a_correction(folder):
    toy_photos("photos/new.png")
    Image.fromarray(box(*CORNER).mask).save(OUT / "masks/new.png.png")
    job()
    assert exported()["new.png"] == [400]


def test_a_brush_cuts_joins_and_adds_objects():
    before = [box(0, 0, 10, 10), box(10, 0, 20, 10), box(40, 0, 61, 10)]
    classes = class_map(before, ["target"], SIZE)
    classes[:, 50] = 0
    classes[10:15, 12:18] = classes[50:55, 50:55] = 1
    assert [each.crop.sum() for each in repainted(before, classes, ["target"])] == [100, 130, 100, 100, 25]


@given(arrays(np.uint8, (9, 11), elements=integers(0, 2)), arrays(np.uint8, (9, 11), elements=integers(0, 2)))
def test_any_repainted_mask_is_exactly_its_objects(first, second):
    after = repainted(repainted([], first, "ab"), second, "ab")
    assert np.array_equal(class_map(after, "ab", second.shape), second)
    assert sum(each.crop.sum() for each in after) == np.count_nonzero(second)


@pytest.mark.parametrize("edit", [in_mask, in_labelme, in_yolo, in_coco])
def test_edits_to_a_folder_of_format_1_are_taken_in(edit):
    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/exported/v1", EXPORT)
    shutil.copytree("photos", EXPORT / "images")
    other_mask = (OUT / "masks/b.png.png").read_bytes()
    edit()
    export(ResultFolder(OUT), [])
    assert verdicts() == {"a.png": "corrected", "b.png": "predicted"}
    assert exported() == {"a.png": [1000, 400], "b.png": [1000]}
    assert (OUT / "masks/b.png.png").read_bytes() == other_mask
    assert (OUT / "traces/a.png.json").exists()


@pytest.mark.parametrize("name", ["نیم\u200cقد", "无花果", "<b>fig</b>"])
def test_any_language_names_a_class(folder, name):
    edit_json(EXPORT / "coco.json", lambda data: data["categories"][0].update(name=name))
    export(folder, [])
    assert [each.label for each in objects("b.png")] == [name]


def test_one_photos_lost_objects_do_not_block_the_folder(folder):
    (OUT / "instances/a.png.json").write_text("")
    assert "objects of a.png are lost" in export(folder, []).notices[0]
    assert job().resumed == 1
    assert len(exported()) == 2
