"""The Review and Export steps, in Chromium."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from cgics_graph.batch import reviewing
from cgics_graph.masks import iou
from tests.web.scene import LEFT, MIDDLE, RIGHT, disc, marked_folder, predict


@pytest.fixture
def folder(photos):
    return predict(marked_folder())


@pytest.fixture
def user(folder, serve, visit):
    user = visit(serve())
    user.sees("b.png")
    return user


def verdicts(folder):
    return {record.name: record.verdict for record in folder.page()}


def test_one_key_a_photo_least_certain_first_and_the_export_follows(user, folder):
    user.press("a")
    user.sees("d.png")
    user.press("r")
    user.sees("c.png")
    user.press("a")
    user.sees("f.png")
    user.press("Control+z")
    user.sees("c.png")
    assert verdicts(folder)["c.png"] == "predicted"

    user.page.locator("#threshold").fill("0.85")
    user.button("Accept 2 photos").click()
    expect(user.listed).to_have_text(["c.png"])
    accepted = dict.fromkeys(["b.png", "e.png", "f.png"], "accepted")
    assert verdicts(folder) == {"a.png": "corrected", "c.png": "predicted", "d.png": "rejected", **accepted}

    user.step("Export")
    user.page.get_by_label("CSV").check()
    user.page.locator("[name=only]").select_option("accepted")
    with user.page.expect_download() as download:
        user.button("Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.testzip() is None
        assert any(name.endswith(".csv") for name in archive.namelist())
        coco = json.loads(archive.read("coco.json"))
    assert sorted(image["file_name"] for image in coco["images"]) == ["a.png", "b.png", "e.png", "f.png"]
    assert len(coco["annotations"]) == 12


def test_objects_are_deleted_split_relabelled_redrawn_and_added(user, folder):
    def on_disk():
        return folder.objects(folder.get("b.png"))

    colours = user.objects.locator(".swatch").evaluate_all("(all) => all.map((one) => one.style.background)")
    assert len(set(colours)) == 3

    user.click(MIDDLE)
    user.press("Delete")
    user.saved(objects=2)
    assert verdicts(folder)["b.png"] == "corrected"
    user.press("Control+z")
    user.saved(objects=3)
    assert verdicts(folder)["b.png"] == "predicted"
    user.press("Control+y")

    user.press("s")
    user.drag((70, 30), (70, 130))
    user.saved(objects=3)
    halves = [each.mask for each in on_disk() if each.box[2] < 120]
    assert ((halves[0] ^ halves[1]) == disc(LEFT)).all()

    user.add_class("coin")
    user.press("o")
    user.click(RIGHT)
    user.press("Shift+Digit2")
    user.saved()
    assert [each.label for each in on_disk() if each.mask[RIGHT[::-1]]] == ["coin"]

    user.click((55, 80))
    user.press("d")
    user.drag((30, 40), (110, 120))
    user.saved(objects=2)
    user.drag((120, 120), (200, 200))
    user.saved(objects=3)
    found = sorted(on_disk(), key=lambda each: each.box)
    assert min(iou(each.mask, disc(centre)) for each, centre in zip(found, (LEFT, MIDDLE, RIGHT), strict=True)) > 0.95

    user.press("a")
    user.sees("d.png")
    assert len(on_disk()) == 3


def test_a_result_leads_to_its_trace_and_a_verdict_is_only_on_what_was_shown(user, folder):
    with user.page.expect_popup() as popup:
        user.page.get_by_role("link", name="Trace").click()
    expect(popup.value.locator("body")).to_contain_text("disc")
    popup.value.close()

    user.stop_polling()
    reviewing.correct(folder, "b.png", [])
    user.press("r")
    expect(user.toasts).to_contain_text("nothing was recorded")
    expect(user.objects).to_have_count(0)
    assert verdicts(folder)["b.png"] == "corrected"
