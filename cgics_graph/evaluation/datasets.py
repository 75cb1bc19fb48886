"""The four standard benchmarks, as seeded episodes."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from cgics_graph.errors import InputError, unknown
from cgics_graph.evaluation import layouts
from cgics_graph.evaluation.episodes import EvalEpisode
from cgics_graph.evaluation.layouts import Classes, Download, Sample
from cgics_graph.io.drawing import encode
from cgics_graph.io.files import write
from cgics_graph.io.images import open_image, orientation_of, turn_upright


def _listed(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    return cycle(sorted((s for samples in classes.values() for s in samples), key=lambda s: s.image))


def _random(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    while True:
        yield rng.choice(rng.choice(list(classes.values())))


def _rotating(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    return (rng.choice(samples) for samples in cycle(classes.values()))


@dataclass(frozen=True)
class Benchmark:
    load: Callable[[Path, int], Download]
    folds: int
    queries: Callable[[Classes, random.Random], Iterator[Sample]]
    episodes: int | None
    """For each fold. None takes every image once."""
    standard: str = "--benchmark"
    """What it takes to draw the episodes as the paper did."""


BENCHMARKS = {
    "pascal-5i": Benchmark(
        layouts.pascal, 4, _listed, 1000, "HSNet's lists (splits/pascal/val) and masks (SegmentationClassAug)"
    ),
    "coco-20i": Benchmark(
        layouts.coco,
        layouts.COCO_FOLDS,
        _random,
        1000,
        "HSNet's lists (splits/coco/val) and masks (annotations/val2014)",
    ),
    "lvis-92i": Benchmark(layouts.lvis, layouts.LVIS_FOLDS, _rotating, 2300),
    "fss-1000": Benchmark(layouts.fss, 1, _listed, None),
}


def benchmark_episodes(
    name: str,
    root: Path,
    masks: Path,
    folds: Sequence[int] = (),
    shots: int = 1,
    seed: int = 0,
) -> list[EvalEpisode]:
    """Episodes of `folds`, or of all. Their binary masks are written under `masks`."""
    if name not in BENCHMARKS:
        raise InputError(unknown("benchmark", name, BENCHMARKS))
    benchmark = BENCHMARKS[name]
    if not set(folds) <= set(range(benchmark.folds)):
        raise InputError(f"{name} has folds 0 to {benchmark.folds - 1}.")
    download = benchmark.load(root.resolve(), shots)
    masks = masks.resolve() / download.masks

    episodes = []
    for fold in dict.fromkeys(folds or range(benchmark.folds)):
        classes = {category: samples for category, samples in download.fold(fold).items() if len(samples) > shots}
        if not classes:
            raise InputError(f"No class in fold {fold} of {name} has more than {shots} images.")
        rng = random.Random(f"{seed}/{fold}")
        count = benchmark.episodes or sum(map(len, classes.values()))
        for number, query in enumerate(islice(benchmark.queries(classes, rng), count)):
            references = rng.sample([s for s in classes[query.category] if s is not query], shots)
            episode = EvalEpisode(
                id=f"{name}-{fold}-{number}",
                source=f"{name}/{fold}",
                category=query.category,
                reference_image=[str(reference.image) for reference in references],
                reference_mask=[_saved_mask(reference, masks) for reference in references],
                query_image=str(query.image),
                query_mask=_saved_mask(query, masks),
                standard=download.standard,
            )
            episodes.append(episode)
    return episodes


def _saved_mask(sample: Sample, masks: Path) -> str:
    """The benchmarks' masks lie on a photo's pixels as stored, and one of FSS-1000's has another size."""
    folder = "".join(c if c.isalnum() else "_" for c in sample.category)
    path = masks / folder / f"{sample.image.stem}.png"
    if not path.exists():
        photo = open_image(sample.image, "photo")
        mask = Image.fromarray(sample.mask().astype(np.uint8)).resize(photo.size, Image.Resampling.NEAREST)
        write(path, encode(np.asarray(turn_upright(mask, orientation_of(photo))), "png"), sync=False)
    return str(path)
