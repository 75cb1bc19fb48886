"""SAM3's image encoder, on transformers' weights, without the stock pass's copies."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from cgics_graph.masks import Pixels


def model_input(pixels: Pixels, side: int, device: torch.device) -> Tensor:
    """As Meta's processor: squash to a square in 8 bits, then scale to -1..1."""
    image = torch.tensor(pixels, device=device).permute(2, 0, 1)
    return (transforms.resize(image, [side, side]).float() / 127.5 - 1)[None]


class ImageEncoder:
    """Tokens stay in window order from the first layer to the last. Global attention does not mind, as long
    as the rotations are in that order too, so no layer has to partition or merge windows."""

    def __init__(self, vision: Any, compiled: bool = False) -> None:
        self._trunk, self._levels = vision.backbone, vision.neck.fpn_layers[:3]  # the fourth is never read
        config = self._trunk.config
        self.side, self._window = config.image_size, config.window_size
        self._grid = self.side // config.patch_size
        self._turns = [self._rotation(layer) for layer in self._trunk.layers]
        self._layer: Callable[..., None] = torch.compile(_layer) if compiled else _layer

    def _windows(self, tokens: Tensor) -> Tensor:
        across, size = self._grid // self._window, self._window
        return tokens.reshape(across, size, across, size, -1).transpose(1, 2).reshape(across**2, size**2, -1)

    def _rotation(self, layer: Any) -> Tensor:
        cos, sin = layer.rotary_emb(layer.position_ids, layer.position_ids)
        pairs = torch.stack([cos[0, :, ::2], sin[0, :, ::2]], -1).flatten(1)
        pairs = pairs if layer.window_size else self._windows(pairs).flatten(0, 1)
        return pairs.reshape(len(pairs), 1, -1, 2)

    def __call__(self, image: Tensor) -> list[Tensor]:
        """The three pyramid levels, finest first."""
        tokens = self._windows(self._trunk.layer_norm(self._trunk.embeddings(image).float()))
        for layer, turn in zip(self._trunk.layers, self._turns, strict=True):
            # On a CPU, a few windows at a time keep the temporaries in cache and off fresh pages.
            step = 3 if image.device.type == "cpu" else len(tokens)
            self._layer(layer, tokens, turn, step)
        across, size = self._grid // self._window, self._window
        grid = tokens.view(across, across, size, size, -1).transpose(1, 2).reshape(1, self._grid, self._grid, -1)
        return [level(grid.permute(0, 3, 1, 2)) for level in self._levels]


def _layer(layer: Any, tokens: Tensor, turn: Tensor, step: int) -> None:
    for part in tokens.split(step) if layer.window_size else [tokens.view(1, -1, tokens.shape[-1])]:
        part += _attend(layer.attention, layer.layer_norm1(part), turn)
    for part in tokens.split(step):
        part += layer.mlp.fc2(torch.ops.aten.gelu_(layer.mlp.fc1(layer.layer_norm2(part))))


def _complex_product(a: Tensor, b: Tensor) -> Tensor:
    """Of real and imaginary parts on the last axis. The compiler cannot fuse complex kernels; eager mode needs them."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b))
    (x, y), (cos, sin) = a.unbind(-1), b.unbind(-1)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _attend(attention: Any, tokens: Tensor, turn: Tensor) -> Tensor:
    tokens = tokens.to(attention.q_proj.weight.dtype)
    shape = (*tokens.shape[:2], attention.num_attention_heads, -1)

    def rotated(heads: Tensor) -> Tensor:
        return _complex_product(heads.float().view(*shape, 2), turn).view(shape).to(tokens.dtype).transpose(1, 2)

    query, key = rotated(attention.q_proj(tokens)), rotated(attention.k_proj(tokens))
    mixed = functional.scaled_dot_product_attention(query, key, attention.v_proj(tokens).view(shape).transpose(1, 2))
    return attention.o_proj(mixed.transpose(1, 2).flatten(2))
