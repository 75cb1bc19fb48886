"""The `sam3-meta` back end: Meta's own package, for users who have installed it."""

import sys
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torchvision.ops import box_convert

from cgics_graph.cache import ByteCache
from cgics_graph.errors import SetupError
from cgics_graph.io.images import Photo
from cgics_graph.masks import Box, Logits, Point
from cgics_graph.models.compute import autocast, dtype_name, exclusive, pick_device, pick_dtype
from cgics_graph.models.hub import revision
from cgics_graph.models.info import ModelInfo
from cgics_graph.segmenters.sam3.checkpoint import VOCABULARY, installed_vocabulary, read_detector
from cgics_graph.segmenters.sam3.clicks import Clicks
from cgics_graph.segmenters.sam3.method import ALL_HEADS, Grounding, Head, Sam3Method
from cgics_graph.segmenters.sam3.segmenter import CACHE_MB
from cgics_graph.segmenters.sam3.weights import CHECKPOINT, fetch_weights
from cgics_graph.settings import SegmenterSettings

COMMIT = "99d02f2"
"""The commit of Meta's repository that this adapter is checked against."""
INSTALL = (
    f"Install commit {COMMIT}: pip install 'setuptools<81' einops decord psutil "
    f"git+https://github.com/facebookresearch/sam3@{COMMIT}. Or use the sam3 back end, which does not need it."
)


class _WithoutCuda(TorchFunctionMode):
    """Meta's code names `cuda` and pins memory in a few places, whatever the device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.pin_memory:
            return args[0]
        if kwargs and kwargs.get("device") == "cuda":
            kwargs = {**kwargs, "device": "cpu"}
        return func(*args, **(kwargs or {}))


def import_meta(dtype: torch.dtype) -> tuple[Any, Any]:
    """Meta's model builder and processor class, or an error that says what to install."""
    tf32 = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    try:
        from sam3.model.sam3_image_processor import Sam3Processor
        from sam3.model_builder import build_sam3_image_model
    except Exception as error:  # a copy that does not suit this numpy or torch raises what it likes
        raise SetupError(f"The sam3-meta back end cannot import Meta's sam3 package ({error}). {INSTALL}") from error
    finally:  # importing it turns TF32 on for the whole process
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = tf32
    if installed_vocabulary() is None:
        raise SetupError(f"This sam3 package lacks assets/{VOCABULARY}, as the one on PyPI does. {INSTALL}")
    if dtype != torch.bfloat16 and "sam3.perflib.fused" in sys.modules:
        raise SetupError(f"This sam3 package forces bfloat16, and segmenter.dtype is float32 here. {INSTALL}")
    return build_sam3_image_model, Sam3Processor


class MetaSegmenter(Sam3Method):
    def __init__(self, settings: SegmenterSettings) -> None:
        self._device = pick_device(settings.device)
        if self._device.type == "mps" and settings.device == "auto":  # Meta's code does not run there
            self._device = torch.device("cpu")
        self._dtype = pick_dtype(settings.dtype, self._device)
        build, processor = import_meta(self._dtype)
        self._redirect = nullcontext if self._device.type == "cuda" else _WithoutCuda
        path = fetch_weights(settings.weights, CHECKPOINT)
        models, dtype = {settings.weights: revision(path)}, dtype_name(self._dtype)
        self.info = ModelInfo(backend="sam3-meta", models=models, device=str(self._device), dtype=dtype)
        with self._redirect():
            model = build(str(installed_vocabulary()), "cpu", load_from_HF=False)
        # Meta's loader accepts missing keys, so the checking is ours.
        detector = read_detector(path / CHECKPOINT if path.is_dir() else path, model.state_dict())
        model.load_state_dict(detector, strict=False)
        self._model = model.to(self._device)
        self._processor = processor(self._model, device=self._device)
        self.cache = ByteCache(CACHE_MB if settings.cache_mb is None else settings.cache_mb)
        self._clicks = Clicks(self._device, self._dtype, self.cache)

    def outline_at(self, photo: Photo, point: Point) -> Logits:
        return self._clicks.outline(photo, point)

    def _encoding(self, photo: Photo) -> tuple[Any, Any]:
        encoded = self._processor.set_image(torch.tensor(photo.pixels).permute(2, 0, 1))["backbone_out"]
        return encoded["backbone_fpn"], encoded["vision_pos_enc"]

    @exclusive
    def ground(
        self,
        photo: Photo,
        phrases: Sequence[str],
        boxes: Sequence[Box] = (),
        heads: Collection[Head] = ALL_HEADS,
        threshold: float = 0.5,
    ) -> list[Grounding]:
        with torch.inference_mode(), self._redirect(), autocast(self._device, self._dtype):
            levels, positions = self.cache.get_or_make(photo.key, lambda: self._encoding(photo))
            image = {"backbone_fpn": levels, "vision_pos_enc": positions}
            return [self._forward(image, phrase, boxes, threshold) for phrase in phrases]

    def _forward(self, image: dict[str, Any], phrase: str, boxes: Sequence[Box], threshold: float) -> Grounding:
        geometry = self._model._get_dummy_prompt()
        if boxes:
            corners = torch.tensor(boxes, dtype=torch.float32, device=self._device)[:, None]
            geometry.append_boxes(box_convert(corners, "xyxy", "cxcywh"), torch.ones_like(corners[..., 0]).bool())
        out = self._model.forward_grounding(
            backbone_out=image | self._model.backbone.forward_text([phrase], device=self._device),
            find_input=self._processor.find_stage,
            geometric_prompt=geometry,
            find_target=None,
        )
        presence = out["presence_logit_dec"].float().flatten()
        scores = out["pred_logits"].float().flatten().sigmoid() * presence.sigmoid()
        masks = out["pred_masks"][0][scores > threshold].float().cpu().numpy()
        return Grounding(
            semantic=out["semantic_seg"][0, 0].float().cpu().numpy(),
            presence_logit=presence.item(),
            scores=scores.cpu().numpy(),
            boxes=out["pred_boxes_xyxy"][0].float().cpu().numpy(),
            instances=list(zip(scores[scores > threshold].tolist(), masks, strict=True)),
        )
