"""Meta's `sam3.pt`, read safely and checked key by key."""

import gzip
import re
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cgics_graph.errors import SetupError

# For each part of the model: transformers' prefix, Meta's prefix, and the renamings inside it, in order.
_DETR_LAYER = [(r"\.cross_attn\.", ".cross_attn_image."), (r"mlp\.fc(\d)", r"linear\1"), (r"layer_norm(\d)", r"norm\1")]
_PARTS: list[tuple[str, str, list[tuple[str, Any]]]] = [
    ("vision_encoder.backbone.", "backbone.vision_backbone.trunk.", [
        ("embeddings.position_embeddings", "pos_embed"),
        ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
        (r"^layer_norm\.", "ln_pre."), ("^layers", "blocks"), (r"layer_norm(\d)", r"norm\1"),
        ("attention.o_proj", "attn.proj"), (r"attention\.[qkv]_proj", "attn.qkv"),
    ]),
    ("vision_encoder.neck.fpn_layers.", "backbone.vision_backbone.convs.", [
        ("0.scale_layers.0", "0.dconv_2x2_0"), ("0.scale_layers.2", "0.dconv_2x2_1"),
        ("1.scale_layers.0", "1.dconv_2x2"), ("proj1", "conv_1x1"), ("proj2", "conv_3x3"),
    ]),
    ("text_encoder.", "backbone.language_backbone.encoder.", [
        (r"text_model\.(embeddings\.)?", ""), ("position_embedding.weight", "positional_embedding"),
        ("encoder.layers", "transformer.resblocks"), ("self_attn", "attn"), (r"layer_norm(\d)", r"ln_\1"),
        ("fc1", "c_fc"), ("fc2", "c_proj"), ("final_layer_norm", "ln_final"),
        ("text_projection.weight", "text_projection"),
    ]),
    ("text_projection.", "backbone.language_backbone.resizer.", []),
    ("geometry_encoder.", "geometry_encoder.", [
        ("vision_layer_norm", "img_pre_norm"), ("prompt_layer_norm", "norm"),
        ("output_layer_norm", "encode_norm"), ("^layers", "encode"), *_DETR_LAYER,
    ]),
    ("detr_encoder.", "transformer.encoder.", _DETR_LAYER),
    ("detr_decoder.", "transformer.decoder.", [
        ("self_attn_layer_norm", "norm2"), ("text_cross_attn_layer_norm", "catext_norm"),
        ("vision_cross_attn_layer_norm", "norm1"), ("mlp_layer_norm", "norm3"), ("output_layer_norm", "norm"),
        ("presence_layer_norm", "presence_token_out_norm"), ("text_cross_attn", "ca_text"),
        ("vision_cross_attn", "cross_attn"), (r"mlp\.fc(\d)", r"linear\1"), ("box_head", "bbox_embed"),
        ("presence_head", "presence_token_head"), ("box_rpb", "boxRPB"),
    ]),
    ("mask_decoder.", "segmentation_head.", [
        ("mask_embedder", "mask_predictor.mask_embed"), ("prompt_cross_attn_norm", "cross_attn_norm"),
        ("prompt_cross_attn", "cross_attend_prompt"), ("instance_projection", "instance_seg_head"),
        ("semantic_projection", "semantic_seg_head"),
    ]),
    ("dot_product_scoring.", "dot_prod_scoring.", [
        ("text_mlp_out_norm", "prompt_mlp.out_norm"), ("text_mlp", "prompt_mlp"), ("text_proj", "prompt_proj"),
        ("query_proj", "hs_proj"),
    ]),
]  # fmt: skip
_EVERYWHERE: list[tuple[str, Any]] = [
    (r"\.[qkv]_proj\.", ".in_proj_"),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.layer(\d)\.", lambda match: f".layers.{int(match[1]) - 1}."),
]
# Meta's detector also holds rotation tables, point prompts and the tracker's neck.
UNUSED = re.compile(r"\.freqs_cis$|^geometry_encoder\.points_|\.sam2_convs\.")
VOCABULARY = "bpe_simple_vocab_16e6.txt.gz"


def meta_name(name: str) -> str:
    """Meta's key for one of transformers' parameters. Query, key and value share a key there."""
    ours, theirs, renamings = next(part for part in _PARTS if name.startswith(part[0]))
    name = name.removeprefix(ours)
    for pattern, replacement in renamings + _EVERYWHERE:
        name = re.sub(pattern, replacement, name)
    return theirs + name


def read_detector(path: Path, needed: Collection[str]) -> dict[str, Tensor]:
    """The checkpoint's detector, which must have every key in `needed` and no other that matters."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        stored = stored.get("model", stored)
        found = {k.removeprefix("detector."): v for k, v in stored.items() if k.startswith("detector.")}
    except Exception as error:  # torch.load raises whatever the bytes lead it to
        raise SetupError(f"{path} is not a checkpoint of plain tensors ({type(error).__name__}).") from error
    for fault, keys in (("lacks", set(needed) - set(found)), ("has the unknown", set(found) - set(needed))):
        if keys := {key for key in keys if not UNUSED.search(key)}:
            raise SetupError(f"{path} {fault} key detector.{min(keys)} ({len(keys)} in all); it is not SAM3.")
    return found


def convert(path: Path, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The checkpoint as a state dict with the names and shapes of `wanted`."""
    detector, state = read_detector(path, {meta_name(name) for name in wanted}), {}
    for name, like in wanted.items():
        tensor = detector[meta_name(name)]
        if projection := re.search(r"\.([qkv])_proj\.", name):
            tensor = tensor.chunk(3)["qkv".index(projection[1])]
        elif name.endswith("position_embeddings"):
            tensor = tensor[:, 1:]  # a class token that SAM3 does not use
        elif name == "text_encoder.text_projection.weight":
            tensor = tensor.T
        if tensor.shape != like.shape:
            raise SetupError(f"In {path}, {meta_name(name)} gives {tuple(tensor.shape)}, not {tuple(like.shape)}.")
        state[name] = tensor
    return state


def clip_tokenizer(merges: list[tuple[str, ...]]) -> Any:
    """CLIP's vocabulary follows from its merges: bytes, word-final bytes, merged pieces, then two markers."""
    from transformers import CLIPTokenizer
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    alphabet = sorted(bytes_to_unicode().values())
    pieces = [*alphabet, *(f"{c}</w>" for c in alphabet), *map("".join, merges), "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=merges)


def installed_vocabulary() -> Path | None:
    """The vocabulary that comes with Meta's package, found without importing it."""
    package = find_spec("sam3")
    folders = package.submodule_search_locations if package else None
    paths = (Path(folder, "assets", VOCABULARY) for folder in folders or ())
    return next((path for path in paths if path.is_file()), None)


def read_merges(path: Path, vocabulary_size: int) -> list[tuple[str, ...]]:
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    return [tuple(line.split()) for line in lines[1 : vocabulary_size - 2 * 256 - 2 + 1]]
