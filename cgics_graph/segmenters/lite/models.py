"""lite's four models, each behind a few calls that take and return arrays."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cgics_graph.masks import Box, Pixels, Point
from cgics_graph.models.compute import autocast, narrow
from cgics_graph.models.hub import load_model

DETECTOR = "facebook/detr-resnet-50"
FEATURES = "facebook/dinov2-small"
OUTLINER = "facebook/sam2.1-hiera-tiny"
WORDS = "sentence-transformers/all-MiniLM-L6-v2"


class _ImageModel:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        narrow(model, dtype)
        self._model, self._device, self._dtype = model.to(device), device, dtype
        self._mean = torch.tensor([0.485, 0.456, 0.406], device=device) * 255
        self._deviation = torch.tensor([0.229, 0.224, 0.225], device=device) * 255

    def _input(self, pixels: Pixels, size_hw: tuple[int, int], resample: Image.Resampling) -> Tensor:
        resized = np.array(Image.fromarray(pixels).resize(size_hw[::-1], resample))
        return ((torch.from_numpy(resized).to(self._device) - self._mean) / self._deviation)[None].permute(0, 3, 1, 2)


def grid_size(pixels: Pixels, cells: int, cell: int) -> tuple[int, int]:
    """About `cells` x `cells` cells in the photo's own shape, so that every photo costs the same."""
    stretch = math.sqrt(min(16, max(1 / 16, pixels.shape[1] / pixels.shape[0])))
    return round(cells / stretch) * cell, round(cells * stretch) * cell


class Detections(NamedTuple):
    probabilities: np.ndarray
    """Detections x classes."""
    boxes: np.ndarray


class Detector(_ImageModel):
    CELLS = 29
    UNTRAINED = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # ids that COCO never labelled

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import DetrForObjectDetection

        model = load_model(DetrForObjectDetection, folder)
        _fold_batch_norms(model.model.backbone)
        super().__init__(model, device, dtype)
        known = {i: name for i, name in sorted(model.config.id2label.items()) if i not in self.UNTRAINED}
        self._columns, self.classes = list(known), list(known.values())

    def __call__(self, pixels: Pixels) -> Detections:
        with autocast(self._device, self._dtype):
            found = self._model(self._input(pixels, grid_size(pixels, self.CELLS, 32), Image.Resampling.BILINEAR))
        centres, sizes = found.pred_boxes[0].float().chunk(2, 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1).clamp(0, 1)
        return Detections(found.logits[0].float().softmax(1)[:, self._columns].cpu().numpy(), boxes.cpu().numpy())


def _fold_batch_norms(backbone: Any) -> None:
    """A frozen norm is a scale and a shift, which the convolution before it can do for nothing."""
    for parent in list(backbone.modules()):
        children = list(parent.named_children())
        for (_, conv), (name, norm) in zip(children, children[1:], strict=False):  # noqa: RUF007 (names are needed)
            if isinstance(conv, torch.nn.Conv2d) and hasattr(norm, "running_var"):
                conv.weight, conv.bias = torch.nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
                )
                setattr(parent, name, torch.nn.Identity())


class Features(_ImageModel):
    CELLS = 37

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import Dinov2Model

        super().__init__(load_model(Dinov2Model, folder), device, dtype)

    def __call__(self, pixels: Pixels, cells: int = CELLS) -> Tensor:
        """Rows x columns of unit vectors, on the CPU."""
        height, width = grid_size(pixels, cells, 14)
        with autocast(self._device, self._dtype):
            tokens = self._model(self._input(pixels, (height, width), Image.Resampling.BICUBIC)).last_hidden_state
        return functional.normalize(tokens[0, 1:].float(), dim=1).view(height // 14, width // 14, -1).cpu()


class Outliner(_ImageModel):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import Sam2Model

        super().__init__(load_model(Sam2Model, folder), device, dtype)

    def encode(self, pixels: Pixels, side: int) -> list[Tensor]:
        """SAM 2.1 was trained at 1024 px, and draws nearly as well from a quarter of the pixels."""
        decoder = self._model.mask_decoder
        with autocast(self._device, self._dtype):
            image = self._input(pixels, (side, side), Image.Resampling.BILINEAR)
            fine, middle, coarse = self._model.vision_encoder(image).fpn_hidden_states
            coarse = coarse + self._model.no_memory_embedding.view(1, -1, 1, 1)
            return [decoder.conv_s0(fine), decoder.conv_s1(middle), coarse]

    def draw(self, encoded: list[Tensor], place: Box | Point) -> tuple[np.ndarray, np.ndarray]:
        """Mask logits and SAM's own estimate of their quality: one for a box, three for a point."""
        if len(place) == 4:
            return self.draw_marks(encoded, box=place)
        return self.draw_marks(encoded, inside=[place])

    def draw_marks(
        self, encoded: list[Tensor], box: Box | None = None, inside: Sequence[Point] = (), outside: Sequence[Point] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for one object, from a box and clicks on and off it. A lone click is ambiguous, and gives three."""
        prompts = self._model.prompt_encoder
        clicks = [*inside, *outside]
        points = labels = corners = None
        if clicks:
            points = torch.tensor([[clicks]], device=self._device).float() * prompts.input_image_size
            labels = torch.tensor([[[1] * len(inside) + [0] * len(outside)]], device=self._device)
        if box:
            corners = torch.tensor([[box]], device=self._device).float() * prompts.input_image_size
        sparse = prompts(points, labels, corners, None)[0]
        steps = (torch.arange(encoded[2].shape[-1], device=self._device) + 0.5) / encoded[2].shape[-1]
        positions = self._model.shared_image_embedding(torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1))
        with autocast(self._device, self._dtype):
            masks, quality, _, _ = self._model.mask_decoder(
                image_embeddings=encoded[2],
                image_positional_embeddings=positions.permute(2, 0, 1)[None],
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=box is None and len(clicks) == 1,
                high_resolution_features=encoded[:2],
            )
        return masks[0, 0].float().cpu().numpy(), quality[0, 0].float().cpu().numpy()


class Words:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer, BertModel

        self._tokenizer, self._model = AutoTokenizer.from_pretrained(folder), load_model(BertModel, folder)

    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        """A unit vector for each phrase."""
        inputs = self._tokenizer(list(phrases), padding=True, truncation=True, max_length=32, return_tensors="pt")
        summed = (self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return functional.normalize(summed, dim=1).numpy()
