"""lite with real weights, on scikit-image's photographs, which nothing was tuned on. Prints JSON.

Unless a name says otherwise, models are loaded and caches are empty.
"""

import io
import json
import resource
import time
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image, ImageDraw
from skimage import data

from cgics_graph import Settings, build_graph, fit
from cgics_graph.batch.labelling import Labeller
from cgics_graph.batch.records import Result
from cgics_graph.cli.demo import ASTRONAUT_BOX
from cgics_graph.mllm import load_proposer
from cgics_graph.mllm.embedded import MODEL
from cgics_graph.models import hub
from cgics_graph.runtime.scorer import memory_of
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.lite import models

SETTINGS = Settings(segmenter={"backend": "lite"})
GRAPH = build_graph(SETTINGS)
PERSON = {"image": data.astronaut(), "box": ASTRONAUT_BOX, "label": "person"}
CUP = {"image": data.coffee(), "box": (170, 15, 412, 305), "label": "cup"}
CAT = {"image": data.chelsea(), "box": (0, 0, 400, 300), "label": "cat"}


def timed(work: Any, *arguments: Any, empty: bool = True) -> float:
    if empty:
        segmenter = load_segmenter(SETTINGS.segmenter)
        for cache in (segmenter.cache, memory_of(segmenter), load_proposer(SETTINGS).cache):
            cache.clear()
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def jpeg(pixels: np.ndarray, size_wh: tuple[int, int] = (640, 480)) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").resize(size_wh).save(buffer, "jpeg", quality=90)
    return buffer.getvalue()


def episode(query: bytes, references: int = 1) -> None:
    shifted = [PERSON | {"image": np.roll(PERSON["image"], shift, 1)} for shift in range(references)]
    GRAPH.invoke({"references": shifted, "query": query})


def folder(references: list[Any], photos: list[bytes]) -> tuple[float, list[float]]:
    """A job's work on its first photo, search included, and on each further one."""
    labeller, blank = Labeller(SETTINGS), Result(query="q", name="q", source="q", status="error")

    def first() -> None:
        profile = fit(references, SETTINGS)
        labeller.inputs = {label: {"profile": profile, "label": label} for label in profile.labels}
        labeller.label(blank, photos[0])

    return timed(first), [timed(labeller.label, blank, photo, empty=False) for photo in photos[1:]]


@torch.no_grad()
def stock(query: bytes) -> dict[str, float]:
    """The same models in float32, as their model cards call them. SmolVLM is spared its image splitting."""
    reference, seconds = Image.fromarray(PERSON["image"]), {}
    photos = [reference, Image.open(io.BytesIO(query))]

    def measure(name: str, kind: Any, call: Any) -> None:
        processor = hf.AutoProcessor.from_pretrained(hub.fetch(name))
        model = hub.load_model(kind, hub.fetch(name), dtype=torch.float32)
        seconds[name] = min(timed(call, processor, model, empty=False) for _ in range(2))

    def name(processor: Any, model: Any) -> None:
        content = [{"type": "image"}, {"type": "text", "text": "What is the main object? Answer with one noun."}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=text, images=[reference], do_image_splitting=False, return_tensors="pt")
        model.generate(**inputs, num_beams=5, num_return_sequences=5, max_new_tokens=5)

    def on_both(**options: Any) -> Any:
        return lambda processor, model: [model(**processor(images=p, return_tensors="pt", **options)) for p in photos]

    measure(MODEL, hf.AutoModelForImageTextToText, name)
    measure(models.DETECTOR, hf.DetrForObjectDetection, on_both())
    measure(models.FEATURES, hf.Dinov2Model, on_both(size={"height": 518, "width": 518}, do_center_crop=False))
    measure(models.OUTLINER, hf.Sam2Model, on_both(input_boxes=[[list(ASTRONAUT_BOX)]]))
    return seconds


def main() -> None:
    man = data.camera()
    small, seconds = jpeg(man), {}
    far = np.pad(man, ((200, 824), (900, 124)), "edge")  # which earns a close-up
    seconds["load lite"] = timed(load_segmenter, SETTINGS.segmenter, empty=False)
    seconds["cold invoke, loading the MLLM"] = timed(episode, small)
    seconds["invoke"] = min(timed(episode, small) for _ in range(2))
    seconds["invoke, same input again"] = timed(episode, small, empty=False)
    for name, size in (("thumbnail", (96, 72)), ("12 MP", (4000, 3000)), ("50 MP", (8160, 6120))):
        seconds[f"invoke, {name} query"] = timed(episode, jpeg(man, size))
    seconds["invoke, small target"] = timed(episode, jpeg(far))
    for count in (5, 20):
        seconds[f"invoke, {count} references"] = timed(episode, small, count)
    pieces = Image.new("L", (512, 512))
    for i in range(2000):
        ImageDraw.Draw(pieces).circle((i % 50 * 10 + 6, i // 50 * 12 + 6), 1, 255)
    many = {"references": [{"image": PERSON["image"], "mask": pieces}], "query": small}
    seconds["invoke, mask of 2,000 pieces"] = timed(GRAPH.invoke, many)
    seconds["fit"] = timed(fit, [PERSON], SETTINGS)

    photos = [
        small,
        jpeg(man[:, ::-1]),
        jpeg(data.rocket()),
        jpeg(data.chelsea()[:, ::-1]),
        jpeg(data.coffee()[:, ::-1]),
    ]
    first, (present, *absent, large) = folder([PERSON], [*photos, jpeg(man[:, ::-1], (4000, 3000))])
    seconds |= {"folder, first photo": first, "further, target present": present, "further, 12 MP": large}
    seconds["further, small target"] = folder([PERSON], [small, jpeg(far)])[1][0]
    seconds["further, target absent"] = float(np.mean(absent))
    seconds["further, three classes"] = float(np.mean(folder([PERSON, CUP, CAT], photos)[1]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    baseline = stock(small)
    ratios = {
        "stock_over_ours": sum(baseline.values()) / seconds["invoke"],
        "12_mp_over_small": seconds["invoke, 12 MP query"] / seconds["invoke"],
        "12_mp_over_small_in_a_folder": large / present,
        "further_over_first_present": present / first,
        "further_over_first_small": seconds["further, small target"] / first,
        "further_over_first_absent": seconds["further, target absent"] / first,
        "three_classes_over_one": seconds["further, three classes"] / np.mean([present, *absent]),
    }
    print(json.dumps({"ratios": ratios, "seconds": seconds, "stock_seconds": baseline, "peak_gb": peak}, indent=1))


if __name__ == "__main__":
    main()
