"""SAM3's real architecture with seeded random weights. Its masks mean nothing; its arithmetic is real."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Sam3Config, Sam3Model
from transformers.initialization import no_init_weights

from cgics_graph.segmenters.sam3.checkpoint import clip_tokenizer, meta_name


def tiny_config() -> Any:
    head = {"hidden_size": 32, "num_attention_heads": 2}
    layers = head | {"num_layers": 2, "intermediate_size": 64}
    trunk = head | {"intermediate_size": 64, "num_hidden_layers": 2}
    shape = {"image_size": 112, "pretrain_image_size": 56, "window_size": 4, "global_attn_indexes": [1]}
    return Sam3Config(
        vision_config={"backbone_config": trunk | shape | {"model_type": "sam3_vit_model"}, "fpn_hidden_size": 32},
        text_config=trunk | {"vocab_size": 514, "max_position_embeddings": 32, "hidden_act": "gelu"},
        geometry_encoder_config=layers,
        detr_encoder_config=layers,
        detr_decoder_config=layers | {"num_queries": 20},
        mask_decoder_config=head,
    )


def random_sam3(config: Any = None, seed: int = 0) -> Any:
    """Weights are scaled to keep the signal's variance, so that every output depends on every input."""
    with no_init_weights():
        model = Sam3Model(config or Sam3Config())
    for name, weight in model.state_dict().items():
        random = np.random.Generator(np.random.PCG64([seed, zlib.crc32(name.encode())]))
        noise = torch.from_numpy(random.random(weight.shape, np.float32)).sub_(0.5).mul_(12**0.5)
        if weight.ndim == 1:
            noise.mul_(0.1).add_(name.endswith("weight"))
        elif not re.search(r"(_embed|_embeddings?|_token|_points)(\.weight)?$", name):
            noise.div_(weight[0].numel() ** 0.5)
        weight.copy_(noise)
    return model.eval().requires_grad_(False)


def byte_tokenizer() -> Any:
    """CLIP's tokenizer with no merges: a token a letter."""
    return clip_tokenizer([])


def save_tiny_sam3(folder: Path) -> Path:
    """A folder for `segmenter.weights`."""
    random_sam3(tiny_config()).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def meta_checkpoint(model: Any) -> dict[str, torch.Tensor]:
    """A model's weights, laid out as in Meta's `sam3.pt`."""
    state, checkpoint = model.state_dict(), {}
    for name, tensor in state.items():
        if re.search(r"\.[qkv]_proj\.", name):
            tensor = torch.cat([state[re.sub(r"\.[qkv]_proj\.", f".{part}_proj.", name)] for part in "qkv"])
        elif name.endswith("position_embeddings"):
            tensor = torch.cat([torch.zeros_like(tensor[:, :1]), tensor], 1)
        elif name == "text_encoder.text_projection.weight":
            tensor = tensor.T
        checkpoint[f"detector.{meta_name(name)}"] = tensor
    return checkpoint
