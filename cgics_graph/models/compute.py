"""Where and how models run."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

import torch

from cgics_graph.errors import SetupError

P = ParamSpec("P")
T = TypeVar("T")
_THREAD = "cgics-compute"
_worker = ThreadPoolExecutor(1, thread_name_prefix=_THREAD)


def exclusive(work: Callable[P, T]) -> Callable[P, T]:
    """Run `work` on the process's one compute thread, without gradients.

    One model call already fills the device. Taking turns on a single thread means that nothing is
    computed twice, models need no locks, and answers do not depend on what else is running.
    """
    quiet = torch.no_grad()(work)

    @functools.wraps(work)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if threading.current_thread().name.startswith(_THREAD):
            return quiet(*args, **kwargs)
        return _worker.submit(quiet, *args, **kwargs).result()

    return call


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(name)
    missing_gpu = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_gpu or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise SetupError(f"The device {name} is not available to PyTorch. Set segmenter.device to auto or cpu.")
    return device


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is many times slower than float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        cpu = torch.cpu.get_capabilities()
        native = device.type == "cpu" and bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def narrow(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Store the weights of matrix products in `dtype`. Norms and embeddings keep float32."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            module.to(dtype)
            if module.weight.ndim == 4:
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
