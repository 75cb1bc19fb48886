"""Where each benchmark's download keeps its photos, masks and lists."""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter

from cgics_graph.errors import InputError
from cgics_graph.evaluation.episodes import IGNORE
from cgics_graph.io.annotations.coco import file_name, from_records
from cgics_graph.io.files import read_bytes, read_json, read_text
from cgics_graph.io.images import open_image
from cgics_graph.io.mask_images import VOC_CLASSES

VOID = 255  # in a mask of class numbers, the pixels that do not count
PASCAL_CLASSES_A_FOLD = 5
COCO_FOLDS = 4
LVIS_FOLDS = 10


@dataclass(frozen=True)
class Sample:
    category: str
    image: Path
    mask: Callable[[], np.ndarray]


Classes = dict[str, list[Sample]]


@dataclass(frozen=True)
class Download:
    fold: Callable[[int], Classes]
    masks: str
    """Names the masks that it reads, where a benchmark has several sets of them."""
    standard: bool = True
    """Whether it has the lists and masks that published figures were measured on."""


def _first(root: Path, *names: str) -> Path | None:
    return next((root / name for name in names if (root / name).exists()), None)


def _find(root: Path, *names: str) -> Path:
    if found := _first(root, *names):
        return found
    raise InputError(f"{root} lacks {' or '.join(names)}.")


def _lists(root: Path, home: Path, benchmark: str, pattern: str) -> Path | None:
    """The folder of HSNet's validation lists, copied whole or in part into `root` or the data set's own folder."""
    places = (f"splits/{benchmark}/val", f"data/splits/{benchmark}/val", "splits/val")
    folders = (base / place for base in (root, home) for place in places)
    return next((folder for folder in folders if any(folder.glob(pattern))), None)


def _class_numbers(path: Path) -> np.ndarray:
    return np.asarray(open_image(path, "mask"))


def _one_class(path: Path, number: int) -> np.ndarray:
    numbers = _class_numbers(path)
    return np.select([numbers == VOID, numbers == number], [IGNORE, 255], 0)


def pascal(root: Path, shots: int) -> Download:
    home = _find(root, "VOC2012/JPEGImages", "VOCdevkit/VOC2012/JPEGImages", "JPEGImages").parent
    masks = _find(home, "SegmentationClassAug", "SegmentationClass")
    lists = _lists(root, home, "pascal", "fold?.txt")

    def fold(index: int) -> Classes:
        first = PASCAL_CLASSES_A_FOLD * index + 1
        numbers = range(first, first + PASCAL_CLASSES_A_FOLD)
        if lists:
            pairs = _pascal_list(_find(lists, f"fold{index}.txt"), numbers)
        else:
            names = read_text(_find(home, "ImageSets/Segmentation/val.txt")).split()
            labelled = ((name, _class_numbers(masks / f"{name}.png")) for name in names)
            pairs = [(name, number) for name, labels in labelled for number in numbers if number in labels]
        found: Classes = {VOC_CLASSES[number]: [] for number in numbers}
        for name, number in pairs:
            mask = partial(_one_class, masks / f"{name}.png", number)
            found[VOC_CLASSES[number]].append(Sample(VOC_CLASSES[number], home / "JPEGImages" / f"{name}.jpg", mask))
        return found

    return Download(fold, masks.name, standard=lists is not None and masks.name == "SegmentationClassAug")


def _pascal_list(path: Path, numbers: range) -> list[tuple[str, int]]:
    pairs = []
    for entry in read_text(path).split():
        match = re.fullmatch(r"(.+)__(\d\d?)", entry)
        if not match or int(match[2]) not in numbers:
            raise InputError(f"{path} lists {entry[:60]!r}. Expected PHOTO__CLASS, with a class of this fold.")
        pairs.append((match[1], int(match[2])))
    return pairs


def coco(root: Path, shots: int) -> Download:
    photos = _find(root, "val2014", "images/val2014", "COCO2014/val2014", "coco/val2014")
    home = root if photos.parent == root / "images" else photos.parent
    annotations = ("annotations/instances_val2014.json", "instances_val2014.json")
    lists = _lists(root, home, "coco", "fold?.pkl")
    masks = _first(home, "annotations/val2014")
    if not (lists and masks):
        found = _coco_classes(_find(home, *annotations), photos.joinpath)
        return Download(lambda index: dict(list(found.items())[index::COCO_FOLDS]), "polygons", standard=False)

    # The lists number the classes from 0 and the masks from 1. Only the annotation file has their names.
    file = _first(home, *annotations)
    names = dict(enumerate(_category_names(read_json(file)).values())) if file else {}

    def sample(number: int, listed: str) -> Sample:
        photo = photos / Path(listed).name
        mask = partial(_one_class, masks / f"{photo.stem}.png", number + 1)
        return Sample(names.get(number, f"class {number + 1}"), photo, mask)

    def fold(index: int) -> Classes:
        listed = sorted(_coco_list(_find(lists, f"fold{index}.pkl")).items())
        classes = [[sample(n, name) for name in dict.fromkeys(files)] for n, files in listed if n % COCO_FOLDS == index]
        return {samples[0].category: samples for samples in classes if samples}

    return Download(fold, "labels")


class _PlainValues(pickle.Unpickler):
    """A pickle runs code only through the names that it imports, and this one may import none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def _coco_list(path: Path) -> dict[int, list[str]]:
    data = read_bytes(path)
    try:
        return TypeAdapter(dict[NonNegativeInt, list[str]]).validate_python(_PlainValues(io.BytesIO(data)).load())
    except Exception:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path} is not a plain list of each class's photos.") from None


def _category_names(data: dict) -> dict[int, str]:
    return dict(sorted((category["id"], category["name"]) for category in data["categories"]))


def _coco_classes(file: Path, photo: Callable[[str], Path]) -> Classes:
    data = read_json(file)
    images = {image["id"]: image for image in data["images"]}
    names = _category_names(data)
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


def lvis(root: Path, shots: int) -> Download:
    photos = _find(root, "val2017", "coco/val2017", "images/val2017").parent
    found = _coco_classes(_find(root, "lvis_v1_val.json", "annotations/lvis_v1_val.json"), photos.joinpath)
    usable = [(name, samples) for name, samples in found.items() if len(samples) > shots]
    return Download(lambda index: dict(usable[index::LVIS_FOLDS][: len(usable) // LVIS_FOLDS]), "polygons")


def fss(root: Path, shots: int) -> Download:
    def mask(path: Path) -> np.ndarray:
        """The data set saves some masks as 0 and 1, and some as 0 and 255."""
        values = np.asarray(open_image(path, "mask").convert("RGB")).max(2)
        return np.where(values > values.max() // 2, 255, 0)

    home = _first(root, "FSS-1000") or root
    lists = ("fss_test_set.txt", "splits/test.txt", "splits/fss/test.txt", "data/splits/fss/test.txt")
    found: Classes = {}
    for name in filter(None, map(str.strip, read_text(_first(home, *lists) or _find(root, *lists)).splitlines())):
        photos = sorted(_find(home, name, f"fewshot_data/{name}", f"data/{name}").glob("[!.]*.jpg"))
        found[name] = [Sample(name, photo, partial(mask, photo.with_suffix(".png"))) for photo in photos]
    return Download(lambda index: found, "masks")
