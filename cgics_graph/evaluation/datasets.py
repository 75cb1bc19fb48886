"""The four standard benchmarks, from their standard downloads, as seeded episode files."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from cgics_graph.errors import InputError, unknown
from cgics_graph.evaluation.episodes import IGNORE, EvalEpisode, Shot
from cgics_graph.io.annotations.coco import file_name, from_records
from cgics_graph.io.drawing import encode
from cgics_graph.io.files import read_json, read_text, write
from cgics_graph.io.images import open_image
from cgics_graph.io.mask_images import VOC_CLASSES


@dataclass(frozen=True)
class Sample:
    category: str
    image: Path
    mask: Callable[[], np.ndarray]


Classes = dict[str, list[Sample]]
Fold = Callable[[int], Classes]


def _find(root: Path, *names: str) -> Path:
    for name in names:
        if (root / name).exists():
            return root / name
    raise InputError(f"{root} lacks {' or '.join(names)}.")


def _pascal(root: Path, shots: int) -> Fold:
    root = _find(root, "VOC2012/JPEGImages", "VOCdevkit/VOC2012/JPEGImages", "JPEGImages").parent
    masks = _find(root, "SegmentationClassAug", "SegmentationClass")

    def labels(name: str) -> np.ndarray:
        return np.asarray(open_image(masks / f"{name}.png", "mask"))

    def mask(name: str, index: int) -> np.ndarray:
        values = labels(name)
        return np.where(values == 255, IGNORE, (values == index) * 255)

    found: Classes = {name: [] for name in VOC_CLASSES[1:]}
    for name in read_text(_find(root, "ImageSets/Segmentation/val.txt")).split():
        for index in (np.flatnonzero(np.bincount(labels(name).ravel())[1:21]) + 1).tolist():
            sample = Sample(VOC_CLASSES[index], root / "JPEGImages" / f"{name}.jpg", partial(mask, name, index))
            found[sample.category].append(sample)
    return lambda fold: dict(list(found.items())[5 * fold : 5 * fold + 5])


def _coco_classes(file: Path, photo: Callable[[str], Path]) -> Classes:
    data = read_json(file)
    images = {image["id"]: image for image in data["images"]}
    names = {c["id"]: c["name"] for c in sorted(data["categories"], key=lambda category: category["id"])}
    records = defaultdict(list)
    for record in data["annotations"]:
        records[record["category_id"], record["image_id"]].append(record)

    def mask(category: int, image: int) -> np.ndarray:
        return from_records(images[image], records[category, image], names).mask(names[category]) * 255

    found: Classes = {name: [] for name in names.values()}
    for category, image in sorted(records):
        found[names[category]].append(
            Sample(names[category], photo(file_name(images[image])), partial(mask, category, image))
        )
    return found


def _coco(root: Path, shots: int) -> Fold:
    photos = _find(root, "val2014", "images/val2014")
    found = _coco_classes(_find(root, "annotations/instances_val2014.json", "instances_val2014.json"), photos.joinpath)
    return lambda fold: dict(list(found.items())[fold::4])


def _lvis(root: Path, shots: int) -> Fold:
    photos = _find(root, "val2017", "coco/val2017", "images/val2017").parent
    found = _coco_classes(_find(root, "lvis_v1_val.json", "annotations/lvis_v1_val.json"), photos.joinpath)
    usable = [(name, samples) for name, samples in found.items() if len(samples) > shots]
    return lambda fold: dict(usable[fold::10][: len(usable) // 10])


def _fss(root: Path, shots: int) -> Fold:
    def mask(path: Path) -> np.ndarray:
        values = np.asarray(open_image(path, "mask").convert("RGB")).max(2)
        return (values > values.max() // 2) * 255

    found: Classes = {}
    for name in filter(None, map(str.strip, read_text(_find(root, "fss_test_set.txt")).splitlines())):
        photos = sorted(_find(root, name, f"fewshot_data/{name}", f"data/{name}").glob("*.jpg"))
        found[name] = [Sample(name, photo, partial(mask, photo.with_suffix(".png"))) for photo in photos]
    return lambda fold: found


def _listed(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    return cycle(sorted((s for samples in classes.values() for s in samples), key=lambda s: s.image))


def _random(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    while True:
        yield rng.choice(rng.choice(list(classes.values())))


def _rotating(classes: Classes, rng: random.Random) -> Iterator[Sample]:
    return (rng.choice(samples) for samples in cycle(classes.values()))


@dataclass(frozen=True)
class Benchmark:
    load: Callable[[Path, int], Fold]
    folds: int
    queries: Callable[[Classes, random.Random], Iterator[Sample]]
    episodes: int | None
    """For each fold. None takes every image once."""


BENCHMARKS = {
    "pascal-5i": Benchmark(_pascal, 4, _listed, 1000),
    "coco-20i": Benchmark(_coco, 4, _random, 1000),
    "lvis-92i": Benchmark(_lvis, 10, _rotating, 2300),
    "fss-1000": Benchmark(_fss, 1, _listed, None),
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
    benchmark, episodes = BENCHMARKS[name], []
    if not set(folds) <= set(range(benchmark.folds)):
        raise InputError(f"{name} has folds 0 to {benchmark.folds - 1}.")
    by_fold = benchmark.load(root.resolve(), shots)

    def saved(sample: Sample) -> Shot:
        folder = "".join(c if c.isalnum() else "_" for c in sample.category)
        path = masks.resolve() / folder / f"{sample.image.stem}.png"
        if not path.exists():
            write(path, encode(sample.mask().astype(np.uint8), "png"), sync=False)
        return str(sample.image), str(path)

    for fold in folds or range(benchmark.folds):
        classes = {category: samples for category, samples in by_fold(fold).items() if len(samples) > shots}
        if not classes:
            raise InputError(f"No class in fold {fold} of {name} has more than {shots} images.")
        rng = random.Random(f"{seed}/{fold}")
        count = benchmark.episodes or sum(map(len, classes.values()))
        for number, query in enumerate(islice(benchmark.queries(classes, rng), count)):
            references = rng.sample([s for s in classes[query.category] if s is not query], shots)
            fields: dict[str, Any] = dict(zip(("query_image", "query_mask"), saved(query), strict=True))
            blank = EvalEpisode(
                id=f"{name}-{fold}-{number}", source=f"{name}/{fold}", category=query.category,
                reference_image=[], reference_mask=[], **fields,
            )  # fmt: skip
            episodes.append(blank.with_shots([saved(reference) for reference in references]))
    return episodes
