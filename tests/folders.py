"""What the tests of result folders share. The toy segmenter takes a photo's bright pixels for the target."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from cgics_graph import Settings
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.job import label_photos
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.profiles.sources import Source
from cgics_graph.testing import ScriptedProposer, toy_input
from tests.helpers import dog_segmenter

OUT = Path("out")
EXPORT = OUT / "export"
SIZE = (96, 128)
CORNER = (100, 70, 120, 90)  # no toy photo has anything here


def job(place="photos", out=OUT, seed=0, settings=None, references=None, **options):
    """Run a job on toy references, or with `references=False` on the folder's own."""
    settings = Settings(**settings or {})
    source = None if references is False else Source.load(references or toy_input(seed)["references"])
    options = {"make_segmenter": dog_segmenter, "proposer": ScriptedProposer(["dog"])} | options
    return label_photos([Path(p) for p in place.split(",")], source, out, settings, **options)


def lines(out=OUT):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def verdicts(out=OUT):
    return {record.name: record.state for record in ResultFolder(out).records()}


def box(x0, y0, x1, y1, label="target"):
    mask = np.zeros(SIZE, bool)
    mask[y0:y1, x0:x1] = True
    return LabelledInstance.of(mask, label=label, score=1)


def objects(name, out=OUT):
    folder = ResultFolder(out)
    return folder.objects(folder.get(name))


def mask_of(name, out=OUT):
    return np.asarray(Image.open(out / "masks" / f"{name}.png"))


def paint(name, corners, value=255, out=OUT):
    """Edit a mask as an image editor would."""
    path = out / "masks" / f"{name}.png"
    image = Image.open(path).copy()
    image.paste(value, corners)
    image.save(path)


def coco(name="coco.json", out=OUT):
    return json.loads((out / "export" / name).read_text())


def exported(name="coco.json", out=OUT):
    """Each exported image's objects' areas."""
    data = coco(name, out)
    return {
        image["file_name"]: [each["area"] for each in data["annotations"] if each["image_id"] == image["id"]]
        for image in data["images"]
    }


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data, indent=2))


def archived(name, out=OUT):
    return [path.read_bytes() for path in out.glob(f"previous/*/{name}")]
