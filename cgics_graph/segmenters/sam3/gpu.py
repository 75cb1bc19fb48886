"""Keeping a GPU fed: transfers that do not wait for it, and stages that are launched in one call."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Stage = Callable[..., tuple[Tensor, ...]]
MAX_RECORDINGS = 64
"""Each recording keeps its outputs' memory, so rarer shapes than these run unrecorded."""


def upload(values: Any, dtype: type, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait for all the work queued on the GPU. One from pinned memory does not."""
    tensor = torch.from_numpy(np.array(values, dtype))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensor: Tensor) -> np.ndarray:
    """The only place where SAM3's passes wait for the device."""
    return tensor.cpu().numpy()


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]


class Launcher:
    """Runs a stage: a function from tensors to tensors that reads no value on the host.

    Python takes longer to launch a stage's hundreds of kernels than a fast GPU takes to run them. With `record`,
    on CUDA, each stage is recorded once for each shape of its inputs, as a CUDA graph, and replayed from then on.
    """

    def __init__(self, device: torch.device, record: bool) -> None:
        self._device = device
        self.records = record and device.type == "cuda"
        self._recordings: dict[Hashable, _Recording] = {}
        self._inputs: dict[Hashable, Tensor] = {}
        if self.records:
            self._stream = torch.cuda.Stream(device)
            self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, stage: Stage, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not self.records:
            return stage(*inputs)
        key = (stage.__name__, *(tensor.shape for tensor in inputs))
        if key not in self._recordings and len(self._recordings) >= MAX_RECORDINGS:
            return stage(*inputs)
        with torch.cuda.device(self._device):
            if key not in self._recordings:
                self._recordings[key] = self._record(stage, inputs)
            recording = self._recordings[key]
            for place, tensor in zip(recording.inputs, inputs, strict=True):
                place.copy_(tensor)
            recording.graph.replay()
            # Recordings share their working memory, so the next replay of any of them may overwrite these.
            return tuple(output.clone() for output in recording.outputs)

    def stop_recording(self) -> None:
        """Give back the memory that recordings hold."""
        self.records = False
        self._recordings.clear()
        self._inputs.clear()

    def _record(self, stage: Stage, inputs: tuple[Tensor, ...]) -> _Recording:
        places = [
            self._inputs.setdefault((position, tensor.shape, tensor.dtype), tensor.clone()).copy_(tensor)
            for position, tensor in enumerate(inputs)
        ]

        # Libraries choose kernels and set up workspaces on a first call, which cannot be part of a recording.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            stage(*places)

        # A host application may be using the GPU from other threads, which the default mode forbids.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = stage(*places)
        return _Recording(graph, places, outputs)
