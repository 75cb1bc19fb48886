"""A segmenter of your own. This one knows three colours, which are given as the concepts to try."""

from collections.abc import Sequence

import numpy as np

from cgics_graph import build_graph
from cgics_graph.io.images import Photo
from cgics_graph.masks import Logits
from cgics_graph.segmenters import Answer, Prompt, Segmenter
from cgics_graph.settings import SearchSettings

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


class ColourSegmenter(Segmenter):
    def semantic(self, photo: Photo, phrases: Sequence[str]) -> list[Logits]:
        colours = [np.array(COLOURS.get(phrase, (-999,) * 3)) for phrase in phrases]
        return [100 - np.linalg.norm(photo.pixels - colour, axis=2) for colour in colours]

    def presence(self, photo: Photo, phrases: Sequence[str]) -> list[float]:
        return [float(logits.max() > 0) for logits in self.semantic(photo, phrases)]

    def segment(self, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
        if prompt.concept is None:
            return Answer(presence=0)
        return Answer(presence=prompt.concept.qm or 0, semantic=self.semantic(query, [prompt.concept.phrase])[0])


reference, query = np.zeros((2, 100, 100, 3), np.uint8)
reference[10:30, 10:30] = query[50:80, 20:60] = COLOURS["red"]
reference[60:90, 60:90] = query[5:20, 5:20] = COLOURS["blue"]

graph = build_graph(segmenter=ColourSegmenter())
out = graph.invoke(
    {"references": [{"image": reference, "box": (10, 10, 30, 30)}], "query": query, "concepts": list(COLOURS)}
)
print(f"{out['concept']}: {out['mask'].sum()} pixels")
