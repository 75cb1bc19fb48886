"""Concepts from SmolVLM in the process, so that a first run needs no server.

A model this small cannot follow formats or act on feedback, but it names a clean crop well. It is asked once
for each reference, and each request, of any kind, gets its likeliest answers that have not been tried.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.parametrize import register_parametrization

from cgics_graph.cache import ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.io.references import Example
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.base import Proposer
from cgics_graph.mllm.parsing import clean
from cgics_graph.mllm.views import faded_crop
from cgics_graph.models.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.hub import cached, fetch, load_model, revision
from cgics_graph.models.info import ModelInfo
from cgics_graph.prompts import Prompts
from cgics_graph.settings import MllmSettings, SearchSettings

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ANSWERS = 10
MAX_TOKENS = 5
_PEOPLE = ("man", "woman", "boy", "girl")  # it guesses these poorly, and they narrow the target for no reason


class _Widened(torch.nn.Module):
    def forward(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float()


def _compute_in_float32(model: torch.nn.Module) -> None:
    """The checkpoint is bfloat16, so widening each matrix only while it is used halves the memory at no loss."""
    for module in list(model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if isinstance(module, torch.nn.Linear) and name == "weight":
                register_parametrization(module, name, _Widened(), unsafe=True)
            else:
                weight.data = weight.data.float()


class EmbeddedProposer(Proposer):
    def __init__(self, settings: MllmSettings, device: str = "auto", dtype: str = "auto") -> None:
        self._name = settings.model or MODEL
        if "smolvlm" not in self._name.lower() and not cached(self._name):
            raise SetupError(f"Only SmolVLM runs in the process. To use {self._name}, set mllm.base_url too.")
        self._prompts = Prompts(settings.prompts)
        self._device = pick_device(device)
        self._dtype = pick_dtype(dtype, self._device)
        self._folder = fetch(self._name)
        self.cache = ByteCache(4)

    @property
    def info(self) -> ModelInfo:
        models = {self._name: revision(self._folder)}
        return ModelInfo(backend="embedded", models=models, device=str(self._device), dtype=dtype_name(self._dtype))

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        model = load_model(AutoModelForImageTextToText, self._folder, dtype=torch.bfloat16).to(self._device)
        if self._dtype == torch.float32:
            _compute_in_float32(model)
        return AutoProcessor.from_pretrained(self._folder), model

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        return [faded_crop(example, settings)]

    @exclusive
    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        prompt = self._prompts.render(f"embedded_{settings.mode}", ask, settings)
        key = (example.key, prompt, settings.crop_scale, settings.component_size, settings.merge_distance)
        answers, read, written = self.cache.get_or_make(
            (*key, settings.min_component_area), lambda: self._answer(faded_crop(example, settings), prompt)
        )
        cleaned = (clean(answer, settings.max_words) for answer in answers)
        phrases = dict.fromkeys("person" if phrase in _PEOPLE else phrase for phrase in cleaned)
        fresh = [phrase for phrase in phrases if phrase and phrase not in ask.tried][: settings.candidates]
        first = ask.kind == "initial"
        return Reply(
            concepts=fresh,
            prompt=prompt,
            text="\n".join(answers if first else fresh),
            input_tokens=read * first,
            output_tokens=written * first,
        )

    def _answer(self, view: Pixels, prompt: str) -> tuple[list[str], int, int]:
        """Read the picture once, then finish each of the likeliest first tokens greedily, as one batch."""
        processor, model = self._loaded
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        inputs = processor(
            text=processor.apply_chat_template(messages, add_generation_prompt=True),
            images=[Image.fromarray(np.ascontiguousarray(view))],
            do_image_splitting=False,
            size={"longest_edge": 512},
            return_tensors="pt",
        ).to(self._device)
        output = model(**inputs, use_cache=True, logits_to_keep=1)
        tokens = output.logits[0, -1].topk(ANSWERS).indices[:, None]
        past = output.cache
        past.batch_repeat_interleave(ANSWERS)
        texts, alive, written = [""] * ANSWERS, list(range(ANSWERS)), 0
        for step in range(MAX_TOKENS):
            pieces = processor.batch_decode(tokens)
            going = [row for row, piece in enumerate(pieces) if piece.strip(" -").isalnum() or piece == "-"]
            for row in going:
                texts[alive[row]] += pieces[row]
            alive, written = [alive[row] for row in going], written + len(pieces)
            if not going or step == MAX_TOKENS - 1:
                break
            past.batch_select_indices(torch.tensor(going, device=self._device))
            tokens = model(input_ids=tokens[going], cache=past).logits[:, -1].argmax(-1, keepdim=True)
        finished = [text.strip() for i, text in enumerate(texts) if text and i not in alive]
        return finished, inputs["input_ids"].shape[1], written
