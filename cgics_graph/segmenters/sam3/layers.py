"""Two of SAM3's parts on transformers' weights, rewritten where the stock pass stalls a GPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, roi_align


def geometry_tokens(encoder: Any, coarse: Tensor, positions: Tensor, corners: Tensor | None = None) -> Tensor:
    """For each image, one token a box and a closing one. Boxes go with a single image.

    The stock pass waits for the device twice, to upload a constant and to look at a padding mask.
    """
    tokens = encoder.cls_embed.weight.expand(len(coarse), 1, -1)
    if corners is not None:
        tokens = torch.cat([_box_tokens(encoder, coarse, corners)[None], tokens], 1)
    tokens = encoder.prompt_layer_norm(encoder.final_proj(tokens))
    image = coarse.flatten(2).transpose(1, 2)
    for layer in encoder.layers:
        tokens = layer(tokens, image, positions, None)
    return encoder.output_layer_norm(tokens)


def _box_tokens(encoder: Any, coarse: Tensor, corners: Tensor) -> Tensor:
    """The sum of four descriptions: a box's numbers, their sines, what it covers, and that it is a positive."""
    centred = box_convert(corners, "xyxy", "cxcywh")
    sines_x, sines_y = encoder.position_encoding.encode_1d_positions(centred[:, 0], centred[:, 1])
    width, height = centred[:, 2:3], centred[:, 3:4]

    normed = encoder.vision_layer_norm(coarse.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    on_first_image = functional.pad(corners * coarse.shape[-1], (1, 0))
    covered = roi_align(normed, on_first_image, encoder.roi_size)
    return (
        encoder.boxes_direct_project(centred)
        + encoder.boxes_pos_enc_project(torch.cat([sines_y, sines_x, height, width], 1))
        + encoder.boxes_pool_project(covered).flatten(1)
        + encoder.label_embed.weight[1]
    )


def pixel_embeddings(decoder: Any, coarse: Tensor, finer: list[Tensor]) -> Tensor:
    """The pixel decoder, from the coarse level through each finer one. Channels come last in the result."""
    features = coarse
    for level, convolution, norm in zip(finer, decoder.conv_layers, decoder.norms, strict=False):
        enlarged = functional.interpolate(features.to(level.dtype), level.shape[2:], mode="nearest")
        features = convolution(enlarged.add_(level))
        normed = norm(features) if features.device.type == "cpu" else _group_norm(norm, features)
        features = normed.relu_()
    return features.permute(0, 2, 3, 1)


def _group_norm(norm: Any, features: Tensor) -> Tensor:
    """PyTorch's GPU kernel gives each group to one multiprocessor, which leaves most idle with SAM3's 8 groups."""
    batch, channels, height, width = features.shape
    groups = (norm.num_groups, channels // norm.num_groups)
    grouped = features.permute(0, 2, 3, 1).float().reshape(batch, height * width, *groups)
    variance, mean = torch.var_mean(grouped, (1, 3), correction=0, keepdim=True)
    scale = norm.weight.view(groups) * (variance + norm.eps).rsqrt()
    shift = norm.bias.view(groups) - mean * scale
    return torch.addcmul(shift, grouped, scale).view(batch, height, width, channels).permute(0, 3, 1, 2)
