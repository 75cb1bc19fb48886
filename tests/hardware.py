"""Stand-ins for hardware that a test machine may lack. Each acts on the thread that enters it."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class Bfloat16Products(TorchDispatchMode):
    """Multiplies bfloat16 values, sums in float32 and rounds the result, as the hardware does, at float32's speed."""

    PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.convolution, aten._scaled_dot_product_flash_attention_for_cpu)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket not in self.PRODUCTS or args[0].dtype != torch.bfloat16:
            return op(*args, **kwargs or {})
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs or {}))
        result = op(*args, **kwargs)
        return result.bfloat16() if torch.is_tensor(result) else (result[0].bfloat16(), *result[1:])


class OneDevice(TorchDispatchMode):
    """Refuses to mix devices where CUDA would, which the `meta` device often lets pass."""

    CROSSINGS = (aten.copy_, aten.index)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        devices = {t.device for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim}
        assert len(devices) < 2 or op.overloadpacket in self.CROSSINGS, f"{op} mixes {devices}"
        return op(*args, **kwargs or {})


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph on the CPU: a replay repeats the recorded kernels on the same memory, and runs no other Python."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.kernels.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        for op, args, kwargs, result in self.kernels:
            for place, value in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if torch.is_tensor(place) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


def emulate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    for name in ("Stream", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock())
