"""The Run and Improve steps, with the job in its own process."""

import json
import re
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from skimage import data

from cgics_graph import Settings
from cgics_graph.batch import references
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.masks import iou
from cgics_graph.web.background import Setup
from tests.web.scene import DiscSegmenter, marked_folder, predict, save_photo, scripted_setup


class HeldSegmenter(DiscSegmenter):
    """It waits for as long as there is a file named hold."""

    def segment(self, query, prompt, settings):
        while Path("hold").exists():
            time.sleep(0.02)
        return super().segment(query, prompt, settings)


def test_preview_concepts_pause_resume_and_improve(photos, serve, visit):
    for number in range(6):
        save_photo(f"photos/more/{number}.png", 0.61 + number / 100)
    folder = marked_folder()
    user = visit(serve(scripted_setup(HeldSegmenter)))
    user.sees("a.png")
    user.step("Run")
    user.button("Preview").click()
    expect(user.button("Run 7 photos")).to_be_visible()
    expect(user.page.locator("#gallery img.loaded")).to_have_count(4)
    expect(user.page.locator(".chip")).to_have_text(["disc"])

    user.page.get_by_label("Add a concept").fill("coin")
    user.press("Enter")
    user.button("Remove disc").click()
    expect(user.page.locator(".chip")).to_have_text(["coin"])
    assert references.concepts(folder) == {"disc": ["coin"]}

    Path("hold").touch()
    user.button("Run 11 photos").click()
    expect(user.page.locator("#run-job progress")).to_have_attribute("value", re.compile("."))
    user.button("Pause").click()
    expect(user.button("Stop now")).to_be_visible()

    # The job holds its models all this while.
    user.step("Review")
    user.page.get_by_label("Which photos").select_option("all")
    user.page.get_by_label("Search by name").fill("f.png")
    user.open("f.png")
    before = user.objects.count()
    user.press("b")
    user.drag((20, 200), (40, 220))
    user.saved(objects=before + 1)
    Path("hold").unlink()
    expect(user.page.locator("#job-pill")).to_be_hidden()
    assert folder.counts()["pending"] > 0

    user.step("Run")
    user.page.locator("#run-actions").get_by_text("Run ").last.click()
    user.button("Review the results").click()
    assert folder.counts()["predicted"] == 10
    assert folder.get("f.png").count == before + 1
    assert folder.get("b.png").concept == "coin"

    user.sees("b.png")
    user.press("a")
    user.sees("more/0.png")
    user.step("Improve")
    expect(user.page.locator("#accuracy")).to_contain_text("mean IoU")
    user.page.locator("#improve").click()
    expect(user.page.locator("#trials")).not_to_be_empty()
    expect(user.page.locator("#job-pill")).to_be_hidden()
    assert folder.get("b.png").verdict == "accepted"


def test_other_settings_are_not_mixed_in_silence_and_a_stuck_job_can_be_stopped(photos, serve, visit):
    folder = predict(marked_folder())
    save_photo("photos/new.png", 0.77)
    setup = scripted_setup(HeldSegmenter)
    changed = Settings(search={"instance_threshold": 0.4})
    user = visit(serve(Setup(setup.photos, setup.out, changed, HeldSegmenter, setup.proposer)))
    user.sees("b.png")
    user.press("a")
    user.sees("d.png")
    user.step("Run")
    user.button("Run 1 photo").click()
    expect(user.page.locator("#run-job")).to_contain_text("instance_threshold")

    Path("hold").touch()
    user.button("Predict again").click()
    expect(user.page.locator("#run-job progress")).to_have_attribute("value", re.compile("."))
    user.button("Pause").click()
    user.button("Stop now").click()
    expect(user.page.locator("#run-job")).to_be_hidden()
    expect(user.button("Run 5 photos")).to_be_visible()  # those whose results were set aside are listed again
    assert folder.get("b.png").verdict == "accepted"


@pytest.mark.weights
def test_from_an_empty_result_folder_to_an_export_on_real_weights(serve, visit):
    cat = Image.fromarray(data.chelsea())
    cup = data.coffee()
    Path("photos").mkdir()
    Image.fromarray(cup).save("photos/a.png")
    Image.fromarray(np.ascontiguousarray(cup[:, ::-1])).save("photos/b.png")
    cat.save("photos/c.png")
    user = visit(serve(Setup(Path("photos"), Path("out"), Settings(segmenter={"backend": "lite"})), outliner=None))
    user.page.set_default_timeout(600_000)
    user.sees("a.png")
    user.add_class("cup")
    user.drag((168, 15), (412, 308))
    user.page.get_by_label("Every object here is marked").check()
    user.objects.first.wait_for()
    user.saved(objects=1)

    user.step("Run")
    user.button("Preview").click()
    user.button("Review the results").click()
    for name in ("b.png", "c.png"):
        user.open(name)
        user.press("a")
        expect(user.toasts).to_contain_text(f"Accepted {name}")
    user.step("Export")
    with user.page.expect_download() as download:
        user.button("Download").click()

    with zipfile.ZipFile(download.value.path()) as archive:
        coco = json.loads(archive.read("coco.json"))
    assert len(coco["images"]) == 3
    folder = ResultFolder(Path("out"))
    marked, mirrored, without = (folder.objects(folder.get(name)) for name in ("a.png", "b.png", "c.png"))
    assert iou(np.any([each.mask for each in mirrored], 0)[:, ::-1], marked[0].mask) > 0.7
    assert without == []
    assert len(coco["annotations"]) == 1 + len(mirrored)
