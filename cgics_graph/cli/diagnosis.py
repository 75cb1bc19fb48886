"""Checks of a set-up. A failed one says how to fix it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from skimage import data

from cgics_graph.errors import CgicsError, SetupError
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_examples
from cgics_graph.method.records import Ask
from cgics_graph.mllm import load_proposer
from cgics_graph.mllm.embedded import MODEL
from cgics_graph.models.compute import driver_fault, dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.hub import cached, check_access
from cgics_graph.segmenters import lite
from cgics_graph.segmenters.backends import choose
from cgics_graph.segmenters.sam3.weights import CHECKPOINT, fetch_weights, weights_file
from cgics_graph.settings import SegmenterSettings, Settings

TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
TF32_TOLERANCE = 0.01
"""On a GPU, PyTorch's float32 convolutions use TF32 by default."""
GIB = 2**30
SAM3_MIN_GIB = {"float32": 4.0, "bfloat16": 2.5}
"""SAM3's weights take 3.1 GiB in float32 and 1.7 in bfloat16. The rest is for one photo and one phrase at a time."""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    needed: bool
    """Whether a run with these settings depends on it."""

    @property
    def verdict(self) -> str:
        if self.ok:
            return "ok"
        return "FAIL" if self.needed else "note"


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
    if pick_device(segmenter.device).type == "cuda":
        yield _check("GPU memory", lambda: _gpu_memory(segmenter, backend))
    elif fault := driver_fault():  # the CPU was asked for by name, so a run does not need the GPU
        yield Check("GPU", False, f"PyTorch cannot use it: {fault}", needed=False)
    yield _check("sam3 weights", lambda: _sam3_weights(segmenter.weights), backend == "sam3")
    if backend == "sam3-meta":
        yield _check("sam3-meta", lambda: _meta(segmenter))
    yield _check("lite weights", lambda: _weights(*lite.NAMES), backend == "lite")
    if settings.mllm.base_url:
        yield _check("endpoint", lambda: _endpoint(settings))
    else:
        yield _check("embedded MLLM (set mllm.base_url for another)", lambda: _weights(settings.mllm.model or MODEL))
    if verify:
        yield _check("sam3, tuned against stock float32", lambda: _verify(segmenter))


def _device(settings: SegmenterSettings) -> str:
    device = pick_device(settings.device)
    found = f"{device}, {dtype_name(pick_dtype(settings.dtype, device))}"
    if device.type == "cpu":
        return f"{found}. For SAM3 at speed, use a GPU and a CUDA build of PyTorch"
    return found


def _gpu_memory(settings: SegmenterSettings, backend: str) -> str:
    device = pick_device(settings.device)
    remedy = "Stop what else uses the GPU. If that is vLLM, start it with a lower --gpu-memory-utilization."
    try:
        free, total = torch.cuda.mem_get_info(device)
    except RuntimeError as error:  # asking starts CUDA in this process, which itself takes memory
        raise SetupError(f"CUDA cannot start on {device} ({str(error).splitlines()[0]}). {remedy}") from error
    found = f"{free / GIB:.1f} of {total / GIB:.1f} GiB free on {torch.cuda.get_device_name(device)}"
    needed = SAM3_MIN_GIB[dtype_name(pick_dtype(settings.dtype, device))]
    if backend.startswith("sam3") and free < needed * GIB:
        raise SetupError(f"{found}, and SAM3 needs at least {needed:g}. {remedy}")
    return found


def _sam3_weights(name: str) -> str:
    return _weights(name, file=weights_file(name))


def _weights(*names: str, file: str = "model.safetensors") -> str:
    for name in names:
        check_access(name, file)
    return "; ".join(f"{name} {'is on disk' if cached(name, file) else 'will be downloaded'}" for name in names)


def _meta(settings: SegmenterSettings) -> str:
    from cgics_graph.segmenters.sam3.meta import import_meta

    import_meta(pick_dtype(settings.dtype, pick_device(settings.device)))
    return _weights(settings.weights, file=CHECKPOINT)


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
    from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter, load_parts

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
    tolerance = max(TOLERANCES[dtype], TF32_TOLERANCE) if device.type == "cuda" else TOLERANCES[dtype]
    if not np.all([figures["semantic"] < tolerance for figures in found]):
        raise SetupError(f"They disagree {report}. Try segmenter.dtype=float32 and segmenter.compile=false.")
    return f"relative errors {report}"
