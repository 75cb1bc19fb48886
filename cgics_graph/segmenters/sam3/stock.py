"""transformers' own forward pass: the yardstick for `cgics doctor --verify` and for the benchmark."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_convert

from cgics_graph.masks import Box, Pixels, iou
from cgics_graph.segmenters.sam3.method import Grounding
from cgics_graph.segmenters.sam3.vision import model_input

_PADDING = -10  # a box with this label is masked, but brings the geometry token that Meta's code always adds


def stock_encode(model: Any, pixels: Pixels) -> Any:
    side = model.config.vision_config.backbone_config.image_size
    return model.get_vision_features(model_input(pixels, side, model.device))


def stock_ground(model: Any, encoded: Any, token_ids: Sequence[int], boxes: Sequence[Box] = ()) -> Grounding:
    padding = [0] * (model.config.text_config.max_position_embeddings - len(token_ids))
    corners = torch.tensor([boxes or [(0, 0, 0, 0)]], dtype=torch.float32, device=model.device)
    out = model(
        vision_embeds=encoded,
        input_ids=torch.tensor([[*token_ids, *padding]], device=model.device),
        attention_mask=torch.tensor([[1] * len(token_ids) + padding], device=model.device),
        input_boxes=box_convert(corners, "xyxy", "cxcywh"),
        input_boxes_labels=torch.full(corners.shape[:2], 1 if boxes else _PADDING, device=model.device),
    )
    scores = out.pred_logits[0].sigmoid() * out.presence_logits[0].sigmoid()
    masks = out.pred_masks[0][scores > 0.5].cpu().numpy()
    return Grounding(
        semantic=out.semantic_seg[0, 0].cpu().numpy(),
        presence_logit=out.presence_logits.item(),
        scores=scores.cpu().numpy(),
        boxes=out.pred_boxes[0].cpu().numpy(),
        instances=list(zip(scores[scores > 0.5].tolist(), masks, strict=True)),
    )


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))


def agreement(actual: Grounding, expected: Grounding) -> dict[str, float]:
    """The relative error of each output, and the IoU of the two semantic masks."""
    names = ("semantic", "presence_logit", "scores", "boxes")
    errors = {name: relative_error(getattr(actual, name), getattr(expected, name)) for name in names}
    masks = actual.semantic > 0, expected.semantic > 0
    return errors | {"mask_iou": iou(*masks) if np.any(masks) else 1.0}
