"""Where and how models run."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from cgics_graph.errors import SetupError
from cgics_graph.models import registry

P = ParamSpec("P")
T = TypeVar("T")
# Only CUDA's allocator has an error class of its own. These are the words of cuBLAS, Metal and the CPU's allocator.
_OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|can't allocate memory|not enough memory")
_NO_GPU = re.compile(r"no NVIDIA driver|No (CUDA|HIP) GPUs|forked subprocess")
_USE_THE_CPU = "To run on the CPU, set segmenter.device to cpu."


def exclusive(work: Callable[P, T]) -> Callable[P, T]:
    """Run `work` on the process's one compute thread, without gradients.

    One model call already fills the device. Taking turns on a single thread means that nothing is
    computed twice, models need no locks, and answers do not depend on what else is running.
    Running out of memory, if `work` does not recover from it, is a `SetupError`.
    """
    quiet = torch.no_grad()(work)

    @functools.wraps(work)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if registry.compute.is_current:
            return quiet(*args, **kwargs)
        try:
            return registry.compute.run(lambda: quiet(*args, **kwargs))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            reason = str(error)
        # Raised out here, the error does not keep the failed call's frames alive, and their tensors with them.
        raise SetupError(_memory_advice(reason))

    return call


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _memory_advice(reason: str) -> str:
    first_sentences = ". ".join(reason.split(". ")[:3]).partition("\n")[0]
    return (
        f"The model does not fit in the free memory ({first_sentences or 'out of memory'}). "
        "If vLLM shares the GPU, start it with a lower --gpu-memory-utilization, such as 0.6 on a 24 GB card. "
        "Otherwise stop what else uses the memory, lower segmenter.cache_mb, or set segmenter.device to another device."
    )


def pick_device(name: str) -> torch.device:
    """The device that `name` means. A GPU that is there but unusable is an error, never a reason to take the CPU."""
    wants_cuda = name == "auto" or name.startswith("cuda")
    if wants_cuda and (fault := driver_fault()):
        raise SetupError(
            f"There is a GPU, but PyTorch {torch.__version__} cannot use it: {fault} Update the NVIDIA driver, or "
            f"install a build of PyTorch for the CUDA version that `nvidia-smi` shows. {_USE_THE_CPU}"
        )
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(name)
    missing_gpu = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_gpu or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise SetupError(f"The device {name} is not available to PyTorch. Set segmenter.device to auto or cpu.")
    if device.type != "cpu" and getattr(torch, device.type)._is_in_bad_fork():
        raise SetupError(
            f"This process was forked after its parent had used {device.type}, and PyTorch cannot use it in such a "
            f"child. Start workers with multiprocessing's 'spawn' method, or fork before the first call. {_USE_THE_CPU}"
        )
    if device.type == "cuda":
        _check_kernels(device)
    return device


def driver_fault() -> str | None:
    """Why PyTorch cannot use this machine's NVIDIA GPU. None if it can, or if there is none."""
    return registry.notes.get("driver fault", _find_driver_fault)


def _find_driver_fault() -> str | None:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    reasons = [str(warning.message) for warning in warned if "CUDA" in str(warning.message)]
    if not reasons and torch.backends.cuda.is_built():
        # PyTorch warns only the first caller in a process, who may have been the host. Starting CUDA says it again.
        try:
            torch.cuda.init()
        except RuntimeError as error:
            reasons = [str(error)]
    if not reasons or _NO_GPU.search(reasons[0]):
        return None
    return reasons[0].partition(" Please ")[0].partition(" (Triggered")[0]


def _check_kernels(device: torch.device) -> None:
    built_for = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built_for:  # ROCm names its architectures otherwise
        return
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < min(built_for):
        raise SetupError(
            f"PyTorch {torch.__version__} has no kernels for this GPU, of compute capability {major}.{minor}. "
            f"Install a build of PyTorch for an older CUDA version. {_USE_THE_CPU}"
        )


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is many times slower than float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # every CPU with AMX has it too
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
