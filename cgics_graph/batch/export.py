"""A result folder as a data set: COCO, YOLO-seg and LabelMe, sharing one folder of images."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from PIL import Image

from cgics_graph.batch.folder import digest
from cgics_graph.batch.records import Instances, LabelledInstance, Result
from cgics_graph.errors import InputError
from cgics_graph.io.annotations.shapes import fold
from cgics_graph.io.files import read_bytes, read_json, write, writing
from cgics_graph.io.images import orientation_of, upright_rgb
from cgics_graph.io.outlines import polygons, run_lengths

FORMATS = ("coco", "yolo", "labelme")
_WIDELY_READ = (".jpg", ".jpeg", ".png")


class _Files:
    """Writes under `export/`, and leaves alone what a person has corrected there since."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._ledger = folder, folder / ".written.json"
        ledger = read_json(self._ledger) if self._ledger.exists() else {}
        self.formats: list[str] = ledger.get("formats", [])
        self._before: dict[str, str] = ledger.get("files", {})
        self._now: dict[str, str] = {}
        self.notices: list[str] = []

    def put(self, name: str, text: str) -> None:
        path, data = self.folder / name, text.encode()
        self._now[name] = digest(data)
        there = digest(read_bytes(path)) if path.exists() else None
        if there not in (None, self._now[name], self._before.get(name)):
            self.notices.append(f"{path} was edited since it was exported, so it is left as it is.")
        elif there != self._now[name]:
            write(path, data, sync=False)

    def put_photo(self, name: str, result: Result) -> None:
        path = self.folder / name
        if self._before.get(name) != result.sha256 or not path.exists():
            write(path, _portable(result, path.suffix), sync=False)
        self._now[name] = result.sha256 or ""

    def close(self) -> None:
        for name in self._before.keys() - self._now.keys():
            path = self.folder / name
            inside = path.resolve().is_relative_to(self.folder.resolve())
            if inside and path.is_file() and digest(read_bytes(path)) == self._before[name]:
                with writing(path):
                    path.unlink()
        write(self._ledger, json.dumps({"formats": self.formats, "files": self._now}))


def export(folder: Path, labels: Sequence[str], results: Sequence[Result], formats: Sequence[str]) -> list[str]:
    """Write `formats`, and refresh those written before. Returns what the user should be told."""
    files = _Files(folder / "export")
    files.formats = formats = sorted({*files.formats, *formats})
    if not formats:
        return []
    results = [result for result in results if result.status == "ok"]
    numbers = {label: number for number, label in enumerate(labels)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for result, image in zip(results, _image_names(results), strict=True):
        assert result.size_hw and result.instances
        (height, width), stem = result.size_hw, PurePosixPath(image).stem
        instances = Instances.model_validate(read_json(folder / result.instances)).instances
        try:
            files.put_photo(f"images/{image}", result)
        except InputError as error:
            files.notices.append(f"{error} It is left out of the export.")
            continue
        images.append({"id": len(images) + 1, "file_name": image, "height": height, "width": width})
        if "coco" in formats:
            for instance in instances:
                ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": numbers[instance.label] + 1}
                annotations.append(ids | _coco(instance))
        if "yolo" in formats:
            files.put(f"labels/{stem}.txt", "".join(_yolo(i, numbers[i.label]) for i in instances))
        if "labelme" in formats:
            files.put(f"labelme/{stem}.json", json.dumps(_labelme(instances, image, height, width)))
    if "coco" in formats:
        categories = [{"id": n + 1, "name": label, "supercategory": ""} for label, n in numbers.items()]
        coco = {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
        files.put("coco.json", json.dumps(coco))
    if "yolo" in formats:
        files.put("data.yaml", yaml.safe_dump({"train": "images", "val": "images", "names": dict(enumerate(labels))}))
    files.close()
    return files.notices


def _image_names(results: Sequence[Result]) -> list[str]:
    """Flat names with distinct stems, since YOLO and LabelMe find a photo's labels by its stem."""
    places = [PurePosixPath(result.name.replace("/", "__")[-200:]) for result in results]
    counts = Counter(fold(place.stem) for place in places)
    return [
        (place.stem if counts[fold(place.stem)] == 1 else f"{place.stem}-{digest(result.name.encode())[:8]}")
        + (place.suffix.lower() if place.suffix.lower() in _WIDELY_READ else ".jpg")
        for place, result in zip(places, results, strict=True)
    ]


def _portable(result: Result, suffix: str) -> bytes:
    """The photo's own bytes if every tool shows them upright and alike; otherwise a plain copy."""
    data = read_bytes(Path(result.source))
    if digest(data) != result.sha256:
        raise InputError(f"{result.source} has changed since it was labelled.")
    kind, stored = "PNG" if suffix == ".png" else "JPEG", Image.open(io.BytesIO(data))
    if stored.format == kind and stored.mode in ("RGB", "L") and orientation_of(stored) == 1:
        return data
    buffer = io.BytesIO()
    Image.frombytes("RGB", (upright := upright_rgb(data)[0]).size, upright.tobytes()).save(buffer, kind, quality=95)
    return buffer.getvalue()


def _coco(instance: LabelledInstance) -> dict[str, Any]:
    x0, y0, x1, y1 = instance.box
    return {
        "segmentation": run_lengths(instance),
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": int(instance.crop.sum()),
        "iscrowd": 0,
        "score": round(instance.score, 4),
    }


def _yolo(instance: LabelledInstance, number: int) -> str:
    # A quarter of a pixel in, a point lands on its pixel whether a reader rounds or truncates.
    shapes = ((polygon + 0.25) / instance.size_hw[::-1] for polygon in polygons(instance))
    return "".join(f"{number} {' '.join(f'{value:.6f}' for value in shape.flat)}\n" for shape in shapes)


def _labelme(instances: Sequence[LabelledInstance], image: str, height: int, width: int) -> dict[str, Any]:
    shapes = [
        {"label": instance.label, "points": polygon.tolist(), "group_id": group, "shape_type": "polygon", "flags": {}}
        for group, instance in enumerate(instances)
        for polygon in polygons(instance)
    ]
    place = {"imagePath": f"../images/{image}", "imageData": None, "imageHeight": height, "imageWidth": width}
    return {"version": "5.0.0", "flags": {}, "shapes": shapes, **place}
