"""SAM3's image encoder, on transformers' weights, without the stock pass's copies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from cgics_graph.masks import Pixels
from cgics_graph.models.attention import attend
from cgics_graph.segmenters.sam3.gpu import upload

Projection = tuple[Tensor, Tensor]
"""A weight and a bias."""
ROTATION_BASE = 10_000
CPU_WINDOWS = 3
"""On a CPU, a few windows at a time keep the temporaries in cache and off fresh pages."""


def model_input(pixels: Pixels, side: int, device: torch.device) -> Tensor:
    """As Meta's processor: squash to a square in 8 bits, then scale to -1..1."""
    image = upload(pixels, np.uint8, device).permute(2, 0, 1)
    return (transforms.resize(image, [side, side]).float() / 127.5 - 1)[None]


class ImageEncoder:
    """Tokens stay in window order from the first layer to the last. Global attention does not mind, as long
    as the rotations are in that order too, so no layer has to partition or merge windows."""

    def __init__(self, vision: Any, compiled: bool = False) -> None:
        self._trunk = vision.backbone
        self._levels = vision.neck.fpn_layers[:3]  # the fourth is never read
        config = self._trunk.config
        self.side = config.image_size
        self.grid = self.side // config.patch_size
        self._window = config.window_size
        self._across = self.grid // self._window
        self._projections = [_joined(layer.attention) for layer in self._trunk.layers]

        channels = config.hidden_size // config.num_attention_heads
        device = self._trunk.layer_norm.weight.device
        self._local_turns = _rotations(self._window, self._window, channels).to(device)
        over_image = _rotations(self.grid, self._window, channels)
        self._global_turns = self._windows(over_image[None]).view(over_image.shape).to(device)
        self._layer: Callable[..., None] = torch.compile(_layer, dynamic=False) if compiled else _layer

    def __call__(self, images: Tensor) -> list[Tensor]:
        """The three pyramid levels, finest first."""
        tokens = self._windows(self._trunk.layer_norm(self._trunk.embeddings(images).float()))
        step = CPU_WINDOWS if images.device.type == "cpu" else len(tokens)
        for layer, projection in zip(self._trunk.layers, self._projections, strict=True):
            turns = self._local_turns if layer.window_size else self._global_turns
            self._layer(layer, projection, tokens, turns, step)
        in_rows = tokens.view(len(images), self._across, self._across, self._window, self._window, -1).transpose(2, 3)
        grid = in_rows.reshape(len(images), self.grid, self.grid, -1)
        return [level(grid.permute(0, 3, 1, 2)) for level in self._levels]

    def _windows(self, tokens: Tensor) -> Tensor:
        """From images x tokens in rows, to all their windows x tokens."""
        split = tokens.reshape(len(tokens), self._across, self._window, self._across, self._window, -1)
        return split.transpose(2, 3).reshape(len(tokens) * self._across**2, self._window**2, -1)


def _joined(attention: Any) -> Projection:
    """Query, key and value as one product, so that the first two can also be rotated in one pass."""
    parts = [attention.q_proj, attention.k_proj, attention.v_proj]
    weight = torch.cat([part.weight for part in parts])
    for part, rows in zip(parts, weight.chunk(3), strict=True):
        part.weight.data = rows  # a view, so that the weights are held once
    return weight, torch.cat([part.bias for part in parts])


def _rotations(side: int, window: int, channels: int) -> Tensor:
    """Tokens x 1 x pairs of channels x (cosine, sine). Half of the pairs turn with the column and half with the
    row. A grid of any side spans the same angles as one window."""
    frequencies = 1 / ROTATION_BASE ** (torch.arange(0, channels, 4) / channels)
    steps = torch.arange(side) * (window / side)
    rows, columns = torch.meshgrid(steps, steps, indexing="ij")
    angles = torch.cat([torch.outer(columns.flatten(), frequencies), torch.outer(rows.flatten(), frequencies)], 1)
    return torch.stack([angles.cos(), angles.sin()], -1)[:, None]


def _layer(layer: Any, projection: Projection, tokens: Tensor, turns: Tensor, step: int) -> None:
    for part in tokens.split(step) if layer.window_size else [tokens.view(-1, len(turns), tokens.shape[-1])]:
        part += _attend(layer.attention, projection, layer.layer_norm1(part), turns)
    for part in tokens.split(step):
        part += layer.mlp.fc2(torch.ops.aten.gelu_(layer.mlp.fc1(layer.layer_norm2(part))))


def _complex_product(a: Tensor, b: Tensor) -> Tensor:
    """Of real and imaginary parts on the last axis. The compiler cannot fuse complex kernels; eager mode needs them."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b))
    (x, y), (cos, sin) = a.unbind(-1), b.unbind(-1)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def _attend(attention: Any, projection: Projection, tokens: Tensor, turns: Tensor) -> Tensor:
    heads = attention.num_attention_heads
    projected = functional.linear(tokens, *projection).unflatten(2, (3 * heads, -1))
    query_and_key, value = projected.split([2 * heads, heads], 2)
    pairs = query_and_key.float().unflatten(3, (-1, 2))
    query, key = _complex_product(pairs, turns).flatten(3).to(value.dtype).chunk(2, 2)
    mixed = attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
    return attention.o_proj(mixed.transpose(1, 2).flatten(2))
