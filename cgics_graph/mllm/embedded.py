"""Concepts from SmolVLM in the process, so that a first run needs no server.

A model this small cannot follow formats or act on feedback, but it names a clean crop well. It is asked once
for each reference, and each request, of any kind, gets its likeliest answers that have not been tried.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.parametrize import register_parametrization

from cgics_graph.cache import ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.io.drawing import faded, shrink
from cgics_graph.io.references import Example
from cgics_graph.masks import Pixels
from cgics_graph.method.records import Ask, Reply
from cgics_graph.mllm.base import Proposer, check_question
from cgics_graph.mllm.parsing import clean
from cgics_graph.mllm.views import close_up_window
from cgics_graph.models import int8
from cgics_graph.models.compute import dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.hub import cached, fetch, load_model, revision
from cgics_graph.models.info import ModelInfo
from cgics_graph.prompts import Prompts
from cgics_graph.settings import MllmSettings, SearchSettings

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ANSWERS = 10
MAX_TOKENS = 5
SIDE = 512  # the model's own, for users' questions
NAMING_SIDE = 384  # enough to name a crop of one thing, for half the work
PIXELS_PER_TOKEN = 64
TINY = 0.15  # a close-up under this share of the photo's side shows too little to be named alone
CONTEXT = 3  # so it is widened this many times, as a part's is
_SHAPE_THE_VIEW = {"mode", "crop_scale", "component_size", "merge_distance", "min_component_area"}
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


def one_view(example: Example, settings: SearchSettings) -> Pixels:
    """One picture for a small model, which would describe a red tint or the scene, given the chance."""
    pixels, mask = example.photo.pixels, example.mask
    window = close_up_window(example, settings)
    is_tiny = mask[window].size < TINY**2 * mask.size
    if not is_tiny and settings.mode == "object":
        return shrink(faded(pixels[window], mask[window]), SIDE)
    wider = settings.model_copy(update={"crop_scale": CONTEXT * settings.crop_scale})
    window = close_up_window(example, wider)
    half_faded = pixels[window] // 2 + faded(pixels[window], mask[window]) // 2
    return shrink(half_faded, SIDE)


class EmbeddedProposer(Proposer):
    def __init__(self, settings: MllmSettings, device: str = "auto", dtype: str = "auto") -> None:
        self._name = settings.model or MODEL
        if "smolvlm" not in self._name.lower() and not cached(self._name):
            raise SetupError(f"Only SmolVLM runs in the process. To use {self._name}, set mllm.base_url too.")
        self._prompts = Prompts(settings.prompts)
        self._device = pick_device(device)
        self._dtype = pick_dtype(dtype, self._device)
        self._in_int8 = int8.suits(self._device, dtype)
        self._max_tokens = settings.max_tokens
        self._folder = fetch(self._name)
        self.cache = ByteCache(4)

    @property
    def info(self) -> ModelInfo:
        models = {self._name: revision(self._folder)}
        dtype = "int8" if self._in_int8 else dtype_name(self._dtype)
        return ModelInfo(backend="embedded", models=models, device=str(self._device), dtype=dtype)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        model = load_model(AutoModelForImageTextToText, self._folder, dtype=torch.bfloat16).to(self._device)
        if self._in_int8:
            int8.quantise(model)
        if self._in_int8 or self._dtype == torch.float32:
            _compute_in_float32(model)
        return AutoProcessor.from_pretrained(self._folder), model

    def views(self, example: Example, settings: SearchSettings) -> list[Pixels]:
        return [one_view(example, settings)]

    @exclusive
    def propose(self, example: Example, ask: Ask, settings: SearchSettings) -> Reply:
        prompt = self._prompts.render(f"embedded_{settings.mode}", ask, settings)
        key = (example.key, prompt, settings.model_dump_json(include=_SHAPE_THE_VIEW))
        answers, read, written = self.cache.get_or_make(key, lambda: self._answer(one_view(example, settings), prompt))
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

    @exclusive
    def ask(self, question: str, pictures: Sequence[Pixels]) -> Reply:
        check_question(question, pictures)
        processor, model = self._loaded
        inputs = self._inputs(question, pictures, SIDE)
        read = inputs["input_ids"].shape[1]
        answer = model.generate(**inputs, max_new_tokens=self._max_tokens, do_sample=False)[0, read:]
        text = processor.decode(answer, skip_special_tokens=True).strip()
        return Reply(prompt=question, text=text, input_tokens=read, output_tokens=len(answer))

    def _inputs(self, prompt: str, pictures: Sequence[Pixels], side: int) -> Any:
        processor = self._loaded[0]
        processor.image_seq_len = (side // PIXELS_PER_TOKEN) ** 2
        content = [*({"type": "image"} for _ in pictures), {"type": "text", "text": prompt}]
        return processor(
            text=processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True),
            images=[Image.fromarray(np.ascontiguousarray(picture)) for picture in pictures] or None,
            do_image_splitting=False,
            size={"longest_edge": side},
            max_image_size={"longest_edge": side},
            return_tensors="pt",
        ).to(self._device)

    def _answer(self, view: Pixels, prompt: str) -> tuple[list[str], int, int]:
        """Read the picture once, then finish each of the likeliest first tokens greedily, as one batch."""
        processor, model = self._loaded
        inputs = self._inputs(prompt, [view], NAMING_SIDE)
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
