"""SigLIP 2, which puts phrases and parts of photos in one space."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from cgics_graph.masks import Pixels
from cgics_graph.models import attention, int8
from cgics_graph.models.compute import autocast, narrow
from cgics_graph.models.hub import load_model, release_file

SIDE = 224
CELLS = 14
CAPTION = "a photo of a {}."
CAPTION_TOKENS = 64  # it was trained on captions padded to this length, and reads its answer off the last place
PADDING = 0


class Matcher:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype, in_int8: bool = False) -> None:
        self._folder = folder
        self._device = device
        self._dtype = dtype
        self._in_int8 = in_int8
        model = self._load()
        if in_int8:
            int8.quantise(model.vision_model.encoder, keep=("fc2",))
        narrow(model.vision_model.encoder, dtype)
        self._vision = release_file(model.vision_model).to(device)
        self.sharpness = float(model.logit_scale.exp())
        """What a difference of cosines is worth in log odds."""

    def _load(self) -> Any:
        from transformers import SiglipModel

        return load_model(SiglipModel, self._folder, attn_implementation=attention.IMPLEMENTATION)

    @cached_property
    def _text(self) -> Any:
        """It stays in the mapped file, so that only the rows of its huge vocabulary that are used take memory."""
        model = self._load().text_model
        if self._in_int8:
            int8.quantise(model.encoder, keep=("fc2",))
        return model.to(self._device)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """It takes a second to load, and the listed names' vectors are stored."""
        tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokenizer.enable_truncation(CAPTION_TOKENS)
        tokenizer.enable_padding(pad_id=PADDING, length=CAPTION_TOKENS)
        return tokenizer

    def phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """A unit vector for each phrase."""
        ids = [self._tokenizer.encode(CAPTION.format(phrase.lower())).ids for phrase in phrases]
        vectors = self._text(torch.tensor(ids, device=self._device)).pooler_output
        return functional.normalize(vectors, dim=1).cpu().numpy()

    def patches(self, pixels: Pixels) -> Tensor:
        """One vector for each of the picture's `CELLS` x `CELLS` cells."""
        square = np.array(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        image = torch.from_numpy(square).to(self._device).permute(2, 0, 1) / 127.5 - 1
        with autocast(self._device, self._dtype):
            return self._vision(image[None]).last_hidden_state[0].float()

    def regions(self, patches: Tensor, shares: np.ndarray) -> np.ndarray:
        """A unit vector for each region, given the share of each cell that it covers.

        The model sums a picture up by attending to its patches. Here it may attend to one region's only.
        """
        head = self._vision.head
        allowed = torch.tensor(shares, device=self._device).flatten(1).clamp(min=1e-12).log()
        probes = head.probe.expand(1, len(shares), -1)
        pooled = head.attention(probes, patches[None], patches[None], attn_mask=allowed, need_weights=False)[0][0]
        return functional.normalize(pooled + head.mlp(head.layernorm(pooled)), dim=1).cpu().numpy()
