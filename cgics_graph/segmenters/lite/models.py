"""lite's image and word models, each behind a few calls that take and return arrays."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cgics_graph.masks import Box, Pixels, Point
from cgics_graph.models import attention, int8
from cgics_graph.models.compute import autocast, narrow
from cgics_graph.models.hub import load_model, release_file
from cgics_graph.segmenters.lite.maps import grid_of
from cgics_graph.segmenters.tiles import Tile, grid

BATCH = 8  # prompts that SAM takes at once


class _ImageModel:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        narrow(model, dtype)
        self._model = release_file(model).to(device)
        self._device = device
        self._dtype = dtype
        self._mean = torch.tensor([0.485, 0.456, 0.406], device=device) * 255
        self._deviation = torch.tensor([0.229, 0.224, 0.225], device=device) * 255

    def _input(self, pixels: Pixels, size_hw: tuple[int, int], resample: Image.Resampling) -> Tensor:
        resized = np.array(Image.fromarray(pixels).resize(size_hw[::-1], resample))
        return ((torch.from_numpy(resized).to(self._device) - self._mean) / self._deviation)[None].permute(0, 3, 1, 2)


def _in_pixels(grid: tuple[int, int], cell: int) -> tuple[int, int]:
    return grid[0] * cell, grid[1] * cell


class Detections(NamedTuple):
    probabilities: np.ndarray
    """Detections x classes."""
    boxes: np.ndarray


class Detector(_ImageModel):
    CELL = 32
    CELLS = 25
    UNTRAINED = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # ids that COCO never labelled

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype, in_int8: bool = False) -> None:
        from transformers import DetrForObjectDetection

        model = load_model(DetrForObjectDetection, folder, attn_implementation=attention.IMPLEMENTATION)
        _fold_batch_norms(model.model.backbone)
        if in_int8:
            resnet = model.model.backbone.model
            for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
                int8.quantise_convolutions(stage)
        super().__init__(model, device, dtype)
        known = {i: name for i, name in sorted(model.config.id2label.items()) if i not in self.UNTRAINED}
        self._columns, self.classes = list(known), list(known.values())

    def __call__(self, pixels: Pixels) -> Detections:
        size_hw = _in_pixels(grid_of(pixels.shape, self.CELLS), self.CELL)
        with autocast(self._device, self._dtype):
            found = self._model(self._input(pixels, size_hw, Image.Resampling.BILINEAR))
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
    CELL = 14
    CELLS = 37
    CLOSE_CELLS = 72
    CLOSEST_CELLS = 124
    WINDOW = 28
    WINDOW_OVERLAP = 4
    PLACE_DIRECTIONS = 12
    NOISE_SIDE = 512
    NOISE_LEVELS = (100, 156)

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype, in_int8: bool = False) -> None:
        from transformers import Dinov2Model

        model = load_model(Dinov2Model, folder, attn_implementation=attention.IMPLEMENTATION)
        if in_int8:
            int8.quantise(model)
        super().__init__(model, device, dtype)

    def __call__(self, pixels: Pixels, cells: int = CELLS) -> Tensor:
        """Rows x columns of unit vectors, on the CPU."""
        patches = functional.normalize(self._tokens(pixels, grid_of(pixels.shape, cells)), dim=-1)
        return functional.normalize(patches - patches @ self._places.T @ self._places, dim=-1)

    @cached_property
    def _places(self) -> Tensor:
        """The directions that only tell where a patch lies, and would draw a find to the reference's position.

        They are those in which the patches of featureless noise differ most.
        """
        size = (self.NOISE_SIDE, self.NOISE_SIDE, 3)
        noise = np.random.default_rng(0).integers(*self.NOISE_LEVELS, size, dtype=np.uint8)
        patches = functional.normalize(self._tokens(noise, (self.CELLS, self.CELLS)), dim=-1).flatten(0, 1)
        _, directions = torch.linalg.eigh(patches.T.cov())
        return directions[:, -self.PLACE_DIRECTIONS :].T

    def close_up(self, pixels: Pixels, cells: int) -> Tensor:
        """Unit vectors on a finer grid. Attention's cost is quadratic, so it is taken in overlapping windows."""
        fine = grid_of(pixels.shape, cells)
        image = np.asarray(Image.fromarray(pixels).resize(_in_pixels(fine, self.CELL)[::-1], Image.Resampling.BICUBIC))
        blend = torch.zeros(*fine, self._model.config.hidden_size)
        for tile in grid(fine, self.WINDOW, self.WINDOW_OVERLAP):
            crop = image[Tile(*(edge * self.CELL for edge in tile)).window]
            fade = torch.outer(*map(self._fade, tile.size_hw))
            blend[tile.window] += self._tokens(crop, tile.size_hw) * fade[..., None]
        return functional.normalize(blend, dim=-1)

    def _fade(self, length: int) -> Tensor:
        centres = torch.arange(length) + 0.5
        return torch.minimum(centres, length - centres).clamp(max=self.WINDOW_OVERLAP)

    def _tokens(self, pixels: Pixels, cells_hw: tuple[int, int]) -> Tensor:
        image = self._input(pixels, _in_pixels(cells_hw, self.CELL), Image.Resampling.BICUBIC)
        with autocast(self._device, self._dtype):
            tokens = self._model(image).last_hidden_state
        return tokens[0, 1:].float().view(*cells_hw, -1).cpu()


class Outliner(_ImageModel):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype, in_int8: bool = False) -> None:
        from transformers import Sam2Model

        model = load_model(Sam2Model, folder, attn_implementation=attention.IMPLEMENTATION)
        if in_int8:
            int8.quantise(model.vision_encoder)
        super().__init__(model, device, dtype)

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
        return self.draw_each(encoded, [place])[0]

    def draw_each(self, encoded: list[Tensor], places: Sequence[Box | Point]) -> list[tuple[np.ndarray, np.ndarray]]:
        """The same for several places, which must be all boxes or all points."""
        prompts = self._model.prompt_encoder
        drawn = []
        for batch in torch.tensor(places, device=self._device).float().split(BATCH):
            at = batch[None] * prompts.input_image_size
            if len(places[0]) == 4:
                drawn += self._decode(encoded, prompts(None, None, at, None)[0], ambiguous=False)
            else:
                labels = torch.ones(1, len(batch), 1, dtype=torch.long, device=self._device)
                drawn += self._decode(encoded, prompts(at[:, :, None], labels, None, None)[0], ambiguous=True)
        return drawn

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
        return self._decode(encoded, sparse, ambiguous=box is None and len(clicks) == 1)[0]

    def _decode(self, encoded: list[Tensor], sparse: Tensor, ambiguous: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        prompts = self._model.prompt_encoder
        steps = (torch.arange(encoded[2].shape[-1], device=self._device) + 0.5) / encoded[2].shape[-1]
        positions = self._model.shared_image_embedding(torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1))
        with autocast(self._device, self._dtype):
            masks, quality, _, _ = self._model.mask_decoder(
                image_embeddings=encoded[2],
                image_positional_embeddings=positions.permute(2, 0, 1)[None],
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=ambiguous,
                high_resolution_features=encoded[:2],
            )
        return list(zip(masks[0].float().cpu().numpy(), quality[0].float().cpu().numpy(), strict=True))


class Words:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer, BertModel

        self._tokenizer, self._model = AutoTokenizer.from_pretrained(folder), load_model(BertModel, folder)

    def __call__(self, phrases: Sequence[str]) -> np.ndarray:
        """A unit vector for each phrase."""
        inputs = self._tokenizer(list(phrases), padding=True, truncation=True, max_length=32, return_tensors="pt")
        summed = (self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return functional.normalize(summed, dim=1).numpy()
