"""SAM3 as separate stages, so that a prompt pays only for the heads that it needs."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from cgics_graph.masks import Box, Pixels
from cgics_graph.models.compute import autocast, narrow
from cgics_graph.segmenters.sam3.method import Grounding, Head
from cgics_graph.segmenters.sam3.vision import ImageEncoder, model_input

META_VIT_EPSILON = 1e-5  # transformers defaults to 1e-6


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
        model.to(device)
        self._image_encoder = ImageEncoder(model.vision_encoder, compiled)
        config = model.config.vision_config.backbone_config
        grid = config.image_size // config.patch_size
        self._shape = torch.tensor([[grid, grid]])
        self._positions = model.vision_encoder.neck.position_encoding((1, 1, grid, grid), device, torch.float32)
        self._token_positions = self._positions.flatten(2).transpose(1, 2).contiguous()

    def encode(self, pixels: Pixels) -> Encoding:
        with autocast(self.device, self.dtype):
            fine, middle, coarse = self._image_encoder(model_input(pixels, self._image_encoder.side, self.device))
            coarse = coarse.float()
            attended = self._self_attend(self.model.detr_encoder.layers[0], coarse.flatten(2).transpose(1, 2))
        return Encoding(fine, middle, coarse, attended, self.geometry(coarse, []))

    def text(self, token_ids: Sequence[int]) -> Tensor:
        with autocast(self.device, self.dtype):
            hidden = self.model.text_encoder.text_model(torch.tensor([token_ids], device=self.device))
        return self.model.text_projection(hidden.last_hidden_state[0].float())

    def geometry(self, coarse: Tensor, boxes: Sequence[Box]) -> Tensor:
        """One token a box, and a closing one. With no boxes, a masked box stands in and is left out again."""
        corners = torch.tensor([boxes or [(0, 0, 0, 0)]], dtype=torch.float32, device=self.device)
        real = torch.full(corners.shape[:2], bool(boxes), device=self.device)
        encoded = self.model.geometry_encoder(
            box_convert(corners, "xyxy", "cxcywh"), real, real.long(), (coarse,), (self._positions,)
        )
        return encoded.last_hidden_state[0, : len(boxes) + 1]

    def ground(
        self, image: Encoding, prompts: list[Tensor], heads: Collection[Head], threshold: float
    ) -> list[Grounding]:
        prompt, valid = pad_sequence(prompts, batch_first=True), None
        if len({len(tokens) for tokens in prompts}) > 1:
            valid = pad_sequence([torch.ones_like(p[:, 0], dtype=torch.bool) for p in prompts], batch_first=True)
        keys = None if valid is None else valid[:, None, None]
        memory, results = self._fuse(image, prompt, keys), [Grounding() for _ in prompts]
        kept: list[Tensor] = []
        if "presence" in heads or "instances" in heads:
            queries = self._decode(memory, prompt, valid, results, "instances" in heads)
            kept = [q[torch.from_numpy(r.scores > threshold)] for q, r in zip(queries, results, strict=False)]
        if "semantic" in heads or any(len(queries) for queries in kept):
            self._draw(self._pixels(image, memory, prompt, keys), kept, results, threshold)
        return results

    def _self_attend(self, layer: Any, tokens: Tensor) -> Tensor:
        normed = layer.layer_norm1(tokens)
        placed = (normed + self._token_positions).to(self.dtype)
        return tokens + layer.self_attn(placed, placed, normed)[0]

    def _fuse(self, image: Encoding, prompt: Tensor, keys: Tensor | None) -> Tensor:
        tokens = image.attended.expand(len(prompt), -1, -1)
        with autocast(self.device, self.dtype):
            for depth, layer in enumerate(self.model.detr_encoder.layers):
                tokens = self._self_attend(layer, tokens) if depth else tokens
                tokens = tokens + layer.cross_attn(layer.layer_norm2(tokens), prompt, prompt, keys)[0]
                for part in tokens.chunk(4 if self.device.type == "cpu" else 1, 1):
                    part += layer.mlp.fc2(layer.mlp.fc1(layer.layer_norm3(part)).relu_())
        return tokens

    def _decode(
        self, memory: Tensor, prompt: Tensor, valid: Tensor | None, results: list[Grounding], instances: bool
    ) -> list[Tensor]:
        """Fills in presence and, if asked, scores and boxes. Returns the instance queries."""
        decoder = self.model.detr_decoder
        decoded = decoder(memory, prompt, self._token_positions, valid, self._shape)
        presence, queries = decoded.presence_logits[-1], decoded.intermediate_hidden_states[-1]
        for result, logit in zip(results, presence[:, 0].tolist(), strict=True):
            result.presence_logit = logit
        if not instances:
            return []
        scores = self.model.dot_product_scoring(queries[None], prompt, valid)[0, ..., 0].sigmoid() * presence.sigmoid()
        anchors = decoded.reference_boxes[-1]
        moved = (anchors.clamp(min=1e-3) / (1 - anchors).clamp(min=1e-3)).log() + decoder.box_head(queries)
        boxes = box_convert(moved.sigmoid(), "cxcywh", "xyxy")
        for result, its_scores, its_boxes in zip(results, scores.cpu().numpy(), boxes.cpu().numpy(), strict=True):
            result.scores, result.boxes = its_scores, its_boxes
        return list(queries)

    def _pixels(self, image: Encoding, memory: Tensor, prompt: Tensor, keys: Tensor | None) -> Tensor:
        """Pixel embeddings, channels last."""
        head = self.model.mask_decoder
        memory = memory + head.prompt_cross_attn(head.prompt_cross_attn_norm(memory), prompt, prompt, keys)[0]
        coarse = memory.view(len(memory), *image.coarse.shape[2:], -1).permute(0, 3, 1, 2).to(self.dtype)
        with autocast(self.device, self.dtype):
            return head.pixel_decoder([image.fine, image.middle, coarse]).permute(0, 2, 3, 1)

    def _draw(self, pixels: Tensor, kept: list[Tensor], results: list[Grounding], threshold: float) -> None:
        """The instance projection is folded into the few kept queries, not applied to every pixel."""
        head = self.model.mask_decoder
        semantic, instance = head.semantic_projection, head.instance_projection
        for row, result in enumerate(results):
            weight, bias = semantic.weight.flatten(1), semantic.bias
            if kept:
                embedded = head.mask_embedder(kept[row])
                weight = torch.cat([weight, embedded @ instance.weight.flatten(1)])
                bias = torch.cat([bias, embedded @ instance.bias])
            maps = nn.functional.linear(pixels[row].float(), weight, bias).permute(2, 0, 1).contiguous()
            result.semantic, *masks = maps.cpu().numpy()
            result.instances = list(zip(result.scores[result.scores > threshold].tolist(), masks, strict=True))
