"""The `sam3` back end."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, Sam3Config, Sam3Model
from transformers.initialization import no_init_weights

from cgics_graph.cache import ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.io.images import Photo
from cgics_graph.log import log
from cgics_graph.masks import Box, Logits, Point
from cgics_graph.models.compute import dtype_name, exclusive, is_out_of_memory, pick_device, pick_dtype
from cgics_graph.models.hub import fetch, load_model, revision
from cgics_graph.models.info import ModelInfo
from cgics_graph.segmenters.sam3.checkpoint import (
    VOCABULARY,
    clip_tokenizer,
    convert,
    installed_vocabulary,
    read_merges,
)
from cgics_graph.segmenters.sam3.clicks import Clicks
from cgics_graph.segmenters.sam3.method import ALL_HEADS, Grounding, Head, Sam3Method
from cgics_graph.segmenters.sam3.network import Encoding, Network
from cgics_graph.segmenters.sam3.weights import CHECKPOINT, fetch_weights
from cgics_graph.settings import SegmenterSettings

CACHE_MB = 1024
GPU_BATCH = 8
GPU_PHOTO_BATCH = 4
CACHED_PER_PHOTO = 4
"""Room in the cache for each photo of a batch: itself, its canvas, and as much again for the batch before."""


class Sam3Segmenter(Sam3Method):
    def __init__(self, model: Any, tokenizer: Any, settings: SegmenterSettings, version: str | None = None) -> None:
        device = pick_device(settings.device)
        dtype = pick_dtype(settings.dtype, device)
        self.network = Network(model, device, dtype, settings.compile)
        self.tokenizer = tokenizer
        self.cache = ByteCache(CACHE_MB if settings.cache_mb is None else settings.cache_mb)
        self._clicks = Clicks(device, dtype, self.cache)
        self._texts = ByteCache(16)
        on_gpu = device.type == "cuda"  # one phrase, or one photo, already fills a CPU
        self.batch_size = GPU_BATCH if on_gpu else 1
        self.photo_batch = GPU_PHOTO_BATCH if on_gpu else 1
        self.info = ModelInfo(
            backend="sam3", models={settings.weights: version}, device=str(device), dtype=dtype_name(dtype)
        )

    @classmethod
    def load(cls, settings: SegmenterSettings) -> "Sam3Segmenter":
        path = fetch_weights(settings.weights)
        return cls(*load_parts(path), settings, revision(path))

    @property
    def photo_batch(self) -> int:
        """No more than the cache can keep until they are used."""
        room = self.cache.budget // (CACHED_PER_PHOTO * self.network.encoding_bytes)
        return max(1, min(self._photo_limit, room))

    @photo_batch.setter
    def photo_batch(self, limit: int) -> None:
        self._photo_limit = limit

    def token_ids(self, phrase: str) -> list[int]:
        limit = self.network.model.config.text_config.max_position_embeddings
        return self.tokenizer(phrase, truncation=True, max_length=limit)["input_ids"]

    def outline_at(self, photo: Photo, point: Point) -> Logits:
        return self._clicks.outline(photo, point)

    def _encoding(self, photo: Photo) -> Encoding:
        return self.cache.get_or_make(photo.key, lambda: self.network.encode([photo.pixels])[0])

    def _read(self, phrases: Sequence[str]) -> list[torch.Tensor]:
        known = {phrase: self._texts.get(phrase) for phrase in phrases}
        new = [phrase for phrase, text in known.items() if text is None]
        for phrase, text in zip(new, self.network.texts([self.token_ids(phrase) for phrase in new]), strict=True):
            known[phrase] = self._texts.put(phrase, text)
        return [known[phrase] for phrase in phrases]

    @exclusive
    def encode_many(self, photos: Sequence[Photo]) -> None:
        waiting = list({photo.key: photo for photo in photos if self.cache.get(photo.key) is None}.values())
        while self.photo_batch > 1 and (batch := waiting[: self.photo_batch]):
            try:
                encodings = self.network.encode([photo.pixels for photo in batch])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self.network.launch.stop_recording()
                self.photo_batch //= 2  # down to one at a time, which `ground` does when a photo is needed
                log.warning("out_of_gpu_memory", photo_batch=self.photo_batch)
                continue
            for photo, encoding in zip(batch, encodings, strict=True):
                self.cache.put(photo.key, encoding)
            del waiting[: len(batch)]

    @exclusive
    def ground(
        self,
        photo: Photo,
        phrases: Sequence[str],
        boxes: Sequence[Box] = (),
        heads: Collection[Head] = ALL_HEADS,
        threshold: float = 0.5,
    ) -> list[Grounding]:
        results: list[Grounding] = []
        cleared = False
        while True:
            try:
                image = self._encoding(photo)
                geometry = self.network.geometry(image, boxes)
                while batch := phrases[len(results) : len(results) + self.batch_size]:
                    prompts = [torch.cat([text, geometry]) for text in self._read(batch)]
                    results += self.network.ground(image, prompts, heads, threshold)
                return results
            except RuntimeError as error:
                if cleared or not is_out_of_memory(error):
                    raise
            # Outside the handler, since the error holds on to the failed pass's tensors.
            if self.network.launch.records:
                self.network.launch.stop_recording()
            elif self.batch_size > 1:
                self.batch_size //= 2
            else:
                self.cache.budget //= 2
                self.cache.clear()
                self.photo_batch = 1
                cleared = True
            log.warning("out_of_gpu_memory", batch_size=self.batch_size, cache_cleared=cleared)


def load_parts(path: Path) -> tuple[Any, Any]:
    """The float32 model and its tokenizer, from a transformers folder or from Meta's checkpoint."""
    if path.is_dir() and (any(path.glob("*.safetensors")) or not (path / CHECKPOINT).exists()):
        if not (path / "config.json").is_file():
            raise SetupError(f"{path} holds no SAM3: get it from https://huggingface.co/facebook/sam3.")
        return load_model(Sam3Model, path, dtype=torch.float32), _tokenizer(path, Sam3Config())
    path = path / CHECKPOINT if path.is_dir() else path
    config = Sam3Config()
    with no_init_weights():
        model = Sam3Model(config)
    model.load_state_dict(convert(path, model.state_dict()))
    return model.eval().requires_grad_(False), _tokenizer(path.parent, config)


def _tokenizer(folder: Path, config: Any) -> Any:
    if (folder / VOCABULARY).is_file():
        return clip_tokenizer(read_merges(folder / VOCABULARY, config.text_config.vocab_size))
    if not any((folder / name).is_file() for name in ("tokenizer.json", "merges.txt")):
        if installed := installed_vocabulary():  # Meta's downloader fetches no tokenizer
            return _tokenizer(installed.parent, config)
        try:
            folder = fetch(SegmenterSettings().weights, "tokenizer.json")
        except SetupError as error:
            raise SetupError(f"SAM3 needs tokenizer.json or {VOCABULARY} beside its weights. {error}") from error
    return AutoTokenizer.from_pretrained(folder, tokenizer_type="clip")
