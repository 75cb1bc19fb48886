"""Checks of a set-up. A failed one says how to fix it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from skimage import data

from cgics_graph.errors import CgicsError, SetupError
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_examples
from cgics_graph.method.records import Ask
from cgics_graph.mllm import load_proposer
from cgics_graph.mllm.embedded import MODEL
from cgics_graph.models.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.hub import cached, check_access
from cgics_graph.segmenters.backends import choose
from cgics_graph.segmenters.lite import models as lite
from cgics_graph.settings import SegmenterSettings, Settings

TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    needed: bool
    """Whether a run with these settings depends on it."""


def _check(name: str, probe: Callable[[], str], needed: bool = True) -> Check:
    try:
        return Check(name, True, probe(), needed)
    except CgicsError as error:
        return Check(name, False, str(error), needed)


def diagnose(settings: Settings, verify: bool = False) -> Iterator[Check]:
    segmenter, backend = settings.segmenter, settings.segmenter.backend
    yield (device := _check("device and precision", lambda: _device(segmenter)))
    if not device.ok:
        return
    if backend == "auto":
        yield (choice := _check("back end", lambda: "{}, because {}".format(*choose(segmenter))))
        backend = choice.detail.partition(",")[0]  # type: ignore[assignment]
    yield _check("sam3 weights", lambda: _weights(segmenter.weights), backend == "sam3")
    yield _check("sam3-meta", lambda: _meta(segmenter), backend == "sam3-meta")
    yield _check(
        "lite weights", lambda: _weights(lite.DETECTOR, lite.FEATURES, lite.OUTLINER, lite.WORDS), backend == "lite"
    )
    if settings.mllm.base_url:
        yield _check("endpoint", lambda: _endpoint(settings))
    else:
        yield _check("embedded MLLM (set mllm.base_url for another)", lambda: _weights(settings.mllm.model or MODEL))
    if verify:
        yield _check("sam3, tuned against stock float32", lambda: _verify(segmenter))


def _device(settings: SegmenterSettings) -> str:
    device = pick_device(settings.device)
    hint = ". For SAM3 at speed, use a GPU and a CUDA build of PyTorch" * (device.type == "cpu")
    return f"{device}, {dtype_name(pick_dtype(settings.dtype, device))}{hint}"


def _weights(*names: str, file: str = "model.safetensors") -> str:
    for name in names:
        check_access(name, file)
    return "; ".join(f"{name} {'is on disk' if cached(name, file) else 'will be downloaded'}" for name in names)


def _meta(settings: SegmenterSettings) -> str:
    if find_spec("sam3") is None:
        raise SetupError("Not installed. Only sam3-meta needs it: see https://github.com/facebookresearch/sam3.")
    return _weights(settings.weights, file="sam3.pt")


def _endpoint(settings: Settings) -> str:
    """A real request, since a model that is listed may still not take pictures."""
    (example,) = load_examples([{"image": data.chelsea(), "box": (0, 0, 400, 300)}])
    reply = load_proposer(settings).propose(example, Ask(kind="initial"), settings.search)
    if not reply.concepts:
        raise SetupError(f"{settings.mllm.model} gave no concept for a cat: {reply.text[:200]!r}. Try another model.")
    return f"{settings.mllm.model} calls a cat: {', '.join(reply.concepts)}"


@exclusive
def _verify(settings: SegmenterSettings) -> str:
    from cgics_graph.segmenters.sam3 import stock
    from cgics_graph.segmenters.sam3.network import match_meta
    from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter, fetch_weights, load_parts

    path, photo = fetch_weights(settings.weights), load_photo(data.chelsea())
    prompts = {"text": [], "text and box": [(0.0, 0.0, 0.9, 1.0)]}
    tuned = Sam3Segmenter(*load_parts(path), settings)
    actual = [tuned.ground(photo, ["cat"], boxes)[0] for boxes in prompts.values()]
    tokens, device, dtype = tuned.token_ids("cat"), tuned.network.device, dtype_name(tuned.network.dtype)
    del tuned  # one model in memory at a time
    model = match_meta(load_parts(path)[0]).to(device)
    encoded = stock.stock_encode(model, photo.pixels)
    found = [
        stock.agreement(a, stock.stock_ground(model, encoded, tokens, b))
        for a, b in zip(actual, prompts.values(), strict=True)
    ]
    report = f"in {dtype}, " + "; ".join(
        f"{prompt}: " + ", ".join(f"{name} {value:.2g}" for name, value in figures.items())
        for prompt, figures in zip(prompts, found, strict=True)
    )
    # On a GPU, PyTorch's float32 convolutions use TF32 by default.
    tolerance = max(TOLERANCES[dtype], 0.01 * (device.type == "cuda"))
    if not np.all([figures["semantic"] < tolerance for figures in found]):
        raise SetupError(f"They disagree {report}. Try segmenter.dtype=float32 and segmenter.compile=false.")
    return f"relative errors {report}"
