from pathlib import Path

from PIL import Image

from cgics_graph import build_graph
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input

BOX = (0.1, 0.1, 0.5, 0.5)


def dog_segmenter():
    return ScriptedSegmenter({"dog": (0.9, 1), "cat": (0.2, 1)}, [BOX])


def dog_graph(settings=None, **options):
    return build_graph(settings, proposer=ScriptedProposer(["cat", "dog"]), segmenter=dog_segmenter(), **options)


def toy_files(folder=Path(), seed=0):
    """`toy_input`, saved as ref.png, mask.png and query.png."""
    given = toy_input(seed)
    image, mask, query = (str(folder.absolute() / f"{name}.png") for name in ("ref", "mask", "query"))
    for path, pixels in zip((image, mask, query), (*given["references"][0].values(), given["query"]), strict=True):
        Image.fromarray(pixels).save(path)
    return {"references": [{"image": image, "mask": mask}], "query": query}


def toy_photos(*names):
    for seed, name in enumerate(names, 100):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(toy_input(seed)["query"]).save(name)
