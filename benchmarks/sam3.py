"""Our graph beside the published call pattern, on full-size SAM3 with random weights.

Scores from random weights mean nothing. Both sides do all their real computation, and then follow the same
scripted scores and exemplars. The MLLM answers at once on both sides, which favours the published one.
"""

import argparse
import itertools
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from skimage import data
from torch.nn import functional

from cgics_graph import Settings, build_graph
from cgics_graph.io.images import load_photo
from cgics_graph.io.references import load_examples
from cgics_graph.masks import iou
from cgics_graph.method.records import Exemplar
from cgics_graph.models.compute import dtype_name, pick_device, pick_dtype
from cgics_graph.runtime.scorer import memory_of
from cgics_graph.segmenters.sam3.method import ALL_HEADS, stitched
from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter
from cgics_graph.segmenters.sam3.stock import agreement, stock_encode, stock_ground
from cgics_graph.testing import ScriptedProposer
from cgics_graph.testing.sam3 import byte_tokenizer, random_sam3, tiny_config

Batch = dict[str, tuple[float, float]]
BOXES = [(0.1, 0.1, 0.5, 0.8), (0.55, 0.2, 0.9, 0.7)]
GPU_RUNS = 5
TOKENIZER = byte_tokenizer()
ENCODER_FLOP = 5.6e12  # the trunk's products and attention, and the three pyramid levels


def batch(letter: str, *scores: tuple[float, float]) -> Batch:
    """Phrases of three letters, which are three tokens, as a real phrase of two or three words is."""
    return {f"{letter}{'abcde'[i]}z": pair for i, pair in enumerate(scores)}


@dataclass
class Script:
    initial: Batch
    restarts: list[Batch] = field(default_factory=list)
    refine: dict[str, Batch] = field(default_factory=dict)

    @property
    def batches(self) -> list[Batch]:
        return [self.initial, *self.restarts, *self.refine.values()]

    @property
    def scores(self) -> Batch:
        return {phrase: pair for scores in self.batches for phrase, pair in scores.items()}


SCRIPTS = {
    "easy": Script(batch("a", (0.92, 0.95), (0.85, 0.9), (0.6, 0.8), (0.3, 0.7), (0.0, 0.1))),
    "typical": Script(
        batch("a", (0.75, 0.9), (0.7, 0.8), (0.55, 0.6), (0.2, 0.9), (0.0, 0.1)),
        refine={
            "aaz": batch("b", (0.72, 0.6), (0.6, 0.5), (0.4, 0.7), (0.1, 0.2)),
            "abz": batch("c", (0.9, 0.92), (0.74, 0.85), (0.5, 0.4), (0.0, 0.1)),
        },
    ),
    # Every restart is used, and RF is too high to spare a single QM pass.
    "worst": Script(batch("a", *[(0.9, 0.3)] * 5), [batch(letter, *[(0.9, 0.3)] * 5) for letter in "bcd"]),
}


@cache  # decoding the sample photos is no part of either side's work
def episode(query: int = 0) -> dict[str, Any]:
    rows, columns = np.ogrid[:300, :451]
    mask = ((rows - 150) / 120) ** 2 + ((columns - 220) / 160) ** 2 < 1
    return {"references": [{"image": data.chelsea(), "mask": mask}], "query": np.roll(data.coffee(), query, 1)}


@cache
def part_of_the_target(share: float) -> np.ndarray:
    """A mask whose IoU with the reference's is `share`."""
    truth = episode()["references"][0]["mask"]
    return truth & (truth.cumsum().reshape(truth.shape) <= share * truth.sum())


def timed(work: Any, device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


@torch.no_grad()
def published(model: Any, script: Script) -> None:
    """Three encodings, and whole-model passes one at a time: two a candidate, two to re-rank, one a box."""
    given = episode()
    (example,), query = load_examples(given["references"]), load_photo(given["query"])

    def prompt(encoded: Any, phrase: str, boxes: Any = ()) -> Any:
        return stock_ground(model, encoded, TOKENIZER(phrase)["input_ids"], boxes)

    def mask(found: Any, size_hw: Any) -> np.ndarray:
        logits = torch.from_numpy(found.semantic)[None, None]
        return functional.interpolate(logits, size_hw, mode="bilinear")[0, 0].numpy() > 0

    on_reference, on_query = (stock_encode(model, photo.pixels) for photo in (example.photo, query))
    winner = max(script.scores, key=lambda phrase: np.prod(script.scores[phrase]))
    for phrase in [*script.scores, winner]:
        iou(mask(prompt(on_reference, phrase), example.photo.size_hw), example.mask)
        prompt(on_query, phrase)
    canvas, boxes = stitched(example, query, Settings().search)
    on_canvas = stock_encode(model, canvas.pixels)
    for count in range(len(boxes) + 1):
        prompt(on_canvas, "visual", boxes[:count])
    for count in range(len(BOXES) + 1):
        found = prompt(on_query, winner, BOXES[:count])
    mask(found, query.size_hw)


class Scripted(Sam3Segmenter):
    """The real back end, whose scores are replaced once they have been computed."""

    script: Script
    graph: Any

    def semantic(self, photo: Any, phrases: Any) -> Any:
        super().semantic(photo, phrases)
        return [part_of_the_target(self.script.scores[phrase][0]) for phrase in phrases]

    def presence(self, photo: Any, phrases: Any) -> Any:
        super().presence(photo, phrases)
        return [self.script.scores[phrase][1] for phrase in phrases]

    def ground(self, photo: Any, phrases: Any, boxes: Any = (), heads: Any = ALL_HEADS, threshold: float = 0.5) -> Any:
        """Random scores may keep no instance, which would skip the mask head; so it is always asked for."""
        return super().ground(photo, phrases, boxes, [*heads, *["semantic"] * ("instances" in heads)], threshold)

    def exemplars(self, query: Any, target: Any, settings: Any) -> Any:
        super().exemplars(query, target, settings)
        return [Exemplar(box=box, score=0.9) for box in BOXES]

    def begin(self, script: Script) -> None:
        """Empty the caches, and build a graph whose MLLM follows the script."""
        self.script = script
        for kept in (self.cache, memory_of(self), self._texts, self._canvases):
            kept.clear()
        refine = {parent: list(scores) for parent, scores in script.refine.items()}
        proposer = ScriptedProposer(list(script.initial), refine, [list(scores) for scores in script.restarts])
        self.graph = build_graph(proposer=proposer, segmenter=self)

    def seconds(self, query: int = 0) -> float:
        given, answer = episode(query), {}
        elapsed = timed(lambda: answer.update(self.graph.invoke(given)), self.network.device)
        assert [node.phrase for node in answer["trace"].searches[0].nodes] == list(self.script.scores)
        return elapsed


def median(sample: Callable[[], float], device: torch.device) -> float:
    """A GPU gets a warm-up and several runs. On a CPU, start-up costs and noise vanish in minutes of arithmetic."""
    if device.type == "cpu":
        return sample()
    sample()
    return statistics.median(sample() for _ in range(GPU_RUNS))


def measure(side: str, options: argparse.Namespace) -> dict[str, Any]:
    """One side, in a process of its own so that its peak memory is its own."""
    device = pick_device(options.device)
    model = random_sam3(tiny_config() if options.tiny else None)
    torch.backends.cuda.matmul.allow_tf32 = side != "bfloat16"  # as published
    names = options.episodes if side in ("published", default_dtype(options)) else ["typical"]
    figures: dict[str, Any] = {}
    if side == "published":
        model.to(device)
        for name in names:
            figures[name] = median(partial(timed, partial(published, model, SCRIPTS[name]), device), device)
    else:
        settings = Settings(segmenter={"device": options.device, "dtype": side, "compile": options.compile})
        ours = Scripted(model, TOKENIZER, settings.segmenter)
        queries = itertools.count(1)

        def from_empty_caches(name: str) -> float:
            ours.begin(SCRIPTS[name])
            return ours.seconds()

        for name in names:
            figures[name] = median(partial(from_empty_caches, name), device)
            if name == "typical" and side == default_dtype(options):
                figures["repeat"] = median(lambda: ours.seconds(next(queries)), device)
        figures |= limits(ours, device, options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return figures | {"peak_gb": torch.cuda.max_memory_reserved() / 2**30 if device.type == "cuda" else peak}


def limits(ours: Scripted, device: torch.device, options: argparse.Namespace) -> dict[str, Any]:
    """The image encoder's rate against a bare matrix product's, and one answer to compare across precisions."""
    a, b = (torch.randn(shape, device=device, dtype=ours.network.dtype) for shape in ((1728, 1024), (4736, 1024)))
    product = min(timed(lambda: [functional.linear(a, b) for _ in range(5)], device) for _ in range(3)) / 5
    photo = load_photo(data.astronaut())
    encoding = timed(lambda: ours.encode(photo), device)
    (found,) = ours.ground(photo, ["cat"], BOXES, ["presence", "instances"])
    answer = {
        name: np.asarray(getattr(found, name)).tolist() for name in ("semantic", "presence_logit", "scores", "boxes")
    }
    rates = {"matmul_gflops": 2 * a.numel() * len(b) / product / 1e9, "encoder_gflops": ENCODER_FLOP / encoding / 1e9}
    return {"answer": answer} | ({} if options.tiny else rates)


def default_dtype(options: argparse.Namespace) -> str:
    return dtype_name(pick_dtype("auto", pick_device(options.device)))


def report(options: argparse.Namespace) -> dict[str, Any]:
    sides, default = {}, default_dtype(options)
    for side in dict.fromkeys(["published", "float32", default]):
        print(f"timing {side}", file=sys.stderr)
        sides[side] = json.loads(subprocess.check_output([sys.executable, *sys.argv, "--side", side]))
    answers = [
        argparse.Namespace(**{name: np.array(value) for name, value in sides[side].pop("answer").items()})
        for side in dict.fromkeys([default, "float32"])
    ]
    theirs, ours = sides["published"], sides[default]
    ratios = {
        "equal_precision": theirs["typical"] / sides["float32"]["typical"],
        "episode": theirs["typical"] / ours["typical"],
        "repeat_query": theirs["typical"] / ours["repeat"],  # the published method keeps nothing between queries
    } | {f"{name}_episode": theirs[name] / ours[name] for name in options.episodes if name != "typical"}
    return {
        "weights": "random, shrunken" if options.tiny else "random, full size",
        "device": str(pick_device(options.device)),
        "gpu": torch.cuda.get_device_name() if pick_device(options.device).type == "cuda" else None,
        "default_dtype": default,
        "ratios": ratios,
        "queries_per_second": 1 / ours["repeat"],
        "peak_gb": ours["peak_gb"],
        "encoder_share_of_matmul_limit": None if options.tiny else ours["encoder_gflops"] / ours["matmul_gflops"],
        "bfloat16_against_float32": agreement(*answers) if len(answers) == 2 else None,
        "measured": sides,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print every figure, as JSON")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true", help="try segmenter.compile")
    parser.add_argument(
        "--typical-only", dest="episodes", action="store_const", const=["typical"], default=list(SCRIPTS)
    )
    parser.add_argument("--tiny", action="store_true", help="a shrunken model, to check that this runs")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments)))
    elif arguments.json:
        print(json.dumps(report(arguments), indent=1))
    else:
        print("\n".join(f"{name}: {ratio:.2f}x" for name, ratio in report(arguments)["ratios"].items()))
