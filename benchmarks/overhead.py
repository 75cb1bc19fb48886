"""Everything but the models: start-up, the graph, readers, exporters, viewers and a job's bookkeeping.

Models are scripted. Prints JSON, in seconds.
"""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from mcp import Client
from PIL import Image, ImageDraw
from rich.console import Console
from skimage import data

from cgics_graph import Settings, build_graph, to_json
from cgics_graph.agents.mcp import mcp_server
from cgics_graph.batch.export import FORMATS, export
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.job import label_photos
from cgics_graph.batch.labelling import Labeller, objects_of
from cgics_graph.batch.pictures import drawn
from cgics_graph.batch.review import write_review
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_examples
from cgics_graph.pages.trace import trace_page
from cgics_graph.profiles.sources import Source
from cgics_graph.segmenters import Answer
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from cgics_graph.tracing import terminal
from cgics_graph.tracing.replay import replay

seconds: dict[str, float] = {}
SCORES = {"a": (0.75, 0.9), "b": (0.7, 0.8), "j": (0.9, 0.92)} | dict.fromkeys("cdefghiklm", (0.4, 0.5))
MODELS = {
    "proposer": ScriptedProposer(list("abcde"), {"a": list("fghi"), "b": list("jklm")}),
    "make_segmenter": lambda: ScriptedSegmenter(SCORES),
}
GRAPH = build_graph(proposer=MODELS["proposer"], segmenter=ScriptedSegmenter(SCORES))


def timed(name: str, work: Any, *arguments: Any, repeats: int = 1, **options: Any) -> Any:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(*arguments, **options)
        times.append(time.perf_counter() - start)
    seconds[name] = round(statistics.median(times), 4)
    return result


def job(photos: str, out: str) -> Any:
    return label_photos([Path(photos)], Source.load(toy_input()["references"]), Path(out), Settings(), **MODELS)


def start_up() -> None:
    for name, arguments in {
        "import cgics_graph": ["-c", "import cgics_graph"],
        "import the graph": ["-c", "from cgics_graph import graph"],
        "cgics --help": ["-m", "cgics_graph", "--help"],
    }.items():
        timed(name, subprocess.check_output, [sys.executable, *arguments], repeats=5)


def graph_and_viewers() -> None:
    timed("graph, 3 requests and 13 candidates", GRAPH.invoke, toy_input(), repeats=100)
    given = toy_input(references=20)
    trace = timed("graph, 20 references, thumbnails", GRAPH.invoke, given, context={"trace": {"thumbnails": True}})[
        "trace"
    ]
    with Path(os.devnull).open("w") as nowhere:
        for name, view in (("show", lambda: terminal.show(trace)), ("diff", lambda: terminal.diff(trace, trace))):
            timed(f"trace {name}, 260 nodes", lambda v=view: Console(file=nowhere).print(v()))
    timed("trace html, 260 nodes", trace_page, trace)
    timed("trace replay, 260 nodes", replay, trace)


def many_objects() -> None:
    """The query's 2,000 bright squares come from the segmenter as one mask, which the graph must split."""

    class Semantic(ScriptedSegmenter):
        def segment(self, query: Any, prompt: Any, settings: Any) -> Answer:
            return Answer(0.9, semantic=query.pixels[..., 0] > 127)

    cell = np.pad(np.full((30, 30), 255, np.uint8), 5)
    given = toy_input() | {"query": np.tile(cell, (40, 50)), "concepts": ["a"]}
    out = timed("graph, 2000 objects", build_graph(segmenter=Semantic(SCORES)).invoke, given, repeats=3)
    timed("to_json, 2000 objects", to_json, out)


def readers_and_exporters(size: str, size_wh: tuple[int, int], pieces: int) -> None:
    (width, height), across, name = size_wh, int(np.ceil(pieces**0.5)), f"{size}, {pieces} pieces"
    corners = np.array([(0.1, 0.1), (0.9, 0.2), (0.5, 0.9)])
    shapes = [(corners + divmod(i, across)) / across * size_wh for i in range(pieces)]
    mask = Image.new("L", size_wh)
    for shape in shapes:
        ImageDraw.Draw(mask).polygon(shape.ravel().tolist(), 255)
    mask.save("mask.png"), mask.save("mask.jpg")
    Image.fromarray(data.coffee()).resize(size_wh).save("photo.jpg")
    records = [{"image_id": 1, "category_id": 1, "segmentation": [shape.ravel().tolist()]} for shape in shapes]
    images = [{"id": 1, "file_name": "photo.jpg", "width": width, "height": height}]
    polygons = "".join(f'<polygon label="a" points="{";".join(f"{x},{y}" for x, y in s)}"/>' for s in shapes)
    image = f'<image name="photo.jpg" width="{width}" height="{height}">{polygons}</image>'
    for file, text in {
        "coco.json": json.dumps({"images": images, "annotations": records, "categories": [{"id": 1, "name": "a"}]}),
        "labelme.json": json.dumps({"shapes": [{"label": "a", "points": shape.tolist()} for shape in shapes]}),
        "yolo.txt": "\n".join("0 " + " ".join(map(str, (shape / size_wh).flat)) for shape in shapes),
        "cvat.xml": f"<annotations>{image}</annotations>",
    }.items():
        Path(file).write_text(text)
    photo = timed(f"read a JPEG photo, {size}", load_photo, "photo.jpg")
    for file in ("mask.png", "mask.jpg", "coco.json", "labelme.json", "yolo.txt", "cvat.xml"):
        timed(f"read {file}, {name}", load_examples, [{"image": photo, "mask": file}])
    timed(f"job on one photo, {name}", job, "mask.jpg", name)
    for kind in FORMATS:
        shutil.rmtree(Path(name, "export"), ignore_errors=True)
        timed(f"export {kind}, {name}", export, ResultFolder(Path(name)), [kind])


def mcp_call() -> None:
    (reference,) = toy_input()["references"]
    Image.fromarray(reference["image"]).save("a.png"), Image.fromarray(reference["mask"]).save("b.png")

    async def call() -> None:
        async with Client(mcp_server(["."], GRAPH)) as client:
            arguments = {"query": "a.png", "reference_image": "a.png", "reference_mask": "b.png"}
            assert not (await client.call_tool("segment_by_example", arguments)).is_error

    timed("MCP session with one call, in process", lambda: asyncio.run(call()), repeats=5)


def bookkeeping(count: int) -> None:
    """Reading, writing and resuming alone: every photo gets the same ready-made object."""
    photos, out, photo = f"photos-{count}", f"out-{count}", Path("a.png").read_bytes()
    Path(photos).mkdir()
    for i in range(count):
        Path(photos, f"{i}.png").write_bytes(photo)

    objects = objects_of(GRAPH.invoke(toy_input()))

    def label_many(self: Any, tasks: Any) -> Any:
        return [drawn(blank.changed(size_hw=objects[0].size_hw), objects, ["target"], None) for blank, _ in tasks]

    with patch.object(Labeller, "label_many", label_many):
        timed(f"job bookkeeping, {count} photos", job, photos, out)
        timed(f"resume, {count} photos", job, photos, out)
    timed(f"review page, {count} photos", write_review, ResultFolder(Path(out)))


if __name__ == "__main__":
    start_up()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        graph_and_viewers()
        many_objects()
        for case in (
            ("thumbnail", (128, 96), 1),
            ("5 MP", (2580, 1935), 2000),
            ("50 MP", (8160, 6120), 1),
            ("50 MP", (8160, 6120), 2000),
        ):
            readers_and_exporters(*case)
        mcp_call()
        for photos in (500, 5_000, 50_000):
            bookkeeping(photos)
    print(json.dumps(seconds, indent=1))
