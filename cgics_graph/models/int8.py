"""Matrix products in 8-bit integers on x86 CPUs, through the oneDNN kernels that ship with PyTorch."""

import torch
from torch import Tensor, nn

from cgics_graph.models.compute import pick_dtype

# Without VNNI, a CPU sums two products in 16 bits. Weights of 7 bits keep that sum from saturating.
WEIGHT_LIMIT = 63
INPUT_LIMIT = 127
INPUT_ZERO = 128
UNSIGNED_LIMIT = 255
SMALLEST_SCALE = 1e-8
# In a narrower layer, converting the input and the output costs as much as the product saves.
NARROWEST = 192
# The kernels' last arguments: an unscaled float32 result, with no activation applied.
_AS_FLOAT32: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")


def suits(device: torch.device, dtype_setting: str) -> bool:
    """Whether to use int8: only where it is the fastest, and the user has not asked for a precision.

    A CPU that has bfloat16 is faster in that, since it need not convert each product's input and output.
    """
    fast = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return fast and dtype_setting == "auto" and pick_dtype("auto", device) == torch.float32


class Int8Linear(nn.Module):
    """Each row of the weights and each token has its own scale, so a transformer's few huge tokens spoil no others."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.float()
        self._scales = _row_scales(weight, WEIGHT_LIMIT).flatten()
        rounded = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias = None if linear.bias is None else linear.bias.float().clone()

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.reshape(-1, tokens.shape[-1]).float()
        scales = _row_scales(rows, INPUT_LIMIT)
        # The cast truncates, so adding a half makes it round.
        rounded = (rows / scales).add_(INPUT_ZERO + 0.5).to(torch.uint8)
        weights = self._packed, self._scales, self._zeros, None
        product = torch.ops.onednn.qlinear_pointwise(rounded, 1.0, INPUT_ZERO, *weights, *_AS_FLOAT32)
        product *= scales
        if self._bias is not None:
            product += self._bias
        return product.view(*tokens.shape[:-1], -1)


class Int8Conv(nn.Module):
    """A convolution whose input is never negative, as after a ReLU, so that it can use all eight bits."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.float().contiguous()
        self._scales = _row_scales(weight.flatten(1), WEIGHT_LIMIT).flatten()
        rounded = (weight / self._scales.view(-1, 1, 1, 1)).round_().to(torch.int8)
        self._geometry = list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups
        self._packed = torch.ops.onednn.qconv_prepack(rounded, self._scales, 1.0, 0, *self._geometry, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias = None if conv.bias is None else conv.bias.float().clone()

    def forward(self, image: Tensor) -> Tensor:
        scale = max(float(image.amax()) / UNSIGNED_LIMIT, SMALLEST_SCALE)
        rounded = torch.add(torch.tensor(0.5), image.float(), alpha=1 / scale).to(torch.uint8)
        weights = self._packed, self._scales, self._zeros, self._bias
        return torch.ops.onednn.qconv2d_pointwise(rounded, scale, 0, *weights, *self._geometry, *_AS_FLOAT32)


def _row_scales(rows: Tensor, limit: int) -> Tensor:
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return (largest / limit).clamp_(min=SMALLEST_SCALE)


def quantise(model: nn.Module, keep: tuple[str, ...] = ()) -> None:
    """Replace the model's wide linear layers, except those whose names end in one of `keep`."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= NARROWEST and not name.endswith(keep):
            model.set_submodule(name, Int8Linear(layer))


def quantise_convolutions(model: nn.Module) -> None:
    """Replace every convolution. Each must follow a ReLU."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d):
            model.set_submodule(name, Int8Conv(layer))
