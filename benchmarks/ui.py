"""How quickly `cgics ui` answers, in headless Chromium on the same machine.

python benchmarks/ui.py outline          # from a click to its outline on screen, with SAM 2.1
python benchmarks/ui.py folder 20000     # the first screen and the server's memory, with and without results
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from skimage import data

from cgics_graph.batch import reviewing
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.records import JOURNAL, LabelledInstance, output_paths, stamp
from cgics_graph.io.files import json_line

PATIENCE_MS = 600_000
LINKS_A_FILE = 10_000  # file systems limit them
# Two rows of scikit-image's coins, as fractions of the photo.
COINS = [(x, 0.17) for x in (0.12, 0.26, 0.4, 0.56, 0.72, 0.87)] + [
    (x, 0.41) for x in (0.12, 0.27, 0.4, 0.54, 0.7, 0.87)
]
TIME_CLICK = """async ([x, y]) => {
    const { canvas, viewport } = await import("/static/js/stage.js");
    const frame = canvas.getBoundingClientRect();
    const [left, top] = viewport.toScreen([x * viewport.size[0], y * viewport.size[1]]);
    window.timed = new Promise((resolve) => {
        let clicked;
        canvas.addEventListener("pointerup", (event) => { clicked = event.timeStamp }, { once: true });
        const painted = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - clicked)));
        new MutationObserver(painted).observe(document.getElementById("objects"), { childList: true });
    });
    return [frame.left + left, frame.top + top];
}"""


@contextmanager
def server(root: Path) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "cgics_graph", "ui", str(root / "photos"), "--out", str(root / "out")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.kill()


def outline(page: Page, root: Path) -> None:
    for size in ((768, 606), (4000, 3156)):
        Image.fromarray(data.coins()).resize(size).save(root / "photos" / f"{size[0]}.jpg")
    with server(root) as (address, _):
        page.goto(address)
        page.get_by_label("Add a class").fill("coin")
        page.keyboard.press("Enter")
        for name in ("768.jpg", "4000.jpg"):
            page.get_by_title(name).click()
            page.locator("#photo-name").get_by_text(name).wait_for()
            page.locator("#stage[data-ready=true]").wait_for()
            times = []
            for coin in COINS:
                page.mouse.click(*page.evaluate(TIME_CLICK, list(coin)))
                times.append(page.evaluate("timed"))
                page.locator("#saving[data-state=saved]").wait_for()
            print(f"{name}: median {median(times):.0f} ms, longest {max(times):.0f} ms, of {len(times)} clicks")


def add_photos(root: Path, count: int) -> list[str]:
    names = [f"{number:05}.jpg" for number in range(count)]
    for number, name in enumerate(names):
        if number % LINKS_A_FILE == 0:
            original = root / "photos" / name
            Image.fromarray(data.coffee()).save(original)
        else:
            (root / "photos" / name).hardlink_to(original)
    return names


def add_results(root: Path, names: list[str]) -> None:
    """One real record, copied for every photo with a score of its own."""
    folder = ResultFolder(root / "out")
    follow(folder, [root / "photos"])
    square = np.pad(np.ones((200, 200), bool), ((100, 100), (200, 200)))
    model = reviewing.correct(folder, names[0], [LabelledInstance.of(square, label="cup", score=1)])
    with folder.editing() as edit:
        edit.update_job(made_with={"benchmark": True})
    scores = np.random.default_rng(0).random(len(names))
    with (folder.path / JOURNAL).open("ab") as journal:
        for name, score in zip(names[1:], scores.tolist(), strict=False):
            mask = output_paths(name)["mask"]
            shutil.copyfile(folder.path / str(model.mask), folder.path / mask)
            source = str(root / "photos" / name)
            photo = {"id": name, "name": name, "query": source, "source": source, "stamp": stamp(source)}
            journal.write(json_line(model.changed(**photo, mask=mask, verdict="predicted", guidance="", score=score)))


def first_screen(page: Page, root: Path, title: str) -> None:
    launched = time.monotonic()
    with server(root) as (address, pid):
        opened = time.monotonic()
        page.goto(address)
        page.wait_for_function("() => document.getElementById('photo-size').textContent")
        shown = time.monotonic()
        page.evaluate("async () => { await (await import('/static/js/api.js')).post('rescan') }")
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        page.goto("about:blank")
    now, peak = (int(status[key].split()[0]) // 1024 for key in ("VmRSS", "VmHWM"))
    print(f"{title}: address after {opened - launched:.1f} s, first photo {shown - opened:.1f} s later; ", end="")
    print(f"{now} MB, at most {peak} MB")


def folder(page: Page, root: Path, count: int) -> None:
    # The outlining model is left unloaded: its memory is the same for any folder, and would hide the rest.
    page.route("**/api/look*", lambda route: route.fulfill(json={}))
    names = add_photos(root, count)
    first_screen(page, root, f"{count} new photos")
    add_results(root, names)
    first_screen(page, root, f"{count} results")


def main(what: str, count: str = "20000") -> None:
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        root = Path(temporary).resolve()
        (root / "photos").mkdir()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 860})
        page.set_default_timeout(PATIENCE_MS)
        if what == "outline":
            outline(page, root)
        else:
            folder(page, root, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
