"""lite with real weights, on scikit-image's photographs, which nothing was fitted on. Prints JSON.

With `--baseline CHECKOUT`, the same is timed on another checkout of this project, and the ratios are given.
Every call gets pixels that no cache has seen.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image
from skimage import color, data, filters, morphology

from cgics_graph import build_graph, fit

LITE = {"segmenter": {"backend": "lite"}}
PERSON_BOX = (20, 15, 365, 512)
CUP_BOX = (170, 15, 412, 305)
CAT_BOX = (0, 0, 400, 300)
MANY_REFERENCES = 20
_shifts = itertools.count(1)


def fresh(pixels, size_wh=None):
    image = Image.fromarray(np.roll(pixels, next(_shifts) % 40, 0)).convert("RGB")
    image.putpixel((0, 0), (next(_shifts) % 256, 0, 0))
    return np.asarray(image.resize(size_wh) if size_wh else image)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def person():
    return {"image": fresh(data.astronaut()), "box": PERSON_BOX}


def nuclei():
    """Hundreds of small objects: the blue-stained nuclei of a tissue section, marked by a threshold."""
    pixels = data.immunohistochemistry()
    stain = filters.gaussian(color.rgb2hed(pixels)[..., 0], 1.5)
    mask = morphology.opening(stain > np.quantile(stain, 0.9), morphology.disk(2))
    return {"references": [{"image": pixels, "mask": mask}], "query": pixels[::-1].copy()}


def first_mask():
    """From starting the command to its end, on one photo, with the weights on disk."""
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(data.astronaut()).save(Path(folder, "ref.png"))
        Image.fromarray(data.camera()).save(Path(folder, "query.png"))
        box = ",".join(map(str, PERSON_BOX))
        command = [sys.executable, "-m", "cgics_graph", "segment", "query.png", "--ref", "ref.png", box]
        command += ["--out", "out", "--backend", "lite"]
        return timed(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))


def measure(everything):
    graph = build_graph(LITE)

    def episode(reference, query):
        return timed(graph.invoke, {"references": [reference], "query": query})

    def further(profile, photos):
        return fmean(timed(graph.invoke, {"profile": profile, "query": fresh(photo)}) for photo in photos)

    seconds = {"first mask": first_mask()}
    episode(person(), fresh(data.camera()))  # loads the models
    seconds["episode"] = fmean(
        [
            episode(person(), fresh(data.camera())),
            episode({"image": fresh(data.coffee()), "box": CUP_BOX}, fresh(data.coffee()[:, ::-1])),
            episode({"image": fresh(data.chelsea()), "box": CAT_BOX}, fresh(data.chelsea()[:, ::-1])),
        ]
    )
    far = np.pad(data.camera(), ((200, 824), (900, 124)), "edge")  # which earns a close-up
    with_target, without = [data.camera(), data.camera()[:, ::-1], far], [data.rocket(), data.chelsea()]
    profile = fit([person()], LITE)
    further(profile, without[:1])
    seconds["further photo, with the target"] = further(profile, with_target)
    seconds["further photo, without it"] = further(profile, without)
    seconds["dense episode"] = timed(graph.invoke, nuclei())
    if everything:
        seconds["episode, 12 MP query"] = episode(person(), fresh(data.camera(), (4000, 3000)))
        seconds["further photo, dense"] = timed(graph.invoke, nuclei() | {"query": fresh(data.immunohistochemistry())})
        many = fit([person() for _ in range(MANY_REFERENCES)], LITE, concepts="person")
        further(many, with_target[:1])
        seconds[f"further photo, {MANY_REFERENCES} references"] = further(many, with_target)
    return {"seconds": seconds, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="another checkout to time first")
    parser.add_argument("--as-baseline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    baseline = None
    if options.baseline:
        environment = os.environ | {"PYTHONPATH": str(options.baseline.resolve())}
        baseline = json.loads(subprocess.check_output([sys.executable, __file__, "--as-baseline"], env=environment))
    report = measure(everything=not options.as_baseline)
    if baseline:
        report["baseline"] = baseline
        report["speed_ups"] = {name: theirs / report["seconds"][name] for name, theirs in baseline["seconds"].items()}
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
