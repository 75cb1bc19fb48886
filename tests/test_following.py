"""A result folder follows its photos."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from cgics_graph.batch import reviewing
from cgics_graph.batch.export import export
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.errors import InputError
from cgics_graph.io.files import confined_to
from cgics_graph.testing import toy_input
from tests.folders import CORNER, EXPORT, OUT, box, exported, job, lines, mask_of, verdicts
from tests.helpers import toy_photos


@pytest.fixture
def folder():
    toy_photos("photos/a.png", "photos/b.png", "photos/c.webp")
    job(formats=["coco", "yolo"])
    folder = ResultFolder(OUT)
    reviewing.correct(folder, "a.png", [box(*CORNER)])
    return folder


def files(pattern):
    return sorted(path.name for path in EXPORT.glob(pattern))


@pytest.mark.parametrize("by_job", [True, False])
def test_a_copied_project_uses_its_own_photos(folder, by_job):
    for name in ("photos", "out"):
        shutil.copytree(name, f"copy/{name}")
    out = Path("copy/out")
    Path("copy/photos/b.png").unlink()
    if by_job:
        assert job("copy/photos", out).resumed == 2
    export(ResultFolder(out), [])
    assert list(exported(out=out)) == ["a.png", "c.jpg"]
    assert ResultFolder(out).get("a.png").source == str(Path("copy/photos/a.png").resolve())


def test_copied_photos_are_not_doubled(folder):
    shutil.copytree("photos", "again")
    assert job("again").resumed == 3
    export(folder, [])
    assert len(exported()) == 3


@pytest.mark.parametrize("by_job", [True, False])
def test_renaming_sorting_and_swapping(folder, by_job):
    Path("photos/sub").mkdir()
    Path("photos/c.webp").rename("photos/sub/z.webp")
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        Path(f"photos/{old}.png").rename(f"photos/{new}.png")
    if by_job:
        assert job().resumed == 3
    export(folder, [])
    assert verdicts() == {"a.png": "predicted", "b.png": "corrected", "sub/z.webp": "predicted"}
    assert np.count_nonzero(mask_of("b.png")) == 400
    assert files("images/*") == ["a.png", "b.png", "sub__z.jpg"]
    assert files("labels/*") == ["a.txt", "b.txt", "sub__z.txt"]
    assert (EXPORT / "images/b.png").read_bytes() == Path("photos/b.png").read_bytes()
    assert not list(OUT.glob("*/c.webp*"))


def test_a_missing_photo_leaves_the_export_and_returns_with_its_correction(folder):
    Path("photos/a.png").rename("away.png")
    Path("photos/c.webp").unlink()
    job(redo=True)
    assert files("images/*") == ["b.png"]
    assert files("labels/*") == ["b.txt"]
    Path("away.png").rename("photos/back.png")
    export(folder, [])
    assert exported() == {"b.png": [1000], "back.png": [400]}


def test_another_photo_under_a_reviewed_name_does_not_get_its_labels(folder):
    original = Path("photos/a.png").read_bytes()
    Image.fromarray(toy_input(7)["query"]).save("photos/a.png")
    assert "no longer the photo that was reviewed" in job().notices[0]
    assert exported()["a.png"] == [1000]
    Path("photos/a.png").write_bytes(original)
    job()
    assert exported()["a.png"] == [400]
    assert len(lines()) == 3


def test_a_reviewed_photo_with_new_keywords_is_the_same_photo(folder):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Keywords", "dog")
    Image.open("photos/a.png").copy().save("photos/a.png", pnginfo=notes)
    assert job().resumed == 3
    assert exported()["a.png"] == [400]


def test_identical_photos_keep_their_own_verdicts(folder):
    shutil.copy("photos/a.png", "photos/0.png")
    job()
    Path("photos").rename("moved")
    job("moved")
    assert verdicts() == {"0.png": "predicted", "a.png": "corrected", "b.png": "predicted", "c.webp": "predicted"}


def test_an_unplugged_disk_does_not_empty_the_export(folder, cgics):
    export(folder, [])
    Path("photos").rename("elsewhere")
    status, text = cgics("export", OUT)
    assert status == 2
    assert "--photos" in text
    assert len(exported()) == 3
    assert cgics("export", OUT, "--photos", "elsewhere")[0] == 0
    assert exported()["a.png"] == [400]


def test_odd_names_fail_one_photo_at_most():
    long_names = ["写" * 83 + ".png", "真" * 80 + "/" + "写" * 70 + ".png", os.fsdecode(b"\xff\xfe.png")]
    toy_photos(*(f"photos/{name}" for name in [*long_names, "a.png", "a.png.png/b.png"]))
    Path("photos/self.png").symlink_to("self.png")
    Path("photos/self").symlink_to("self")
    for _ in range(2):
        results = job(formats=["coco", "yolo", "labelme", "csv"]).results
        assert len([result for result in results if result.error]) == 2  # the link, and one of a.png's namesakes
        assert len(exported()) == 4
    Path("photos").rename("moved")
    assert job("moved").resumed == 4
    assert len(lines()) == 6


def test_each_page_has_a_result():
    Path("photos").mkdir()
    pages = [Image.fromarray(toy_input(seed)["query"]) for seed in (1, 2, 3)]
    for name in ("stack.tif", "moving.png"):
        pages[0].save(f"photos/{name}", save_all=True, append_images=pages[1:])
    job(formats=["coco"])
    Path("photos/moving.png").rename("photos/film.png")
    export(ResultFolder(OUT), [])
    for number, page in enumerate(pages, 1):
        assert np.array_equal(mask_of(f"stack.page-{number}.tif") > 0, np.asarray(page)[..., 0] > 127)
        assert np.array_equal(Image.open(EXPORT / f"images/film.page-{number}.png"), page)
    assert job().resumed == 6


def test_bands_reach_the_job_and_the_export():
    Path("photos").mkdir()
    planes = np.zeros((96, 128, 6), np.uint8)
    planes[10:30, 10:30, 4] = 255
    tifffile.imwrite("photos/drone.tif", planes, photometric="minisblack", planarconfig="contig")
    job(settings={"photos": {"bands": (5, 1, 2)}})
    export(ResultFolder(OUT), ["coco"])
    assert exported() == {"drone.jpg": [400]}
    assert Image.open(EXPORT / "images/drone.jpg").getpixel((20, 20))[0] > 200


def test_a_photo_outside_the_allowed_folders_fails_alone():
    toy_photos("photos/a.png", "private.png")
    Path("photos/link.png").symlink_to("../private.png")
    with confined_to([Path("photos").resolve(), OUT.resolve()]):
        job(formats=["coco"])
    assert verdicts() == {"a.png": "predicted", "link.png": "error"}


def test_a_record_cannot_point_out_of_its_folder(folder):
    Path("precious.txt").write_text("mine")
    records = [line | {"overlay": "../precious.txt"} for line in lines()]
    (OUT / "results.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    with pytest.raises(InputError, match="outside"):
        job(redo=True)
    assert Path("precious.txt").read_text() == "mine"
