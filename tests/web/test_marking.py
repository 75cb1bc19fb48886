"""The Mark step, in Chromium."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cgics_graph.batch import references
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.errors import OutputError
from cgics_graph.masks import iou
from tests.web.scene import LEFT, MIDDLE, RIGHT, disc, marked_folder, save_photo

CLOSE = 0.95


def marks(name="a.png"):
    return references.marks_on(ResultFolder(Path("out")), name)


def masks(name="a.png"):
    return [each.mask for each in marks(name).objects]


@pytest.fixture
def user(photos, serve, visit):
    user = visit(serve())
    user.sees("a.png")
    user.add_class("disc")
    return user


def test_clicks_and_boxes_outline_and_every_step_is_on_disk_and_can_be_undone(user):
    user.click(LEFT)
    user.saved(objects=1)
    assert iou(masks()[0], disc(LEFT)) > CLOSE

    user.shift_click(MIDDLE)
    user.saved()
    assert iou(masks()[0], disc(LEFT) | disc(MIDDLE)) > CLOSE
    user.click(LEFT, button="right")
    user.saved()
    assert iou(masks()[0], disc(MIDDLE)) > CLOSE

    user.add_class("coin")
    user.drag((210, 40), (290, 120))
    user.saved(objects=2)
    assert [each.label for each in marks().objects] == ["disc", "coin"]
    assert iou(masks()[1], disc(RIGHT)) > CLOSE

    user.press("n")
    user.drag((10.5, 200.5), (59.5, 229.5))
    user.page.get_by_label("Every object here is marked").check()
    user.saved(objects=3)
    assert marks().exclude == [(10, 200, 60, 230)]
    assert marks().complete

    user.press(*["Control+z"] * 6)
    user.saved(objects=0)
    assert marks() is None
    user.press("Control+Shift+z")
    user.saved(objects=1)
    user.page.reload()
    user.sees("a.png")
    user.saved(objects=1)


def test_the_brush_the_eraser_and_the_next_guess(user):
    user.click(LEFT)
    user.saved(objects=1)
    user.press("g")
    user.saved()
    assert iou(masks()[0], disc(LEFT) | disc(MIDDLE) | disc(RIGHT)) > CLOSE

    user.press("e")
    user.drag((70, 40), (70, 120))
    user.press("Escape", "b")
    user.drag((160, 220), (160, 160))
    user.saved(objects=2)
    first, painted = masks()
    assert not first[50:110, 70].any()
    assert painted[160:220, 160].all()
    assert not (first & painted).any()


def test_a_second_tab_loses_nothing(user, visit):
    other = visit(user.page.url)
    other.sees("a.png")
    other.stop_polling()
    user.click(LEFT)
    user.saved(objects=1)
    other.click(RIGHT)
    other.saved(objects=2)
    assert iou(np.any(masks(), 0), disc(LEFT) | disc(RIGHT)) > CLOSE
    user.saved(objects=2)


def test_a_change_that_cannot_be_written_is_not_shown_as_saved_and_is_sent_again(user, monkeypatch):
    def full_disk(*arguments):
        raise OutputError("Cannot write out: No space left on device.")

    with monkeypatch.context() as patched:
        patched.setattr(references, "mark", full_disk)
        user.click(LEFT)
        expect(user.page.locator("#saving")).to_have_text("Not saved")
        expect(user.page.locator("#banner")).to_contain_text("No space left")
        user.open("b.png")
    user.saved()
    assert len(masks("a.png")) == 1


def test_a_speck_on_a_large_photo_is_seen_and_outlined_at_full_resolution(serve, visit):
    size_hw, centre = (1200, 3000), (1500, 600)
    speck = disc(centre, 14, size_hw)
    pixels = np.where(speck, 230, 30).astype(np.uint8)
    pixels[560, 1450] = 120
    Path("photos").mkdir()
    Image.fromarray(pixels).save("photos/a.png")
    user = visit(serve())
    user.sees("a.png")
    user.add_class("speck")
    with user.page.expect_response(lambda response: "/api/marks" in response.url):
        user.click(centre)
    expect(user.objects).to_contain_text([re.compile(r"61\d px")])  # it has 613; the rough outline is far off
    user.saved()
    assert iou(masks()[0], speck) > CLOSE

    with user.page.expect_response(lambda response: "window=" in response.url):
        user.zoom(centre, 16)
    lone_pixel_is_shown = """async () => {
        const { viewport } = await import("/static/js/stage.js");
        const canvas = document.getElementById("backdrop");
        const grey = () => canvas.getContext("2d").getImageData(...viewport.toScreen([1450.5, 560.5]), 1, 1).data[0];
        for (let frame = 0; frame < 2000 && grey() !== 120; frame++) await new Promise(requestAnimationFrame);
        return grey() === 120;
    }"""
    assert user.page.evaluate(lone_pixel_is_shown)


def test_names_stay_text_and_an_unreadable_photo_gets_a_message(serve, visit):
    name = "<img src=x onerror=alert(1)> & 猫 #1%20?.png"
    label = "<b>bold</b>"
    save_photo(f"photos/{name}")
    Path("photos/broken.jpg").write_text("no photo")
    user = visit(serve())
    user.sees(name)
    user.add_class(label)
    user.click(LEFT)
    user.saved(objects=1)
    assert marks(name).objects[0].label == label
    expect(user.page.locator("b, img[onerror]")).to_have_count(0)

    user.page.once("dialog", lambda dialog: dialog.accept("plain"))
    user.button("Rename the class").click()
    expect(user.objects).to_contain_text(["plain"])
    user.button("Remove the class").click()
    expect(user.toasts.get_by_role("alert")).to_contain_text("plain")

    user.press("ArrowRight")
    expect(user.page.locator("#notice")).to_contain_text("Cannot read")


def test_the_marks_of_a_deleted_photo_can_be_taken_back(photos, serve, visit):
    folder = marked_folder()
    Path("photos/a.png").unlink()
    user = visit(serve())
    expect(user.page.locator("#photo-total")).to_have_text("5 photos")
    user.page.get_by_label("Which photos").select_option("marked")
    user.button("Remove its marks").click()
    expect(user.page.locator("#photo-total")).to_have_text("0 photos")
    assert not references.has_references(folder)


def test_a_long_list_holds_only_the_rows_on_screen(serve, visit):
    save_photo("photo.png")
    Path("photos").mkdir()
    for number in range(500):
        Path(f"photos/{number:03}.png").hardlink_to("photo.png")
    user = visit(serve())
    expect(user.page.locator("#photo-total")).to_have_text("500 photos")
    user.page.locator("#photo-list").evaluate("(list) => { list.scrollTop = list.scrollHeight }")
    user.open("499.png")
    assert user.listed.count() < 30
    user.press("ArrowLeft")
    user.sees("498.png")
    user.page.get_by_label("Search by name").fill("123")
    expect(user.listed).to_have_text(["123.png"])
