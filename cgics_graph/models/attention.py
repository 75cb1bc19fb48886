"""Attention for every model here: in blocks on a CPU in bfloat16, and by PyTorch's fused kernel elsewhere.

The fused CPU kernel is no faster in bfloat16 than in float32, while plain matrix products are several times faster.
Call `attend`, or load a transformers model with `attn_implementation=IMPLEMENTATION`.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IMPLEMENTATION = "cgics"

QUERIES_PER_BLOCK = 576
"""Enough rows for a matrix product to run at full speed."""
SCORES_PER_BLOCK = 3_000_000
"""Heads share a block up to this many scores (6 MB), so that a block stays in the processor's cache."""
MIN_TOKENS = 128
"""With fewer queries or keys than this, the products are too small to gain anything."""


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
    """`scaled_dot_product_attention` with no mask. Every tensor is batch x heads x tokens x channels."""
    if _gains_from_blocks(query, key, value):
        return _in_blocks(query, key, value, scale)
    return functional.scaled_dot_product_attention(query, key, value, scale=scale)


def _gains_from_blocks(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        query.device.type == "cpu"
        and query.dtype == key.dtype == value.dtype == torch.bfloat16
        and query.shape[:2] == key.shape[:2]
        and min(query.shape[2], key.shape[2]) >= MIN_TOKENS
    )


@torch.compiler.disable  # the compiler would unroll the loops into hundreds of kernels
def _in_blocks(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    shape = (*query.shape[:3], value.shape[3])
    scale = query.shape[3] ** -0.5 if scale is None else scale

    # Scores are rounded to bfloat16 here, as they are not in the fused kernel, so large ones lose precision.
    # Centring the keys makes them smaller. It shifts all of a query's scores alike, which softmax ignores.
    key = (key - key.mean(2, keepdim=True)).mul_(scale)
    query, key, value = (tensor.flatten(0, 1).contiguous() for tensor in (query, key, value))

    heads, queries, keys = len(query), query.shape[1], key.shape[1]
    rows_at_once = math.ceil(queries / math.ceil(queries / QUERIES_PER_BLOCK))
    heads_at_once = max(1, SCORES_PER_BLOCK // (rows_at_once * keys))
    mixed = query.new_empty(heads, queries, value.shape[2])
    for first_head in range(0, heads, heads_at_once):
        group = slice(first_head, first_head + heads_at_once)
        for first_row in range(0, queries, rows_at_once):
            rows = slice(first_row, first_row + rows_at_once)
            scores = torch.bmm(query[group, rows], key[group].mT)
            mixed[group, rows] = torch.bmm(scores.softmax(-1), value[group])
    return mixed.view(shape)


def _for_transformers(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None = None, **options: Any
) -> tuple[Tensor, None]:
    causal = options.get("is_causal")
    if causal is None:
        causal = getattr(module, "is_causal", True)
    biased = attention_mask is not None or options.get("position_bias") is not None
    if causal or biased or options.get("dropout") or not _gains_from_blocks(query, key, value):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return _in_blocks(query, key, value, options.get("scaling")).transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _for_transformers)
# Without a mask builder under the same name, transformers would drop padding masks without a word.
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
