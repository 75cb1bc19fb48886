"""The graph's calls on a segmenter, at the scale that the target needs."""

from cgics_graph.io.images import Photo
from cgics_graph.segmenters.base import Answer, Prompt, Segmenter
from cgics_graph.settings import SearchSettings


def segment_at_scale(segmenter: Segmenter, query: Photo, prompt: Prompt, settings: SearchSettings) -> Answer:
    if not (prompt.concept or prompt.exemplars):
        return Answer(presence=0, has_evidence=False)
    return segmenter.segment(query, prompt, settings)
