"""SAM3 as separate stages, so that a prompt pays only for the heads that it needs."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from cgics_graph.masks import Box, Pixels
from cgics_graph.models import attention
from cgics_graph.models.compute import autocast, narrow
from cgics_graph.segmenters.sam3.gpu import Launcher, download, upload
from cgics_graph.segmenters.sam3.layers import geometry_tokens, pixel_embeddings
from cgics_graph.segmenters.sam3.method import Grounding, Head
from cgics_graph.segmenters.sam3.vision import ImageEncoder, model_input

META_VIT_EPSILON = 1e-5  # transformers defaults to 1e-6
BOX_EPSILON = 1e-3  # keeps the logit of a box on the border finite, as in Meta's code
GPU_TEXT_ROWS = 8
GPU_PROMPT_STEP = 16
"""On CUDA, phrases come in blocks of fixed size and prompts are padded, so that a few kernels or recordings
serve them all, and a phrase's encoding does not depend on which others came with it."""


class Encoding(NamedTuple):
    """Everything about an image that does not depend on the prompt."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor
    attended: Tensor
    """The coarse level after the first fusion layer's self-attention."""
    no_boxes: Tensor
    """The geometry token, which Meta's code appends even to a text-only prompt."""


def match_meta(model: Any) -> Any:
    """Undo the two constants in which transformers' port differs from Meta's code."""
    for module in model.vision_encoder.backbone.modules():
        if isinstance(module, nn.LayerNorm):
            module.eps = META_VIT_EPSILON
    model.detr_decoder.clamp_presence_logit_max_val = float("inf")
    return model


class Network:
    """Takes over a float32 `Sam3Model`. In bfloat16, only the large matrix products are narrowed: residuals,
    the geometry encoder, the decoder and the scores stay in float32."""

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype, compiled: bool = False) -> None:
        self.model, self.device, self.dtype = match_meta(model), device, dtype
        for part in (model.vision_encoder, model.text_encoder, model.detr_encoder, model.mask_decoder.pixel_decoder):
            narrow(part, dtype)
        model.detr_encoder.set_attn_implementation(attention.IMPLEMENTATION)
        model.to(device)
        self.launch = Launcher(device, record=compiled)
        self.fixed_shapes = device.type == "cuda"
        self._image_encoder = ImageEncoder(model.vision_encoder, compiled)
        grid = self._image_encoder.grid
        self._shape = torch.tensor([[grid, grid]])
        positions = model.vision_encoder.neck.position_encoding((1, 1, grid, grid), device, torch.float32)
        self._positions = positions.flatten(2).transpose(1, 2).contiguous()

    @property
    def encoding_bytes(self) -> int:
        """The two fine levels have 16 and 4 times the coarse one's size, which is kept twice in float32."""
        return self._positions.numel() * ((16 + 4) * self.dtype.itemsize + 2 * torch.float32.itemsize)

    def encode(self, photos: Sequence[Pixels]) -> list[Encoding]:
        images = torch.cat([model_input(pixels, self._image_encoder.side, self.device) for pixels in photos])
        parts = self.launch(self._encode, images)
        if len(photos) == 1:
            return [Encoding(*parts)]
        # Copies, so that dropping one photo from the cache frees its memory.
        return [Encoding(*(part[row : row + 1].clone() for part in parts)) for row in range(len(photos))]

    def texts(self, phrases: Sequence[Sequence[int]]) -> list[Tensor]:
        """Tokens x channels for each phrase's token ids. The encoder is causal, so padding at the end is unseen."""
        rows = GPU_TEXT_ROWS if self.fixed_shapes else 1
        encoded = []
        for first in range(0, len(phrases), rows):
            block = phrases[first : first + rows]
            length = self.model.config.text_config.max_position_embeddings if self.fixed_shapes else len(block[0])
            ids = np.zeros((rows, length), np.int64)
            for row, phrase in enumerate(block):
                ids[row, : len(phrase)] = phrase
            (hidden,) = self.launch(self._read, upload(ids, np.int64, self.device))
            encoded += [hidden[row, : len(phrase)].clone() for row, phrase in enumerate(block)]
        return encoded

    def geometry(self, image: Encoding, boxes: Sequence[Box]) -> Tensor:
        """One token a box, and a closing one."""
        if not boxes:
            return image.no_boxes[0]
        corners = upload(boxes, np.float32, self.device)
        return geometry_tokens(self.model.geometry_encoder, image.coarse, self._positions, corners)[0]

    def ground(
        self, image: Encoding, prompts: list[Tensor], heads: Collection[Head], threshold: float
    ) -> list[Grounding]:
        # Everything that is sure to be needed is queued before the first result is read.
        prompt, valid = self._pad(prompts)
        (memory,) = self.launch(self._fuse, image.attended, prompt, valid)
        decodes = "presence" in heads or "instances" in heads
        if decodes:
            presence, scores, boxes, queries = self.launch(self._decode, memory, prompt, valid)
        pixels = self._pixels(image, memory, prompt, valid) if "semantic" in heads else None

        results = [Grounding() for _ in prompts]
        if decodes:
            for result, logit in zip(results, download(presence).tolist(), strict=True):
                result.presence_logit = logit
        if "instances" in heads:
            for result, its_scores, its_boxes in zip(results, download(scores), download(boxes), strict=True):
                result.scores = its_scores
                result.boxes = its_boxes

        kept = [np.flatnonzero(result.scores > threshold) for result in results]
        if pixels is None and any(map(len, kept)):
            pixels = self._pixels(image, memory, prompt, valid)
        if pixels is None:
            return results
        maps = [
            self._draw(pixels[row], queries[row, upload(indices, np.int64, self.device)] if len(indices) else None)
            for row, indices in enumerate(kept)
        ]
        for result, indices, its_maps in zip(results, kept, maps, strict=True):
            result.semantic, *masks = download(its_maps)
            result.instances = list(zip(result.scores[indices].tolist(), masks, strict=True))
        return results

    def _pad(self, prompts: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The prompts as one batch, and which of its tokens are real."""
        padded = pad_sequence(prompts, batch_first=True)
        if self.fixed_shapes:
            length = math.ceil(padded.shape[1] / GPU_PROMPT_STEP) * GPU_PROMPT_STEP
            padded = nn.functional.pad(padded, (0, 0, 0, length - padded.shape[1]))
        valid = [np.arange(padded.shape[1]) < len(tokens) for tokens in prompts]
        return padded, upload(valid, bool, self.device)

    def _encode(self, images: Tensor) -> tuple[Tensor, ...]:
        with autocast(self.device, self.dtype):
            fine, middle, coarse = self._image_encoder(images)
            coarse = coarse.float()
            attended = self._self_attend(self.model.detr_encoder.layers[0], coarse.flatten(2).transpose(1, 2))
        return fine, middle, coarse, attended, geometry_tokens(self.model.geometry_encoder, coarse, self._positions)

    def _read(self, ids: Tensor) -> tuple[Tensor]:
        # Left to itself, transformers masks in one way while a stage is being recorded and in another before.
        causal = torch.ones(1, 1, ids.shape[1], ids.shape[1], dtype=torch.bool, device=self.device).tril()
        with autocast(self.device, self.dtype):
            hidden = self.model.text_encoder.text_model(ids, causal).last_hidden_state
        return (self.model.text_projection(hidden.float()),)

    def _self_attend(self, layer: Any, tokens: Tensor) -> Tensor:
        normed = layer.layer_norm1(tokens)
        placed = (normed + self._positions).to(self.dtype)
        return tokens + layer.self_attn(placed, placed, normed)[0]

    def _fuse(self, attended: Tensor, prompt: Tensor, valid: Tensor) -> tuple[Tensor]:
        """The image's tokens, once each prompt has been mixed into them."""
        tokens = attended.expand(len(prompt), -1, -1)
        pieces = 4 if self.device.type == "cpu" else 1  # so that the MLP's wide temporary stays in the cache
        with autocast(self.device, self.dtype):
            for depth, layer in enumerate(self.model.detr_encoder.layers):
                if depth > 0:
                    tokens = self._self_attend(layer, tokens)
                tokens = tokens + layer.cross_attn(layer.layer_norm2(tokens), prompt, prompt, valid[:, None, None])[0]
                for part in tokens.chunk(pieces, 1):
                    part += layer.mlp.fc2(layer.mlp.fc1(layer.layer_norm3(part)).relu_())
        return (tokens,)

    def _decode(self, memory: Tensor, prompt: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        """Each prompt's presence logit, and its instances' scores, boxes and queries."""
        decoder = self.model.detr_decoder
        # transformers takes a mask of four axes as it is, but would wait for the device to inspect one of two.
        mask = valid[:, None, None].expand(-1, 1, 1 + decoder.config.num_queries, -1)
        decoded = decoder(memory, prompt, self._positions, mask, self._shape)
        presence = decoded.presence_logits[-1]
        queries = decoded.intermediate_hidden_states[-1]

        matches = self.model.dot_product_scoring(queries[None], prompt, valid)[0, ..., 0]
        anchors = decoded.reference_boxes[-1]
        anchor_logits = (anchors.clamp(min=BOX_EPSILON) / (1 - anchors).clamp(min=BOX_EPSILON)).log()
        boxes = box_convert((anchor_logits + decoder.box_head(queries)).sigmoid(), "cxcywh", "xyxy")
        return presence[:, 0], matches.sigmoid() * presence.sigmoid(), boxes, queries

    def _pixels(self, image: Encoding, memory: Tensor, prompt: Tensor, valid: Tensor) -> Tensor:
        """Pixel embeddings, channels last."""
        head = self.model.mask_decoder
        normed = head.prompt_cross_attn_norm(memory)
        memory = memory + head.prompt_cross_attn(normed, prompt, prompt, valid[:, None, None])[0]
        coarse = memory.view(len(memory), *image.coarse.shape[2:], -1).permute(0, 3, 1, 2)
        return pixel_embeddings(head.pixel_decoder, coarse, [image.middle, image.fine])

    def _draw(self, pixels: Tensor, queries: Tensor | None) -> Tensor:
        """The semantic map, then each query's. Their projection is folded into the few queries, not every pixel."""
        head = self.model.mask_decoder
        weight = head.semantic_projection.weight.flatten(1)
        bias = head.semantic_projection.bias
        if queries is not None:
            embedded = head.mask_embedder(queries)
            weight = torch.cat([weight, embedded @ head.instance_projection.weight.flatten(1)])
            bias = torch.cat([bias, embedded @ head.instance_projection.bias])
        return nn.functional.linear(pixels.float(), weight, bias).permute(2, 0, 1).contiguous()
